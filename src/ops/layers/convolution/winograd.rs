//! The plan of a convolution by Winograd's method.

use super::ConvolutionTensors;
use crate::kernel::layers::winograd::WinogradConvolution;
use crate::plan::{Shaped, Whole};
use crate::primitive::WindowAxis;
use crate::{Backend, DataType, Pass};

/// With fewer channels, turning pixels into points and back takes the time that the products save.
const MIN_CHANNELS: usize = 48;

/// With fewer pixels in an image of y, reading 16 points for every 9 weights does.
const MIN_PIXELS: usize = 100;

impl ConvolutionTensors {
    /// Whether the method can run the convolution, and is faster than oneDNN.
    pub(super) fn suits_winograd(&self, backend: Backend) -> bool {
        let is_dense = |axis: &WindowAxis| {
            (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) && axis.output() > 1
        };
        let is_read_in_place = |images: &Shaped| {
            images.data_type() == DataType::F32
                && images.is_channels_last()
                && images.dims[1] >= MIN_CHANNELS
                && images.dims[1].is_multiple_of(16)
        };
        (self.pass, self.groups, self.w.data_type()) == (Pass::Forward, 1, DataType::F32)
            && backend != Backend::OneDnn
            && self.extras.is_packed
            && self.axes.len() == 2
            && self.axes.iter().all(is_dense)
            && self.y.dims[2] * self.y.dims[3] >= MIN_PIXELS
            && self.y.is_wanted()
            && !self.y.accumulates()
            && self.x.len() > 0
            && [&self.x, &self.y].into_iter().chain(&self.extras.residual).all(is_read_in_place)
    }

    pub(super) fn by_winograd(self, whole: &mut Whole<'_, '_>) {
        whole.prefers_kernels("oneDNN lacks Winograd's method, which was asked for");
        let threads = whole.threads_for(self.y.len().saturating_mul(self.x.dims[1]) / 2);
        let activation = self.extras.activation.map(|activation| activation.on_tiles());
        let padding = [0, 1].map(|axis| self.axes[axis].before);
        let held = self.extras.held();
        whole.routine("native:winograd", move |call, perform| {
            call.with_winograd_filters(1, |filters| {
                perform(&WinogradConvolution {
                    x: call.input(0)?,
                    filters,
                    bias: held.bias(call)?,
                    residual: held.residual(call)?,
                    y: call.output(0).expect("a routine runs only if it has something to write"),
                    activation: activation.as_ref(),
                    padding,
                    threads,
                })
            })
        });
    }
}
