//! Where the windows of a pooling lie.

use super::PoolingKey;
use crate::primitive::{Window, WindowAxis};
use crate::tensor::Spec;
use crate::{DataType, Error, Result};

/// A pooling, checked against the dims of x.
pub(in crate::ops::layers) struct PoolingGeometry {
    /// The dims of y.
    pub(in crate::ops::layers) dims: Vec<usize>,
    pub(in crate::ops::layers) channel_axis: usize,
    /// A global pooling sees its positions as one column, along which oneDNN loops rather than unrolls.
    pub(in crate::ops::layers) axes: Vec<WindowAxis>,
}

impl PoolingKey {
    pub(in crate::ops::layers) fn geometry(self, x: &[usize]) -> Result<PoolingGeometry> {
        let Some(kernel) = self.kernel else {
            if x.len() < 3 {
                return Err(Error::invalid(
                    "x",
                    "the dims [N, C, …], with a spatial axis",
                    format_args!("{x:?}"),
                ));
            }
            if self.window != Window::default() {
                return Err(Error::invalid(
                    "global pooling",
                    "no stride, padding or dilation",
                    "one of them",
                ));
            }
            if self.is_max() {
                check_positions(&x[2..])?;
            }
            let column = [x[2..].iter().product::<usize>().max(1), 1];
            let dims = x[..2].iter().copied().chain(x[2..].iter().map(|_| 1)).collect();
            return Ok(PoolingGeometry {
                dims,
                channel_axis: 1,
                axes: column.map(WindowAxis::global).into(),
            });
        };
        if !(1..=3).contains(&kernel.len()) {
            return Err(Error::invalid("kernel", "one to three sizes", kernel.len()));
        }
        if !(kernel.len() + 1..=kernel.len() + 2).contains(&x.len()) {
            let expected = format!(
                "the dims [N, C, …] or [C, …], with the kernel's {} spatial axes",
                kernel.len()
            );
            return Err(Error::invalid("x", expected, format_args!("{x:?}")));
        }
        let ((leading, input), mut window) = (x.split_at(x.len() - kernel.len()), self.window);
        check_positions(input)?;
        window.stride = window.stride.or(kernel);
        let axes = window.axes(input, &kernel.spread("kernel", input.len())?, self.rounds_up)?;
        let dims = leading.iter().copied().chain(axes.iter().map(WindowAxis::output)).collect();
        Ok(PoolingGeometry { dims, channel_axis: leading.len() - 1, axes })
    }
}

fn check_positions(input: &[usize]) -> Result<()> {
    if input.contains(&0) {
        let found = format_args!("{input:?}");
        return Err(Error::invalid("spatial dims", "1 or more on each axis", found));
    }
    Ok(())
}

impl PoolingGeometry {
    pub(super) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).fold(1, usize::saturating_mul)
    }

    /// The type in which oneDNN keeps the index of a tap.
    pub(super) fn index_type(&self) -> DataType {
        if self.taps() <= u8::MAX.into() { DataType::U8 } else { DataType::I32 }
    }

    /// The indices lie as x does, so that they need no copy.
    pub(super) fn indices(&self, x: &Spec) -> Result<Spec> {
        Ok(Spec { data_type: self.index_type(), ..x.resized(&self.dims)? })
    }
}
