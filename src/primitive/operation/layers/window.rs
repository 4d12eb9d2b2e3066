//! How a kernel slides over a tensor.

use std::array::from_fn;
use std::iter::zip;

use onednn_sys::dnnl_dims_t;

use crate::primitive::operation::family::INT_LIMIT;
use crate::{Error, Result};

const MAX_AXES: usize = 3;

/// A number for each spatial axis, one for all of them, or none yet. Small, since keys hold several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PerAxis {
    len: u32,
    /// Saturated. No tensor that a window may slide over is that long, so no result changes.
    values: [u32; MAX_AXES],
}

impl PerAxis {
    pub(crate) fn new(given: &[usize]) -> Self {
        let narrow = |value: usize| u32::try_from(value).unwrap_or(u32::MAX);
        let values = from_fn(|axis| given.get(axis).copied().map_or(0, narrow));
        Self { len: narrow(given.len()), values }
    }

    pub(crate) fn len(self) -> usize {
        self.len as usize
    }

    pub(crate) fn or(self, default: Self) -> Self {
        if self.len == 0 { default } else { self }
    }

    /// The lengths that a result has along its last axes.
    pub(crate) fn as_size(self) -> Result<Vec<usize>> {
        let is_length = |&value: &u32| (1..u32::MAX).contains(&value);
        match self.values.get(..self.len()) {
            Some(size @ [_, ..]) if size.iter().all(is_length) => self.spread("size", size.len()),
            found => {
                let found =
                    found.map_or(format!("{} lengths", self.len), |size| format!("{size:?}"));
                Err(Error::invalid("size", "one to three lengths, from 1 and below 2^32", found))
            }
        }
    }

    /// One for each of up to three axes.
    pub(crate) fn spread(self, name: &str, axes: usize) -> Result<Vec<usize>> {
        if ![1, axes].contains(&self.len()) {
            let expected = format_args!("one number, or one for each of {axes} spatial axes");
            return Err(Error::invalid(name, expected, format_args!("{} numbers", self.len)));
        }
        Ok((0..axes).map(|axis| self.values[axis % self.len()] as usize).collect())
    }
}

/// How the kernel of a convolution or a pooling slides over the spatial axes, which follow the batch
/// and the channels.
///
/// Each list has a number for each of those axes, or one for all. Along an axis, the output has
/// `(input + padding + end_padding - dilation * (kernel - 1) - 1) / stride + 1` positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Window {
    pub(crate) stride: PerAxis,
    dilation: PerAxis,
    padding: PerAxis,
    end_padding: PerAxis,
}

impl Window {
    /// Sets the distance between two windows. The default is 1.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: PerAxis::new(stride), ..self }
    }

    /// Sets the distance between the taps of a window. The default, 1, is dense: oneDNN's own API calls that 0.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: PerAxis::new(dilation), ..self }
    }

    /// Sets the positions that are added before the input, and by default after it too.
    pub fn padding(self, padding: &[usize]) -> Self {
        Self { padding: PerAxis::new(padding), ..self }
    }

    /// Sets the positions that are added after the input.
    pub fn end_padding(self, end_padding: &[usize]) -> Self {
        Self { end_padding: PerAxis::new(end_padding), ..self }
    }

    /// The window that has these axes.
    pub(crate) fn of(axes: &[WindowAxis]) -> Self {
        let list =
            |get: fn(&WindowAxis) -> usize| PerAxis::new(&Vec::from_iter(axes.iter().map(get)));
        Self {
            stride: list(|axis| axis.stride),
            dilation: list(|axis| axis.dilation),
            padding: list(|axis| axis.before),
            end_padding: list(|axis| axis.after),
        }
    }

    /// Checks the window against one to three axes. If it `rounds_up`, the last one may reach past the padding.
    pub(crate) fn axes(
        &self,
        input: &[usize],
        kernel: &[usize],
        rounds_up: bool,
    ) -> Result<Vec<WindowAxis>> {
        let axes = self.unchecked_axes(input, kernel)?.into_iter().enumerate();
        axes.map(|(index, axis)| axis.checked(index, rounds_up)).collect()
    }

    /// Gives each axis its settings, whether or not the window fits the input.
    pub(crate) fn unchecked_axes(
        &self,
        input: &[usize],
        kernel: &[usize],
    ) -> Result<Vec<WindowAxis>> {
        let spread = |list: PerAxis, name, default| {
            list.or(PerAxis::new(&[default])).spread(name, input.len())
        };
        let (stride, dilation) =
            (spread(self.stride, "stride", 1)?, spread(self.dilation, "dilation", 1)?);
        let before = spread(self.padding, "padding", 0)?;
        let after = spread(self.end_padding.or(self.padding), "end padding", 0)?;
        let lists = [("kernel", kernel), ("stride", &stride), ("dilation", &dilation)];
        if let Some((name, list)) = lists.into_iter().find(|(_, list)| list.contains(&0)) {
            return Err(Error::invalid(name, "1 or more on each axis", format_args!("{list:?}")));
        }
        let along = |(axis, (&input, &kernel)): (usize, (&usize, &usize))| {
            let (stride, dilation) = (stride[axis], dilation[axis]);
            WindowAxis {
                input,
                kernel,
                stride,
                dilation,
                before: before[axis],
                after: after[axis],
                overhang: 0,
            }
        };
        Ok(zip(input, kernel).enumerate().map(along).collect())
    }
}

/// A window along one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WindowAxis {
    pub(crate) input: usize,
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) dilation: usize,
    pub(crate) before: usize,
    pub(crate) after: usize,
    /// The part of `after` that comes from rounding up.
    pub(crate) overhang: usize,
}

impl WindowAxis {
    /// One window over all of an axis.
    pub(crate) fn global(input: usize) -> Self {
        Self { input, kernel: input, stride: 1, dilation: 1, before: 0, after: 0, overhang: 0 }
    }

    pub(crate) fn checked(mut self, axis: usize, rounds_up: bool) -> Result<Self> {
        if self.kernel == 1 {
            self.dilation = 1;
        }
        if self.padded() >= INT_LIMIT {
            let what = format_args!("spatial axis {axis}, which is too long with its padding,");
            return Err(Error::unsupported(what, "keep it below 2^29 positions"));
        }
        let span = self.span();
        if let Some(reach) =
            (self.padded() + self.stride - 1).checked_sub(span).filter(|_| rounds_up)
        {
            // As in PyTorch, the last window starts before the end of the input.
            let last_start = reach - reach % self.stride;
            if last_start < self.before + self.input {
                self.overhang = (last_start + span).saturating_sub(self.padded());
                self.after += self.overhang;
            }
        }
        let Some(travel) = self.padded().checked_sub(span) else {
            return Err(Error::invalid(
                "window",
                format_args!(
                    "at most the {} padded positions of spatial axis {axis}",
                    self.padded()
                ),
                format_args!("one that spans {span}"),
            ));
        };
        // A stride that is never taken must not overflow oneDNN's offsets.
        Ok(Self { stride: self.stride.min(travel + 1), ..self })
    }

    pub(crate) fn padded(&self) -> usize {
        self.input.saturating_add(self.before + self.after)
    }

    /// The elements of one image with its padding.
    pub(crate) fn padded_image_len(channels: usize, axes: &[Self]) -> usize {
        axes.iter().map(Self::padded).fold(channels, usize::saturating_mul)
    }

    /// At most so many windows share a position.
    pub(crate) fn overlap(axes: &[Self]) -> usize {
        let along =
            |axis: &Self| axis.span().div_ceil(axis.stride).min(axis.kernel).min(axis.output());
        axes.iter().map(along).fold(1, usize::saturating_mul)
    }

    pub(crate) fn span(&self) -> usize {
        (self.kernel - 1).saturating_mul(self.dilation).saturating_add(1)
    }

    pub(crate) fn output(&self) -> usize {
        (self.padded() - self.span()) / self.stride + 1
    }

    /// Whether a window may lie wholly in the padding, or step over all of the input.
    pub(crate) fn may_miss_input(&self) -> bool {
        self.before.max(self.after) >= self.span() || self.dilation > self.input
    }
}

/// The lists of the C API: the kernel, the stride, the dilation, and the padding before and after.
pub(super) fn raw_lists(axes: &[WindowAxis]) -> [dnnl_dims_t; 5] {
    let of = |it: &WindowAxis| [it.kernel, it.stride, it.dilation - 1, it.before, it.after];
    from_fn(|list| from_fn(|axis| axes.get(axis).map_or(0, |axis| of(axis)[list]) as _))
}

/// Generated code also computes the offsets of taps that lie in the padding.
pub(super) fn refuse_vast_padding(channels: usize, axes: &[WindowAxis]) -> Result<()> {
    let elements = WindowAxis::padded_image_len(channels, axes);
    if elements >= INT_LIMIT {
        let what = format_args!("an image of {elements} elements with its padding");
        return Err(Error::unsupported(what, "keep it below 2^29"));
    }
    Ok(())
}
