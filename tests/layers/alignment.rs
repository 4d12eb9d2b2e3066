//! Kernels move their steps onto cache lines. No bit of a result may depend on that.

use onednn::{Backend, BatchNorm, Format, Layout, Reduce, Result, TensorMut, TensorRef};
use onednn_test_support::contexts::context;

/// Runs a layer on an x and a y that start so many elements past a cache line.
fn skewed(
    [x, y]: [Layout; 2],
    skew: usize,
    layer: impl Fn(&TensorRef<'_>, TensorMut<'_>) -> Result<()>,
) -> Result<Vec<f32>> {
    let [mut inputs, mut outputs] = [x, y].map(|layout| vec![0.0_f32; layout.len() + 32]);
    let [inputs, outputs] = [&mut inputs, &mut outputs].map(|buffer| {
        let start = buffer.as_ptr().align_offset(64) + skew;
        &mut buffer[start..]
    });
    inputs.iter_mut().enumerate().for_each(|(i, value)| *value = (i % 977) as f32 / 300.0);
    layer(&TensorRef::with_layout(inputs, x)?, TensorMut::with_layout(outputs, y)?)?;
    Ok(outputs[..y.len()].to_vec())
}

#[test]
fn a_reduction_down_columns_has_the_same_bits_wherever_x_starts() -> Result<()> {
    let context = context(Backend::Auto, 2);
    for (reduce, columns) in
        [(Reduce::sum(&[0]), 256), (Reduce::mean(&[0]), 336), (Reduce::max(&[0]), 512)]
    {
        let layouts =
            [Layout::new(&[37, columns], Format::Plain)?, Layout::new(&[columns], Format::Plain)?];
        let run = |skew| skewed(layouts, skew, |x, y| reduce.context(&context).forward(x, y));
        for skew in [1, 4, 15] {
            assert!(run(skew)? == run(0)?, "{reduce:?}, {skew} elements past a line");
        }
    }
    Ok(())
}

#[test]
fn a_streamed_batch_norm_is_right_wherever_its_buffers_start() -> Result<()> {
    const CHANNELS: usize = 72;
    // Some CPUs stream only with many threads.
    let (layout, context) =
        (Layout::new(&[1, CHANNELS, 251, 251], Format::ChannelsLast)?, context(Backend::Auto, 9));
    let means = Vec::from_iter((0..CHANNELS).map(|channel| channel as f32));

    let expected = |i: usize| ((i % 977) as f32 / 300.0 - means[i % CHANNELS]) * 2.0;
    for skew in [0, 1, 4] {
        let norm = BatchNorm::new(0.0).context(&context);
        let y = skewed([layout; 2], skew, |x, y| norm.forward(x, &means, [0.25_f32; CHANNELS], y))?;
        assert_eq!(y.iter().enumerate().find(|&(i, &y)| y != expected(i)), None, "{skew}");
    }
    Ok(())
}
