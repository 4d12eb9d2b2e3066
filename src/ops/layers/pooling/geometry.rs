//! Where the windows of a pooling lie.

use std::iter::zip;

use super::{PoolingKey, WindowSize};
use crate::ops::layers::resample::check_mapped;
use crate::primitive::{Window, WindowAxis};
use crate::tensor::Spec;
use crate::{DataType, Error, Result};

/// A pooling, checked against the dims of x.
pub(in crate::ops::layers) struct PoolingGeometry {
    /// The dims of y.
    pub(in crate::ops::layers) dims: Vec<usize>,
    pub(in crate::ops::layers) channel_axis: usize,
    /// A global pooling sees its positions as one column, along which oneDNN loops rather than unrolls.
    /// An adaptive pooling has no axes here if its windows differ in length.
    pub(in crate::ops::layers) axes: Vec<WindowAxis>,
}

impl PoolingKey {
    pub(in crate::ops::layers) fn geometry(self, x: &[usize]) -> Result<PoolingGeometry> {
        if self.counts_positions && !self.is_max() {
            return Err(Error::invalid("pooling with indices", "a maximum", "an average"));
        }
        if !matches!(self.size_rule, WindowSize::Kernel(_)) && self.window != Window::default() {
            let expected = "no stride, padding or dilation";
            return Err(Error::invalid("global or adaptive pooling", expected, "one of them"));
        }
        let (leading, axes, size) = match self.size_rule {
            WindowSize::Global => return self.global_geometry(x),
            WindowSize::Kernel(kernel) => {
                if !(1..=3).contains(&kernel.len()) {
                    return Err(Error::invalid("kernel", "one to three sizes", kernel.len()));
                }
                let ((leading, input), mut window) =
                    (split_spatial(x, "kernel", kernel.len())?, self.window);
                window.stride = window.stride.or(kernel);
                let axes =
                    window.axes(input, &kernel.spread("kernel", input.len())?, self.rounds_up)?;
                let size = axes.iter().map(WindowAxis::output).collect();
                (leading, axes, size)
            }
            WindowSize::Adaptive(size) => {
                if self.rounds_up {
                    return Err(Error::invalid("adaptive pooling", "no ceil mode", "that setting"));
                }
                let size = size.as_size()?;
                let (leading, input) = split_spatial(x, "size", size.len())?;
                (leading, even_windows(input, &size)?, size)
            }
        };
        Ok(PoolingGeometry {
            dims: [leading, &size].concat(),
            channel_axis: leading.len() - 1,
            axes,
        })
    }

    fn global_geometry(self, x: &[usize]) -> Result<PoolingGeometry> {
        if x.len() < 3 {
            return Err(Error::invalid(
                "x",
                "the dims [N, C, …], with a spatial axis",
                format_args!("{x:?}"),
            ));
        }
        if self.is_max() {
            check_positions(&x[2..])?;
        }
        let column = [x[2..].iter().product::<usize>().max(1), 1];
        let dims = x[..2].iter().copied().chain(x[2..].iter().map(|_| 1)).collect();
        Ok(PoolingGeometry { dims, channel_axis: 1, axes: column.map(WindowAxis::global).into() })
    }
}

/// Checks that x has as many spatial axes as a setting has numbers. Returns the dims before those, and theirs.
fn split_spatial<'x>(
    x: &'x [usize],
    setting: &str,
    axes: usize,
) -> Result<(&'x [usize], &'x [usize])> {
    if !(axes + 1..=axes + 2).contains(&x.len()) {
        let expected =
            format_args!("the dims [N, C, …] or [C, …], with the {setting}'s {axes} spatial axes");
        return Err(Error::invalid("x", expected, format_args!("{x:?}")));
    }
    let (leading, input) = x.split_at(x.len() - axes);
    check_positions(input).map(|()| (leading, input))
}

/// The windows of an adaptive pooling whose size divides its input, or else none.
fn even_windows(input: &[usize], size: &[usize]) -> Result<Vec<WindowAxis>> {
    if zip(input, size).any(|(input, &size)| !input.is_multiple_of(size)) {
        return input
            .iter()
            .chain(size)
            .try_for_each(|&len| check_mapped(len))
            .map(|()| Vec::new());
    }
    let kernel = Vec::from_iter(zip(input, size).map(|(input, size)| input / size));
    Window::default().stride(&kernel).axes(input, &kernel, false)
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

    /// The type in which oneDNN keeps the index of a tap. Windows of different lengths keep positions.
    pub(super) fn index_type(&self) -> DataType {
        if !self.axes.is_empty() && self.taps() <= u8::MAX.into() {
            DataType::U8
        } else {
            DataType::I32
        }
    }

    /// The indices lie as x does, so that they need no copy.
    pub(super) fn indices(&self, x: &Spec) -> Result<Spec> {
        Ok(Spec { data_type: self.index_type(), ..x.resized(&self.dims)? })
    }
}
