//! Every operator behind one interface: its inputs and its right outputs.

use fastrand::Rng;
use onednn::Pass::{self, *};
use onednn::{Activation, DataType};

use super::activations::{activate, derivative_from_output};
use super::dims::{broadcast, without};
use super::{ArithmeticOp, Limit, LossOp, SoftmaxOp};
use crate::array::{Array, with_dim};

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Softmax(SoftmaxOp),
    Arithmetic(ArithmeticOp),
    Loss(LossOp),
    Activation(Activation),
    /// The bits name the dims along which the slope is shared.
    Prelu(u32),
    /// The axis, and the shares of it that the parts have.
    Concat(usize, Vec<usize>),
    Split(usize, Vec<usize>),
    Stack(usize),
    Sum(usize),
    Reorder,
}

pub(super) fn is_forward(pass: Pass) -> bool {
    matches!(pass, Forward | ForwardInPlace)
}

impl Op {
    pub fn softmax(axis: usize, is_log: bool) -> Self {
        Self::Softmax(SoftmaxOp::new(axis, is_log))
    }

    pub fn limited_softmax(axis: usize, is_log: bool, temperature: f64, limit: Limit) -> Self {
        Self::Softmax(SoftmaxOp { temperature, limit, ..SoftmaxOp::new(axis, is_log) })
    }

    pub fn family(&self) -> &'static str {
        match self {
            Self::Softmax(softmax) if softmax.is_plain() => "softmax",
            Self::Softmax(_) => "masked softmax",
            Self::Arithmetic(_) => "arithmetic",
            Self::Loss(_) => "cross-entropy",
            Self::Activation(_) => "activation",
            Self::Prelu(_) => "prelu",
            Self::Concat(..) => "concat",
            Self::Split(..) => "split",
            Self::Stack(_) => "stack",
            Self::Sum(_) => "sum",
            Self::Reorder => "reorder",
        }
    }

    pub fn passes(&self) -> &'static [Pass] {
        use Activation::{Elu, LeakyRelu, Relu, Sigmoid, Tanh};
        const ALL: [Pass; 6] = [
            Forward,
            ForwardInPlace,
            Backward,
            BackwardInPlace,
            BackwardFromOutput,
            BackwardFromOutputInPlace,
        ];
        match self {
            Self::Softmax(_) => {
                &[Forward, ForwardInPlace, BackwardFromOutput, BackwardFromOutputInPlace]
            }
            Self::Arithmetic(ArithmeticOp { ones: [0, _], .. }) => &ALL[..4],
            Self::Loss(_) => {
                &[Forward, ForwardTraining, ForwardTrainingInPlace, Backward, BackwardInPlace]
            }
            Self::Activation(Relu | Sigmoid | Tanh | LeakyRelu(0.0..) | Elu(0.0..)) => &ALL,
            Self::Activation(_) | Self::Prelu(_) => &ALL[..4],
            Self::Sum(_) => &ALL[..3],
            _ => &[Forward, Backward],
        }
    }

    pub fn only_copies(&self) -> bool {
        matches!(self, Self::Concat(..) | Self::Split(..) | Self::Stack(_) | Self::Reorder)
    }

    /// Whether its results on small integers are exact.
    pub fn is_exact(&self) -> bool {
        self.only_copies() || matches!(self, Self::Sum(_) | Self::Activation(Activation::Relu))
    }

    /// Whether `Backend::OneDnn` has primitives for the pass.
    pub fn is_in_onednn(&self, pass: Pass) -> bool {
        match *self {
            Self::Softmax(softmax) if is_forward(pass) => softmax.is_plain(),
            Self::Softmax(softmax) => SoftmaxOp { bias: None, ..softmax }.is_plain(),
            Self::Arithmetic(_) => is_forward(pass),
            Self::Loss(_) => false,
            _ => true,
        }
    }

    /// The types that an input may have, or none if they are those of the operator's other tensors.
    pub fn own_types(&self, pass: Pass, input: usize) -> &[DataType] {
        match self {
            Self::Softmax(softmax) => input
                .checked_sub(if is_forward(pass) { 1 } else { 2 })
                .map_or(&[], |held| softmax.held_types(is_forward(pass))[held]),
            Self::Loss(loss) if input == 1 => std::slice::from_ref(&loss.labels),
            _ => &[],
        }
    }

    /// The input that an in-place pass overwrites.
    pub fn replaced(&self, pass: Pass) -> Option<usize> {
        match (pass, self) {
            (ForwardInPlace | ForwardTrainingInPlace, _) | (BackwardInPlace, Self::Loss(_)) => {
                Some(0)
            }
            (BackwardInPlace, Self::Prelu(_) | Self::Arithmetic(_)) => Some(2),
            (BackwardInPlace | BackwardFromOutputInPlace, _) => Some(1),
            _ => None,
        }
    }

    fn part_dims(&self, dims: &[usize]) -> Vec<Vec<usize>> {
        match self {
            Self::Concat(axis, shares) | Self::Split(axis, shares) => {
                let end = |count: usize| {
                    dims[*axis] * shares[..count].iter().sum::<usize>()
                        / shares.iter().sum::<usize>()
                };
                (0..shares.len())
                    .map(|part| with_dim(dims, *axis, end(part + 1) - end(part)))
                    .collect()
            }
            Self::Stack(axis) => vec![without(dims, *axis); dims[*axis]],
            Self::Sum(terms) => vec![dims.to_vec(); *terms],
            _ => vec![dims.to_vec()],
        }
    }

    fn gathers(&self, pass: Pass) -> bool {
        (pass == Backward) == matches!(self, Self::Split(..))
    }

    /// Random inputs in the order of the method's arguments, then those that the operator holds.
    pub fn inputs(&self, pass: Pass, dims: &[usize], rng: &mut Rng) -> Vec<Array> {
        let mut random = |dims: &[usize]| {
            Array::from_fn(dims, |_| {
                if self.is_exact() { rng.i32(-8..=8).into() } else { 6.0 * rng.f64() - 3.0 }
            })
        };
        let mut inputs = match self {
            Self::Softmax(softmax) => return softmax.inputs(is_forward(pass), dims, rng),
            Self::Arithmetic(arithmetic) => return arithmetic.inputs(is_forward(pass), dims, rng),
            Self::Loss(loss) => return loss.inputs(pass, dims, rng),
            Self::Activation(_) => vec![random(dims)],
            Self::Prelu(ones) => vec![random(dims), random(&broadcast(dims, *ones))],
            _ if self.gathers(pass) => {
                return self.part_dims(dims).iter().map(|dims| random(dims)).collect();
            }
            _ => return vec![random(dims)],
        };
        if matches!(pass, BackwardFromOutput | BackwardFromOutputInPlace) {
            inputs = self.expected(Forward, dims, &inputs);
        }
        inputs.extend((!is_forward(pass)).then(|| random(dims)));
        inputs
    }

    pub fn expected(&self, pass: Pass, dims: &[usize], inputs: &[Array]) -> Vec<Array> {
        let (is_forward, x) = (is_forward(pass), &inputs[0]);
        vec![match *self {
            Self::Softmax(softmax) => softmax.expected(is_forward, dims, inputs),
            Self::Arithmetic(arithmetic) => return arithmetic.expected(dims, inputs),
            Self::Loss(loss) => return loss.expected(pass, dims, inputs),
            Self::Activation(activation) => match pass {
                Forward | ForwardInPlace => x.map(|x| activate(activation, x).0),
                Backward | BackwardInPlace => {
                    x.zip(&inputs[1], |x, dy| dy * activate(activation, x).1)
                }
                _ => x.zip(&inputs[1], |y, dy| dy * derivative_from_output(activation, y)),
            },
            Self::Prelu(_) => {
                let factor =
                    Array::from_fn(
                        dims,
                        |index| {
                            if x.at(index) > 0.0 { 1.0 } else { inputs[1].at(index) }
                        },
                    );
                let Some(dy) = inputs.get(2) else {
                    return vec![x.zip(&factor, |x, factor| x * factor)];
                };
                return vec![
                    dy.zip(&factor, |dy, factor| dy * factor),
                    x.zip(dy, |x, dy| x.min(0.0) * dy).sum_to(&inputs[1].dims),
                ];
            }
            Self::Concat(axis, _) | Self::Split(axis, _) if self.gathers(pass) => {
                Array::concat(inputs, axis)
            }
            Self::Stack(axis) if is_forward => Array::concat(
                &inputs
                    .iter()
                    .map(|part| part.reshaped(&with_dim(dims, axis, 1)))
                    .collect::<Vec<_>>(),
                axis,
            ),
            Self::Concat(axis, _) | Self::Split(axis, _) | Self::Stack(axis) => {
                let mut end = 0;
                let next_part = |part: &Vec<usize>| {
                    let len = if part.len() == dims.len() { part[axis] } else { 1 };
                    end += len;
                    x.narrow(axis, end - len, len).reshaped(part)
                };
                return self.part_dims(dims).iter().map(next_part).collect();
            }
            Self::Sum(terms) if !is_forward => return vec![x.clone(); terms],
            Self::Sum(_) | Self::Reorder => {
                inputs[1..].iter().fold(x.clone(), |sum, term| sum.zip(term, |a, b| a + b))
            }
        }]
    }
}
