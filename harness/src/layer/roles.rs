//! The tensors of a layer's pass, by the names that the reference and every contender find them by.

use onednn::DataType;
use serde::Serialize;

use super::Layer;
use crate::case::Case;
use crate::choices::{Format, Op, Pass};
use crate::operands::{Held, Operand, Operands};
use crate::values::Contents;

/// A matmul's factors are `X` and `W`, and an RMS norm's mean square is its `Variance`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    X,
    W,
    Y,
    Bias,
    Residual,
    Mean,
    Variance,
    Scale,
    Shift,
    Dx,
    Dw,
    Dy,
    DBias,
    DScale,
    DShift,
}

/// In the order of the method's arguments. The inputs that the operator itself holds come last.
pub struct Signature {
    pub inputs: Vec<Role>,
    pub outputs: Vec<Role>,
}

impl Signature {
    pub fn of(case: &Case, layer: Layer) -> Self {
        use Role::*;

        let (inputs, outputs): (&[_], &[_]) = match (layer, case.pass) {
            (Layer::Norm, Pass::Forward) if case.op == Op::BatchNorm => {
                (&[X, Mean, Variance, Scale, Shift], &[Y])
            }
            (Layer::Norm, Pass::Forward) => (&[X, Scale, Shift], &[Y]),
            (Layer::Norm, Pass::ForwardTraining) => (&[X, Scale, Shift], &[Y, Mean, Variance]),
            (Layer::Norm, _) => (&[X, Mean, Variance, Dy, Scale], &[Dx, DScale, DShift]),
            (Layer::Pooling | Layer::Reduce, Pass::Forward) => (&[X], &[Y]),
            _ if layer == Layer::Reduce || case.op == Op::MaxPool => (&[X, Dy], &[Dx]),
            (Layer::Pooling, _) => (&[Dy], &[Dx]),
            (_, Pass::Forward) => (&[X, W, Bias, Residual], &[Y]),
            (_, Pass::BackwardData) => (&[Dy, W], &[Dx]),
            (_, Pass::BackwardWeights) => (&[X, Dy], &[Dw, DBias]),
            _ => (&[X, W, Dy], &[Dx, Dw]),
        };
        let exists = |role: &Role| match role {
            Bias | DBias => case.fused.has_bias,
            Residual => case.fused.has_residual,
            Mean | Shift | DShift => case.op != Op::RmsNorm,
            _ => true,
        };
        let [inputs, outputs] =
            [inputs, outputs].map(|roles| roles.iter().copied().filter(exists).collect());
        Self { inputs, outputs }
    }

    pub fn operands(&self, case: &Case) -> Operands {
        let input = |&role: &Role| (role.operand(case), role.contents(case));
        Operands {
            inputs: self.inputs.iter().map(input).collect(),
            held: Held::default(),
            outputs: self.outputs.iter().map(|role| role.operand(case)).collect(),
        }
    }
}

impl Role {
    /// A norm's parameters and statistics are f32 in every case, as in training with mixed types.
    fn operand(self, case: &Case) -> Operand {
        let (x, element, plain) = (case.x_dims(), case.element.into(), Format::Plain);
        let (dims, data_type, format) = match self {
            Self::X | Self::Dx => (x.to_vec(), element, case.format),
            Self::Y | Self::Dy | Self::Residual => (case.dims(), element, case.format),
            Self::W | Self::Dw => (case.weight_dims().to_vec(), element, plain),
            Self::Bias | Self::DBias => (vec![case.weight_dims()[0]], element, plain),
            Self::Mean | Self::Variance if case.op != Op::BatchNorm => {
                (x[..case.axis].to_vec(), DataType::F32, plain)
            }
            _ => (vec![x[case.axis]], DataType::F32, plain),
        };
        Operand { dims, data_type, format, role: Some(self) }
    }

    fn contents(self, case: &Case) -> Contents {
        match self {
            Self::W if case.op == Op::Matmul => Contents::Weights { terms: case.product().terms },
            Self::W => Contents::Weights { terms: case.weight_dims()[1..].iter().product() },
            Self::Variance => Contents::Fractions,
            _ => Contents::Data(case.values, case.element),
        }
    }
}
