//! This crate's layers, with what a user keeps between their calls.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use onednn::{
    BatchNorm, Context, Convolution, DataType, LayerNorm, Layout, Linear, Matmul, Output,
    PackedWeights, Plan, Pooling, PoolingIndices, Reduce, RmsNorm, Tensor, TensorMut, TensorRef,
};

use super::Call;
use crate::case::Case;
use crate::choices::{Family, Op, Pass, Weights};
use crate::contender::Turn;
use crate::layer::{EPSILON, Role, WindowAxis};
use crate::workload::{Views, Workload};

pub struct ReadyLayer {
    /// Those of the inputs.
    roles: Vec<Role>,
    packed: Option<PackedWeights>,
    indices: PoolingIndices,
}

enum Operator<'a> {
    Matmul(Matmul<'a>),
    Linear(Linear<'a>),
    Convolution(Convolution<'a>),
    Pooling(Pooling<'a>),
    BatchNorm(BatchNorm<'a>),
    LayerNorm(LayerNorm<'a>),
    RmsNorm(RmsNorm<'a>),
    Reduce(Reduce<'a>),
}

/// A match whose arms may each list several operators, which share their methods but no trait.
macro_rules! match_operator {
    ($operator:expr, $op:ident { $($($variant:ident)|+ => $result:expr),+ $(,)? }) => {
        match $operator { $($(Operator::$variant($op) => $result,)+)+ }
    };
}

impl ReadyLayer {
    /// `None` if the case is no layer.
    pub fn of(workload: &mut Workload, context: &Context) -> Result<Option<Self>> {
        let case = workload.case.clone();
        if case.op.layer().is_none() {
            return Ok(None);
        }
        let roles = Vec::from_iter(workload.inputs.iter().filter_map(|slot| slot.role));
        let Views { inputs, .. } = workload.views()?;
        let weights = roles.iter().position(|&role| role == Role::W);
        let weights = weights.filter(|_| case.weights == Weights::Packed);
        let packed = weights.map(|index| PackedWeights::new(&inputs[index])).transpose()?;
        let mut indices = PoolingIndices::new();
        if let (Op::MaxPool, [x, dy]) = (case.op, &inputs[..]) {
            let mut y = Tensor::zeros(*dy.layout(), dy.data_type())?;
            pooling(&case).context(context).forward_training(x, y.overwrite(), &mut indices)?;
        }
        Ok(Some(Self { roles, packed, indices }))
    }

    pub fn plan(&self, call: &Call<'_>, outputs: &mut [TensorMut<'_>]) -> onednn::Result<Plan> {
        let mut outputs = Vec::from_iter(outputs.iter_mut().map(|tensor| call.output(tensor)));
        let pass = match call.case.pass {
            Pass::Forward => onednn::Pass::Forward,
            Pass::ForwardTraining => onednn::Pass::ForwardTraining,
            Pass::BackwardData => onednn::Pass::BackwardData,
            Pass::BackwardWeights => onednn::Pass::BackwardWeights,
            Pass::Backward | Pass::BackwardFromOutput => onednn::Pass::Backward,
        };
        if call.case.pass == Pass::BackwardWeights && !call.case.fused.has_bias {
            outputs.push(Output::skip(&[]));
        }
        let (indices, mut inputs) = (blank_indices(call.case)?, self.arguments(call));
        if let Some(indices) = &indices {
            inputs = vec![indices.view(), inputs[1]];
        }
        match_operator!(self.operator(call), op {
            Matmul | Linear | Convolution | Pooling | BatchNorm | LayerNorm | RmsNorm | Reduce => {
                op.plan(pass, &inputs, &outputs)
            }
        })
    }

    pub fn time(
        &self,
        call: &Call<'_>,
        outputs: &mut [TensorMut<'_>],
        turn: Turn,
    ) -> onednn::Result<Duration> {
        let (operator, inputs, pass) = (self.operator(call), self.arguments(call), call.case.pass);
        let input = |index: usize| black_box(&inputs[index]);
        turn.time(|| {
            // Only the gradient of a bias can be missing.
            let mut outputs = outputs.iter_mut().map(|tensor| call.output(tensor));
            let mut next = || outputs.next().unwrap_or_else(|| Output::skip(&[]));
            macro_rules! centred {
                ($norm:ident) => {
                    if pass == Pass::ForwardTraining {
                        $norm.forward_training(input(0), next(), next(), next())
                    } else {
                        let [x, mean, variance, dy] = [0, 1, 2, 3].map(input);
                        $norm.backward(x, mean, variance, dy, next(), next(), next())
                    }
                };
            }
            match_operator!(&operator, op {
                Matmul => match pass {
                    Pass::Forward => op.forward(input(0), input(1), next()),
                    _ => op.backward(input(0), input(1), input(2), next(), next()),
                },
                Linear | Convolution => match pass {
                    Pass::Forward => op.forward(input(0), input(1), next()),
                    Pass::BackwardData => op.backward_data(input(0), input(1), next()),
                    _ => op.backward_weights(input(0), input(1), next(), next()),
                },
                Pooling => match pass {
                    Pass::Forward => op.forward(input(0), next()),
                    _ => op.backward(&self.indices, input(inputs.len() - 1), next()),
                },
                BatchNorm => match pass {
                    Pass::Forward => op.forward(input(0), input(1), input(2), next()),
                    _ => centred!(op),
                },
                LayerNorm => match pass {
                    Pass::Forward => op.forward(input(0), next()),
                    _ => centred!(op),
                },
                RmsNorm => match pass {
                    Pass::Forward => op.forward(input(0), next()),
                    Pass::ForwardTraining => op.forward_training(input(0), next(), next()),
                    _ => op.backward(input(0), input(1), input(2), next(), next()),
                },
                Reduce => match pass {
                    Pass::Forward => op.forward(input(0), next()),
                    _ => op.backward(input(0), input(1), next()),
                },
            })
        })
    }

    /// The inputs that are passed to the method, and not held by the operator.
    fn arguments<'a>(&'a self, call: &Call<'a>) -> Vec<TensorRef<'a>> {
        let argument = |(role, view): (&Role, &TensorRef<'a>)| match role {
            Role::Bias | Role::Residual | Role::Scale | Role::Shift => None,
            Role::W => Some(self.packed.as_ref().map_or(*view, PackedWeights::view)),
            _ => Some(*view),
        };
        self.roles.iter().zip(call.inputs).filter_map(argument).collect()
    }

    fn operator<'a>(&self, call: &Call<'a>) -> Operator<'a> {
        let Call { case, context, inputs, .. } = *call;
        let held = |role| self.roles.iter().position(|&own| own == role).map(|i| &inputs[i]);
        let activation = match case.fused.activation.map(Op::family) {
            Some(Family::Activation(activation)) => Some(activation),
            _ => None,
        };
        let [bias, residual, scale, shift] =
            [Role::Bias, Role::Residual, Role::Scale, Role::Shift].map(held);
        // Each name is both a method of the operator and the `Option` that it is given.
        macro_rules! with {
            ($variant:ident, $operator:expr $(, $setting:ident)*) => {{
                let op = $operator.context(context);
                $(let op = $setting.map_or(op, |value| op.$setting(value));)*
                Operator::$variant(op)
            }};
        }
        let axes = [case.axis as isize];
        match case.op {
            Op::Matmul => with!(Matmul, Matmul::new()),
            Op::Linear => with!(Linear, Linear::new(), bias, residual, activation),
            Op::Convolution => with!(Convolution, convolution(case), bias, residual, activation),
            Op::MaxPool | Op::AveragePool => with!(Pooling, pooling(case)),
            Op::GlobalAveragePool => with!(Pooling, Pooling::global_average()),
            Op::BatchNorm => with!(BatchNorm, BatchNorm::new(EPSILON), scale, shift),
            Op::LayerNorm => with!(LayerNorm, LayerNorm::new(EPSILON), scale, shift),
            Op::RmsNorm => with!(RmsNorm, RmsNorm::new(EPSILON), scale),
            Op::ReduceSum => with!(Reduce, Reduce::sum(&axes).keep_dims()),
            Op::ReduceMean => with!(Reduce, Reduce::mean(&axes).keep_dims()),
            Op::ReduceMax => with!(Reduce, Reduce::max(&axes).keep_dims()),
            op => unreachable!("{op} is no layer"),
        }
    }
}

fn per_axis(case: &Case, size: fn(&WindowAxis) -> usize) -> Vec<usize> {
    case.window_axes().iter().map(size).collect()
}

fn convolution<'a>(case: &Case) -> Convolution<'a> {
    Convolution::new()
        .stride(&per_axis(case, |axis| axis.stride))
        .padding(&per_axis(case, |axis| axis.padding))
        .dilation(&per_axis(case, |axis| axis.dilation))
        .groups(case.groups())
}

fn pooling<'a>(case: &Case) -> Pooling<'a> {
    let with_kernel = if case.op == Op::MaxPool { Pooling::max } else { Pooling::average };
    with_kernel(&per_axis(case, |axis| axis.kernel))
        .stride(&per_axis(case, |axis| axis.stride))
        .padding(&per_axis(case, |axis| axis.padding))
}

/// The plan of a max pooling's gradient takes a tensor like the one that `PoolingIndices` hides.
fn blank_indices(case: &Case) -> onednn::Result<Option<Tensor>> {
    if (case.op, case.pass) != (Op::MaxPool, Pass::Backward) {
        return Ok(None);
    }
    let taps: usize = per_axis(case, |axis| axis.kernel).iter().product();
    let data_type = if taps <= u8::MAX.into() { DataType::U8 } else { DataType::I32 };
    Tensor::zeros(Layout::new(&case.dims(), case.format.into())?, data_type).map(Some)
}
