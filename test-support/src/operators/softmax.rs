//! A softmax's masks and other forms: the tensors that it holds, and what they do to its results.

use fastrand::Rng;
use onednn::{DataType, Softmax, TensorRef};

use super::dims::{broadcast, without};
use crate::array::Array;
use crate::softmax::Reference;

/// The bits name the dims that are 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    None,
    Mask(u32),
    Lengths(u32),
    Both { mask: u32, lengths: u32 },
}

impl Limit {
    pub fn mask(self) -> Option<u32> {
        match self {
            Self::Mask(mask) | Self::Both { mask, .. } => Some(mask),
            _ => None,
        }
    }

    pub fn lengths(self) -> Option<u32> {
        match self {
            Self::Lengths(lengths) | Self::Both { lengths, .. } => Some(lengths),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SoftmaxOp {
    pub axis: usize,
    pub is_log: bool,
    pub temperature: f64,
    pub limit: Limit,
    /// The offset.
    pub causal: Option<usize>,
    /// The bits name the dims that are 1.
    pub bias: Option<u32>,
    pub temperatures: Option<u32>,
}

/// A tensor that the operator holds, with the bits of its dims that are 1.
#[derive(Clone, Copy)]
enum Held {
    Bias(u32),
    Mask(u32),
    Lengths(u32),
    Temperatures(u32),
}

impl SoftmaxOp {
    pub const fn new(axis: usize, is_log: bool) -> Self {
        let limit = Limit::None;
        Self { axis, is_log, temperature: 1.0, limit, causal: None, bias: None, temperatures: None }
    }

    pub fn is_plain(&self) -> bool {
        self.causal.is_none() && self.held(true).is_empty()
    }

    /// In the order in which they follow the method's arguments.
    fn held(&self, is_forward: bool) -> Vec<Held> {
        let (mask, lengths) =
            (self.limit.mask().map(Held::Mask), self.limit.lengths().map(Held::Lengths));
        let bias = self.bias.filter(|_| is_forward).map(Held::Bias);
        [bias, mask, lengths, self.temperatures.map(Held::Temperatures)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The types that each held tensor may have, or none if it is of floats.
    pub(super) fn held_types(&self, is_forward: bool) -> Vec<&'static [DataType]> {
        let types = |held| match held {
            Held::Mask(_) => &[DataType::Bool, DataType::U8][..],
            Held::Lengths(_) => &[DataType::I32, DataType::I64],
            _ => &[],
        };
        self.held(is_forward).into_iter().map(types).collect()
    }

    pub(super) fn inputs(&self, is_forward: bool, dims: &[usize], rng: &mut Rng) -> Vec<Array> {
        let random =
            |dims: &[usize], rng: &mut Rng| Array::from_fn(dims, |_| 6.0 * rng.f64() - 3.0);
        let of_lanes = |ones| without(&broadcast(dims, ones), self.axis);
        let len = dims.get(self.axis).copied().unwrap_or(1);
        let mut inputs = vec![random(dims, rng)];
        inputs.extend(self.held(true).into_iter().map(|held| match held {
            Held::Bias(ones) => random(&broadcast(dims, ones), rng),
            // Not only 1 keeps a place.
            Held::Mask(ones) => {
                Array::from_fn(&broadcast(dims, ones), |_| [0.0, 1.0, 2.0, 128.0][rng.usize(..4)])
            }
            Held::Lengths(ones) => Array::from_fn(&of_lanes(ones), |_| rng.usize(..=len) as f64),
            Held::Temperatures(ones) => Array::from_fn(&of_lanes(ones), |_| 0.5 + 1.5 * rng.f64()),
        }));
        if !is_forward {
            let y = self.expected(true, dims, &inputs);
            inputs.splice(..=usize::from(self.bias.is_some()), [y, random(dims, rng)]);
        }
        inputs
    }

    pub(super) fn expected(&self, is_forward: bool, dims: &[usize], inputs: &[Array]) -> Array {
        let Self { axis, is_log, temperature, causal, .. } = *self;
        let position = |index: &[usize]| *index.get(axis).unwrap_or(&0);
        let is_past = |at: &[usize], offset: usize| at[axis] <= at[axis - 1].saturating_add(offset);
        let mut keep =
            Array::from_fn(dims, |at| f64::from(causal.is_none_or(|offset| is_past(at, offset))));
        let (mut bias, mut temperatures) = (keep.map(|_| 0.0), keep.map(|_| temperature));
        for (held, array) in self.pair(is_forward, inputs) {
            let of_lanes = |ones: u32| array.reshaped(&broadcast(dims, ones | 1 << axis));
            match held {
                Held::Bias(_) => bias = array.stretched(dims),
                Held::Mask(_) => keep = keep.zip(&array.stretched(dims), |keep, mask| keep * mask),
                Held::Lengths(ones) => {
                    let lengths = of_lanes(ones);
                    let is_within = |at: &[usize]| (position(at) as f64) < lengths.at(at);
                    keep = Array::from_fn(dims, |at| keep.at(at) * f64::from(is_within(at)));
                }
                Held::Temperatures(ones) => {
                    temperatures = of_lanes(ones).stretched(dims).map(|own| own * temperature);
                }
            }
        }
        let softmax = Reference { keep: Some(keep), ..Reference::new(axis, is_log) };
        let cooled = |array: &Array| array.zip(&temperatures, |value, own| value / own);
        match is_forward {
            true => softmax.forward(&cooled(&inputs[0]).zip(&bias, |x, bias| x + bias)),
            false => cooled(&softmax.backward(&inputs[0], &inputs[1])),
        }
    }

    pub(super) fn operator<'a>(
        &self,
        is_forward: bool,
        inputs: &'a [TensorRef<'a>],
    ) -> Softmax<'a> {
        let plain = if self.is_log { Softmax::log } else { Softmax::new }(self.axis as isize);
        let plain = plain.temperature(self.temperature);
        let softmax = self.causal.map_or(plain, |offset| plain.causal(offset));
        self.pair(is_forward, inputs).fold(softmax, |softmax, (held, tensor)| match held {
            Held::Bias(_) => softmax.bias(tensor),
            Held::Mask(_) => softmax.mask(tensor),
            Held::Lengths(_) => softmax.lengths(tensor),
            Held::Temperatures(_) => softmax.temperatures(tensor),
        })
    }

    /// The last inputs, with what each is.
    fn pair<'a, T>(
        &self,
        is_forward: bool,
        inputs: &'a [T],
    ) -> impl Iterator<Item = (Held, &'a T)> {
        self.held(is_forward).into_iter().rev().zip(inputs.iter().rev())
    }
}
