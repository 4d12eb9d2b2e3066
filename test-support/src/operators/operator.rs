//! Every operator behind one interface: its inputs, its right outputs, and how to call it.

use fastrand::Rng;
use onednn::Pass::{self, *};
use onednn::{
    Activation, Concat, Context, Output, Plan, Prelu, Reorder, Result, Softmax, Split, Sum,
    TensorMut, TensorRef,
};

use super::activations::{activate, derivative_from_output};
use crate::array::{Array, with_dim};
use crate::softmax;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Overwrite,
    Accumulate,
    Skip,
}

impl Request {
    pub const ALL: [Self; 3] = [Self::Overwrite, Self::Accumulate, Self::Skip];

    pub fn of<'a>(self, tensor: &'a mut TensorMut<'_>) -> Output<'a> {
        match self {
            Self::Overwrite => tensor.overwrite(),
            Self::Accumulate => tensor.accumulate(),
            Self::Skip => Output::skip(tensor.dims()),
        }
    }
}

/// The bits name the dims that are 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    None,
    Mask(u32),
    Lengths(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Softmax {
        axis: usize,
        is_log: bool,
        temperature: f64,
        limit: Limit,
    },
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

fn broadcast(dims: &[usize], ones: u32) -> Vec<usize> {
    dims.iter()
        .enumerate()
        .map(|(axis, &dim)| if ones >> axis & 1 == 1 { 1 } else { dim })
        .collect()
}

fn without(dims: &[usize], axis: usize) -> Vec<usize> {
    dims.iter().enumerate().filter(|&(other, _)| other != axis).map(|(_, &dim)| dim).collect()
}

impl Op {
    pub fn softmax(axis: usize, is_log: bool) -> Self {
        Self::Softmax { axis, is_log, temperature: 1.0, limit: Limit::None }
    }

    pub fn family(&self) -> &'static str {
        match self {
            Self::Softmax { limit: Limit::None, .. } => "softmax",
            Self::Softmax { .. } => "masked softmax",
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
            Self::Softmax { .. } => {
                &[Forward, ForwardInPlace, BackwardFromOutput, BackwardFromOutputInPlace]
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

    pub fn limit(&self) -> Limit {
        match self {
            Self::Softmax { limit, .. } => *limit,
            _ => Limit::None,
        }
    }

    /// The input that an in-place pass overwrites.
    pub fn replaced(&self, pass: Pass) -> Option<usize> {
        match pass {
            ForwardInPlace => Some(0),
            BackwardInPlace | BackwardFromOutputInPlace => {
                Some(if matches!(self, Self::Prelu(_)) { 2 } else { 1 })
            }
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

    /// Random inputs in the order of the method's arguments, then a softmax's mask or lengths.
    pub fn inputs(&self, pass: Pass, dims: &[usize], rng: &mut Rng) -> Vec<Array> {
        let is_backward = !matches!(pass, Forward | ForwardInPlace);
        let is_from_output = matches!(pass, BackwardFromOutput | BackwardFromOutputInPlace);
        let mut random = |dims: &[usize]| {
            Array::from_fn(dims, |_| {
                if self.is_exact() { rng.i32(-8..=8).into() } else { 6.0 * rng.f64() - 3.0 }
            })
        };
        let mut inputs = match self {
            Self::Softmax { .. } | Self::Activation(_) => vec![random(dims)],
            Self::Prelu(ones) => vec![random(dims), random(&broadcast(dims, *ones))],
            _ if self.gathers(pass) => {
                return self.part_dims(dims).iter().map(|dims| random(dims)).collect();
            }
            _ => return vec![random(dims)],
        };
        let dy = is_backward.then(|| random(dims));
        match *self {
            Self::Softmax { limit: Limit::Mask(ones), .. } => {
                inputs.push(Array::from_fn(&broadcast(dims, ones), |_| f64::from(rng.u8(0..4) > 0)))
            }
            Self::Softmax { limit: Limit::Lengths(ones), axis, .. } => {
                let len = dims.get(axis).copied().unwrap_or(1);
                inputs.push(Array::from_fn(&without(&broadcast(dims, ones), axis), |_| {
                    rng.usize(..=len) as f64
                }));
            }
            _ => {}
        }
        if is_from_output {
            inputs[0] = self.expected(Forward, dims, &inputs).remove(0);
        }
        if let Some(dy) = dy {
            inputs.insert(self.replaced(BackwardInPlace).unwrap(), dy);
        }
        inputs
    }

    pub fn expected(&self, pass: Pass, dims: &[usize], inputs: &[Array]) -> Vec<Array> {
        let is_forward = matches!(pass, Forward | ForwardInPlace);
        let x = &inputs[0];
        vec![match *self {
            Self::Softmax { axis, is_log, temperature, limit } => {
                let last = inputs.last().unwrap();
                let keep = match limit {
                    Limit::None => None,
                    Limit::Mask(_) => Some(Array::from_fn(dims, |index| last.at(index))),
                    Limit::Lengths(ones) => {
                        let lengths = last.reshaped(&broadcast(dims, ones | 1 << axis));
                        let position = |index: &[usize]| *index.get(axis).unwrap_or(&0) as f64;
                        Some(Array::from_fn(dims, |at| f64::from(position(at) < lengths.at(at))))
                    }
                };
                let softmax = softmax::Reference { axis, is_log, temperature, keep };
                if is_forward { softmax.forward(x) } else { softmax.backward(x, &inputs[1]) }
            }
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

    /// Calls the method that the pass names.
    pub fn call(
        &self,
        context: &Context,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &mut [(TensorMut<'_>, Request)],
    ) -> Result<()> {
        let ((first, request), others) = outputs.split_first_mut().unwrap();
        let mut others = others.iter_mut().map(|(tensor, request)| request.of(tensor));
        macro_rules! all_outputs {
            () => {
                [request.of(first)].into_iter().chain(others)
            };
        }
        match (self, pass) {
            (Self::Softmax { .. }, _) => {
                let softmax = self.as_softmax(inputs).context(context);
                match pass {
                    Forward => softmax.forward(&inputs[0], request.of(first)),
                    ForwardInPlace => softmax.forward_in_place(first),
                    BackwardFromOutput => {
                        softmax.backward_from_output(&inputs[0], &inputs[1], request.of(first))
                    }
                    _ => softmax.backward_from_output_in_place(&inputs[0], first),
                }
            }
            (Self::Activation(activation), _) => {
                let activation = activation.context(context);
                match pass {
                    Forward => activation.forward(&inputs[0], request.of(first)),
                    ForwardInPlace => activation.forward_in_place(first),
                    Backward => activation.backward(&inputs[0], &inputs[1], request.of(first)),
                    BackwardInPlace => activation.backward_in_place(&inputs[0], first),
                    BackwardFromOutput => {
                        activation.backward_from_output(&inputs[0], &inputs[1], request.of(first))
                    }
                    _ => activation.backward_from_output_in_place(&inputs[0], first),
                }
            }
            (Self::Prelu(_), _) => {
                let prelu = Prelu::new().context(context);
                match pass {
                    Forward => prelu.forward(&inputs[0], &inputs[1], request.of(first)),
                    ForwardInPlace => prelu.forward_in_place(first, &inputs[0]),
                    Backward => prelu.backward(
                        &inputs[0],
                        &inputs[1],
                        &inputs[2],
                        request.of(first),
                        others.next().unwrap(),
                    ),
                    _ => prelu.backward_in_place(
                        &inputs[0],
                        &inputs[1],
                        first,
                        others.next().unwrap(),
                    ),
                }
            }
            (Self::Concat(..) | Self::Stack(_), Forward) => {
                self.as_concat().context(context).forward(inputs, request.of(first))
            }
            (Self::Concat(..) | Self::Stack(_), _) => {
                self.as_concat().context(context).backward(&inputs[0], all_outputs!())
            }
            (Self::Split(axis, _), Forward) => {
                Split::new(*axis as isize).context(context).forward(&inputs[0], all_outputs!())
            }
            (Self::Split(axis, _), _) => {
                Split::new(*axis as isize).context(context).backward(inputs, request.of(first))
            }
            (Self::Sum(_), Forward) => {
                Sum::new().context(context).forward(inputs, request.of(first))
            }
            (Self::Sum(_), ForwardInPlace) => {
                Sum::new().context(context).forward_in_place(first, inputs)
            }
            (Self::Sum(_), _) => Sum::new().context(context).backward(&inputs[0], all_outputs!()),
            (Self::Reorder, Forward) => {
                Reorder::new().context(context).forward(&inputs[0], request.of(first))
            }
            (Self::Reorder, _) => {
                Reorder::new().context(context).backward(&inputs[0], request.of(first))
            }
        }
    }

    pub fn plan(
        &self,
        context: &Context,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
    ) -> Result<Plan> {
        match self {
            Self::Softmax { limit, .. } => {
                let arguments = &inputs[..inputs.len() - usize::from(*limit != Limit::None)];
                self.as_softmax(inputs).context(context).plan(pass, arguments, outputs)
            }
            Self::Activation(activation) => activation.context(context).plan(pass, inputs, outputs),
            Self::Prelu(_) => Prelu::new().context(context).plan(pass, inputs, outputs),
            Self::Concat(..) | Self::Stack(_) => {
                self.as_concat().context(context).plan(pass, inputs, outputs)
            }
            Self::Split(axis, _) => {
                Split::new(*axis as isize).context(context).plan(pass, inputs, outputs)
            }
            Self::Sum(_) => Sum::new().context(context).plan(pass, inputs, outputs),
            Self::Reorder => Reorder::new().context(context).plan(pass, inputs, outputs),
        }
    }

    fn as_softmax<'a>(&self, inputs: &'a [TensorRef<'a>]) -> Softmax<'a> {
        let Self::Softmax { axis, is_log, temperature, limit } = *self else { unreachable!() };
        let softmax = if is_log { Softmax::log } else { Softmax::new }(axis as isize)
            .temperature(temperature);
        match limit {
            Limit::None => softmax,
            Limit::Mask(_) => softmax.mask(inputs.last().unwrap()),
            Limit::Lengths(_) => softmax.lengths(inputs.last().unwrap()),
        }
    }

    fn as_concat<'a>(&self) -> Concat<'a> {
        match *self {
            Self::Stack(axis) => Concat::stack(axis as isize),
            Self::Concat(axis, _) => Concat::new(axis as isize),
            _ => unreachable!(),
        }
    }
}
