//! The dims and the layout that `apply` gives its result.

use onednn::{Convolution, Format, Layout, Linear, Result, TensorRef};

#[test]
fn one_row_of_weights_leaves_y_without_its_axis() -> Result<()> {
    let x = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    let (w, bias) = (TensorRef::new(&[10.0_f32, 1.0], &[2])?, TensorRef::new(&[0.5_f32], &[])?);
    let y = Linear::new().bias(bias).apply(x, w)?;
    assert_eq!((y.dims(), y.as_slice::<f32>()?), (&[2][..], &[12.5, 34.5][..]));
    Ok(())
}

#[test]
fn an_image_of_one_channel_passes_its_format_on() -> Result<()> {
    let w = TensorRef::new(&[1.0_f32; 3], &[3, 1, 1, 1])?;
    for (strides, format) in [([4, 4, 2, 1], Format::Plain), ([4, 1, 2, 1], Format::ChannelsLast)] {
        let x = TensorRef::strided(&[1.0_f32; 4], &[1, 1, 2, 2], &strides)?;
        let y = Convolution::new().apply(x, w)?;
        assert_eq!(y.layout().strides(), Layout::new(&[1, 3, 2, 2], format)?.strides());
    }
    Ok(())
}
