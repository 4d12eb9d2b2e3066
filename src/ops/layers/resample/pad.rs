//! Padding and cropping.

use std::array::from_fn;
use std::iter::zip;

use super::{Resampler, x_and_y};
use crate::kernel::layers::resample::AxisMap;
use crate::ops::layers::LayerKey;
use crate::ops::layers::methods::impl_linear_map;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, impl_operator};
use crate::plan::Whole;
use crate::tensor::Spec;
use crate::{Context, Error, Output, Result, TensorRef};

const MAX_AXES: usize = 6;

/// Adds positions at both ends of the last axes of x, as PyTorch's `pad`.
///
/// The amounts are pairs for up to six axes, **from the last axis**: for images, `[left, right, top, bottom]`. A negative
/// amount crops. Each tensor may be f32, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::Pad;
///
/// let x = [1.0_f32, 2.0, 3.0];
/// assert_eq!(Pad::constant(&[2, -1], 0.0).apply(x)?.as_slice::<f32>()?, [0.0, 0.0, 1.0, 2.0]);
/// assert_eq!(Pad::reflect(&[2, 1]).apply(x)?.as_slice::<f32>()?, [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
/// assert_eq!(Pad::replicate(&[0, 2]).apply(x)?.as_slice::<f32>()?, [1.0, 2.0, 3.0, 3.0, 3.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pad<'a> {
    key: PadKey,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct PadKey {
    border: Border,
    /// Saturated. No axis that may be padded is that long, so no result changes.
    amounts: [i32; 2 * MAX_AXES],
    /// How many amounts were given.
    count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Border {
    Constant { bits: u64 },
    Reflect,
    Replicate,
}

impl Pad<'_> {
    /// Fills the new positions with a value.
    pub fn constant(amounts: &[isize], value: f64) -> Self {
        Self::new(Border::Constant { bits: value.to_bits() }, amounts)
    }

    /// Mirrors x at its first and last positions, which are not repeated. Each amount must be below the length of its axis.
    pub fn reflect(amounts: &[isize]) -> Self {
        Self::new(Border::Reflect, amounts)
    }

    /// Repeats the first and the last position.
    pub fn replicate(amounts: &[isize]) -> Self {
        Self::new(Border::Replicate, amounts)
    }

    fn new(border: Border, given: &[isize]) -> Self {
        let narrow = |&amount: &isize| amount.clamp(i32::MIN as isize, i32::MAX as isize) as i32;
        let amounts = from_fn(|index| given.get(index).map_or(0, narrow));
        Self { key: PadKey { border, amounts, count: given.len() }, context: None }
    }
}

impl_linear_map!(Pad);

impl Definition for Pad<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Pad(self.key))
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        inputs[0].spec().resized(&self.key.output_dims(inputs[0].dims())?)
    }
}

impl_operator!(Pad);

impl PadKey {
    /// The amounts before and after each axis of a tensor.
    fn margins(self, rank: usize) -> Vec<[isize; 2]> {
        let amount = |index: usize| self.amounts.get(index).map_or(0, |&amount| amount as isize);
        (0..rank).rev().map(|pair| [amount(2 * pair), amount(2 * pair + 1)]).collect()
    }

    fn output_dims(self, x: &[usize]) -> Result<Vec<usize>> {
        let most = MAX_AXES.min(x.len());
        if !self.count.is_multiple_of(2) || self.count > 2 * most {
            let expected = format_args!("a pair for each of up to {most} last axes of x");
            return Err(Error::invalid(
                "amounts",
                expected,
                format_args!("{} numbers", self.count),
            ));
        }
        let padded = |(&len, [before, after]): (&usize, [isize; 2])| {
            let expected = match (self.border, len.checked_add_signed(before + after)) {
                _ if [before, after].iter().any(|it| it.unsigned_abs() >= i32::MAX as usize) => {
                    "amounts below 2^31"
                }
                (_, None) => "no more cropping than there are positions",
                (Border::Constant { .. }, Some(padded)) => return Ok(padded),
                _ if len == 0 && [before, after] != [0, 0] => "an element to reflect or replicate",
                (Border::Reflect, _) if before.max(after) >= len.max(1) as isize => {
                    "amounts below the length, to reflect"
                }
                (_, Some(padded)) => return Ok(padded),
            };
            let found = format_args!("{before} and {after} for an axis of {len}");
            Err(Error::invalid("padding", expected, found))
        };
        zip(x, self.margins(x.len())).map(padded).collect()
    }
}

impl Border {
    /// The position of an axis of `len` whose value lies at a position outside it or inside.
    fn source(self, position: isize, len: usize) -> Option<usize> {
        let last = len as isize - 1;
        let source = match self {
            Self::Constant { .. } => position,
            Self::Reflect => last - (last - position.abs()).abs(),
            Self::Replicate => position.clamp(0, last),
        };
        (0..=last).contains(&source).then_some(source as usize)
    }
}

pub(in crate::ops::layers) fn lower(
    key: PadKey,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let [x, y] = x_and_y(pass, tensors);
    let (x, y) = (x.shaped(), y.checked(&key.output_dims(x.dims())?)?);
    whole.needs_kernels("padding")?;
    let margins = key.margins(x.rank());
    let axes = Vec::from_iter((0..x.rank()).filter(|&axis| margins[axis] != [0, 0]));
    let map = &|axis: usize, lens: [usize; 2]| {
        let source = |output| key.border.source(output as isize - margins[axis][0], lens[0]);
        AxisMap::new(lens, |output| source(output).map(|input| (input, 1.0)))
    };
    let fill = if let Border::Constant { bits } = key.border { f64::from_bits(bits) } else { 0.0 };
    Resampler { x, y, is_backward: pass.is_backward(), fill, axes, map }.lower(whole)
}
