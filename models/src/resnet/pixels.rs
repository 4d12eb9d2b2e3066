//! Turns normalised images back into the bytes that they came from, so int8 loses nothing of them.

use onednn::{Format, Layout, Quantize, Scale, TensorRef};

use super::scales::Colours;
use super::unit::Features;

/// The stem's padding. It is written out, since each channel has another byte for 0.
const BORDER: usize = 3;

pub struct Pixels {
    pub steps: [f32; 3],
    pub zero_points: [u8; 3],
}

impl Pixels {
    pub fn new(Colours { black, white }: Colours) -> Self {
        let channels = [0, 1, 2];
        let lowest = channels.map(|at| black[at].min(white[at]).min(0.0));
        let steps = channels.map(|at| (black[at].max(white[at]).max(0.0) - lowest[at]) / 255.0);
        Self { steps, zero_points: channels.map(|at| (-lowest[at] / steps[at]).round() as u8) }
    }

    /// The stem has the steps in its weights and the zero points in its bias, so it takes plain bytes.
    pub fn with_border(&self, images: TensorRef) -> onednn::Result<Features> {
        let [count, height, width] = [0, 2, 3].map(|axis| images.dims()[axis]);
        let dims = [count, 3, height + 2 * BORDER, width + 2 * BORDER];
        let zeros = self.zero_points.repeat(count * dims[2] * dims[3]);
        let blank = TensorRef::with_layout(&zeros, Layout::new(&dims, Format::ChannelsLast)?)?;
        let mut tensor = blank.to_format(Format::ChannelsLast)?;
        let inside = tensor.view_mut().narrow(2, BORDER, height)?.narrow(3, BORDER, width)?;
        let scale = Scale::per_channel(&self.steps, &self.zero_points);
        Quantize::new(scale).forward(images, inside)?;
        Ok(Features { tensor, scale: Some(Scale::new(1.0, 0_u8)) })
    }
}
