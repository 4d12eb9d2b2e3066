//! The operators by their definitions, in `f64`.

use std::f64::consts::{FRAC_2_PI, SQRT_2};
use std::iter::zip;

use onednn::primitive::{Binary, Eltwise, SoftmaxAlgorithm};
use onednn_catalog::name::{DX, DY, X, Y};
use onednn_catalog::{Array, Name, Problem};

use super::case::{Case, Op};

#[rustfmt::skip]
pub const ELTWISE: [Eltwise; 40] = {
    use Eltwise::*;
    [
        Abs, Exp, GeluErf, GeluTanh, Log, Logistic, Mish, Round, Sqrt, Square, Tanh,
        Clip { low: -1.0, high: 2.0 }, Clip { low: 1.0, high: 2.0 }, ClipV2 { low: -1.0, high: 2.0 },
        Elu { alpha: 1.5 }, Elu { alpha: -0.5 },
        HardSigmoid { scale: 0.25, shift: 0.5 }, HardSwish { scale: 0.25, shift: 0.5 },
        Linear { scale: 2.0, shift: -1.0 }, Linear { scale: -2.0, shift: 0.0 },
        Pow { scale: 2.0, exponent: 1.5 }, Pow { scale: 0.5, exponent: -2.0 },
        Relu { slope: 0.0 }, Relu { slope: 0.25 }, Relu { slope: -2.0 },
        SoftRelu { alpha: 1.0 }, SoftRelu { alpha: -1.0 },
        Swish { alpha: 1.0 }, Swish { alpha: -0.5 },
        // Parameters that have code of their own, or that flatten a function.
        Pow { scale: 2.0, exponent: -1.0 }, Pow { scale: 2.0, exponent: 0.0 },
        Pow { scale: 2.0, exponent: 0.5 }, Pow { scale: 2.0, exponent: 1.0 },
        Pow { scale: 2.0, exponent: 2.0 }, SoftRelu { alpha: 0.5 }, SoftRelu { alpha: 2.0 },
        Clip { low: 0.0, high: f32::INFINITY }, Elu { alpha: 0.0 }, Swish { alpha: 0.0 },
        HardSwish { scale: -0.25, shift: 0.5 },
    ]
};

/// Those whose result gives their gradient.
#[rustfmt::skip]
pub const FROM_DST: [Eltwise; 8] = {
    use Eltwise::*;
    [
        Exp, Logistic, Sqrt, Tanh, Elu { alpha: 1.5 }, Relu { slope: 0.0 }, Relu { slope: 0.25 },
        ClipV2 { low: -1.0, high: 2.0 },
    ]
};

/// What integers take, with parameters that carry results past the ends of each type.
#[rustfmt::skip]
pub const INTEGER_ELTWISE: [Eltwise; 9] = {
    use Eltwise::*;
    [
        Relu { slope: 0.0 }, Relu { slope: -4.0 }, Relu { slope: -1e9 }, Relu { slope: 1e9 },
        Clip { low: 0.0, high: f32::INFINITY }, Clip { low: -3.0, high: -1.0 },
        Clip { low: 3e9, high: 4e9 }, Clip { low: -1.0, high: 2.0 },
        Linear { scale: -1e9, shift: 1.0 },
    ]
};

pub const BINARY: [Binary; 12] = {
    use Binary::*;
    [Add, Sub, Mul, Div, Max, Min, Eq, Ne, Lt, Le, Gt, Ge]
};

pub fn needs_positive_input(function: Eltwise) -> bool {
    matches!(function, Eltwise::Log | Eltwise::Sqrt | Eltwise::Pow { .. })
}

pub fn eltwise(function: Eltwise, x: f64) -> f64 {
    use Eltwise::*;
    let wide = f64::from;
    match function {
        Abs => x.abs(),
        Clip { low, high } | ClipV2 { low, high } => x.clamp(wide(low), wide(high)),
        Elu { alpha } if x <= 0.0 => wide(alpha) * x.exp_m1(),
        Relu { slope } if x <= 0.0 => wide(slope) * x,
        Elu { .. } | Relu { .. } => x,
        Exp => x.exp(),
        GeluErf => x * (1.0 + libm::erf(x / SQRT_2)) / 2.0,
        GeluTanh => x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
        HardSigmoid { scale, shift } => (wide(scale) * x + wide(shift)).clamp(0.0, 1.0),
        HardSwish { scale, shift } => x * eltwise(HardSigmoid { scale, shift }, x),
        Linear { scale, shift } => wide(scale) * x + wide(shift),
        Log => x.ln(),
        Logistic => 1.0 / (1.0 + (-x).exp()),
        Mish => x * x.exp().ln_1p().tanh(),
        Pow { scale, exponent } => wide(scale) * x.powf(wide(exponent)),
        Round => x.round_ties_even(),
        SoftRelu { alpha } => (wide(alpha) * x).exp().ln_1p() / wide(alpha),
        Sqrt => x.sqrt(),
        Square => x * x,
        Swish { alpha } => x * eltwise(Logistic, wide(alpha) * x),
        Tanh => x.tanh(),
        _ => panic!("{function:?} has no reference"),
    }
}

/// By central differences, which suit inputs that keep away from the kinks.
fn derivative(function: Eltwise, x: f64) -> f64 {
    const STEP: f64 = 1e-6;
    (eltwise(function, x + STEP) - eltwise(function, x - STEP)) / (2.0 * STEP)
}

pub fn binary(function: Binary, x: f64, y: f64) -> f64 {
    match function {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Max => x.max(y),
        Binary::Min => x.min(y),
        Binary::Eq => (x == y).into(),
        Binary::Ne => (x != y).into(),
        Binary::Lt => (x < y).into(),
        Binary::Le => (x <= y).into(),
        Binary::Gt => (x > y).into(),
        Binary::Ge => (x >= y).into(),
        _ => panic!("{function:?} has no reference"),
    }
}

/// The first output, before any post-op. For a gradient from the result, `inputs[0]` is still the
/// forward input.
pub fn output(case: &Case, inputs: &[Array], dims: &[usize]) -> Array {
    let of_catalog = |op, names: &[Name], output| {
        Problem::new(op, dims).reference(output, &zip(names.to_vec(), inputs.to_vec()).collect())
    };
    let softmax =
        |variant, axis| onednn_catalog::Op::softmax(axis, variant == SoftmaxAlgorithm::Log);
    match case.op {
        Op::Softmax(variant, axis) => of_catalog(softmax(variant, axis), &[X], Y),
        Op::SoftmaxBackward(variant, axis) => of_catalog(softmax(variant, axis), &[Y, DY], DX),
        Op::Concat(axis) => {
            let parts = &inputs[..case.tensors.len() - 1];
            let lens = Vec::from_iter(parts.iter().map(|part| part.dims[axis]));
            of_catalog(
                onednn_catalog::Op::concat(axis, &lens),
                &Vec::from_iter(X.each(lens.len())),
                Y,
            )
        }
        _ => Array::from_fn(dims, |index| element(&case.op, |which| inputs[which].at(index))),
    }
}

fn element(op: &Op, input: impl Fn(usize) -> f64) -> f64 {
    let prelu_slope = || if input(0) > 0.0 { 1.0 } else { input(1) };
    match *op {
        Op::Eltwise(function) => eltwise(function, input(0)),
        Op::EltwiseBackward(function) | Op::EltwiseBackwardFromDst(function) => {
            input(1) * derivative(function, input(0))
        }
        Op::Prelu => input(0) * prelu_slope(),
        Op::PreluBackward => input(2) * prelu_slope(),
        Op::Binary(function) => binary(function, input(0), input(1)),
        Op::Select => input(if input(2) != 0.0 { 0 } else { 1 }),
        Op::Sum(ref scales) => {
            let terms = scales.iter().enumerate();
            terms.map(|(i, &scale)| f64::from(scale) * input(i)).sum()
        }
        Op::Reorder => input(0),
        _ => panic!("{op:?} is not elementwise"),
    }
}
