//! Where `Backend::OneDnn` departs from the rules. `docs/operators.md` has the same table.

use onednn::{Activation, Backend, DataType, Pass, Reorder, TensorMut, TensorRef};

use crate::compare::Outcome;
use crate::run::context;

pub struct Departure {
    pub what: &'static str,
    /// The implementations that are known to show it. Others may.
    pub shown_by: &'static [&'static str],
    pub operators: &'static [&'static str],
    /// Pins both the input and the wrong value.
    pub matches: fn(&Outcome<'_>) -> bool,
}

const AVX2: &str = "jit:avx2";
/// What runs below AVX2.
const REFERENCE: &str = "ref:any";

pub const DEPARTURES: &[Departure] = &[
    Departure {
        what: "x/T overflows before the maximum is subtracted, which spoils the lane",
        shown_by: &[AVX2, REFERENCE],
        operators: &["softmax", "log_softmax"],
        matches: |it| it.case.name == "huge_cold" && (it.got.is_nan() || it.got == 0.0),
    },
    Departure {
        what: "a lane of only -inf gives 0",
        shown_by: &[REFERENCE],
        operators: &["softmax"],
        matches: |it| it.case.name == "only_minus_infinity" && it.want.is_nan() && it.got == 0.0,
    },
    Departure {
        what: "the gradient takes the positive branch at NaN",
        shown_by: &[AVX2],
        operators: &["relu", "leaky_relu", "elu", "selu"],
        matches: |it| {
            let scale = if it.case.operator == "selu" { 1.050_700_987 } else { 1.0 };
            it.input("x").is_nan() && it.result != "y" && it.is(scale * it.input("dy"))
        },
    },
    Departure {
        what: "the negative branch multiplies a non-finite dy by 0",
        shown_by: &[AVX2, REFERENCE],
        operators: &["relu"],
        matches: |it| it.input("x") < 0.0 && !it.input("dy").is_finite() && it.got.is_nan(),
    },
    Departure {
        what: "sigmoid(NaN) is 0, as are the gradients made from it",
        shown_by: &[REFERENCE],
        operators: &["sigmoid", "log_sigmoid", "softplus"],
        matches: |it| it.input("x").is_nan() && it.got == 0.0,
    },
    Departure {
        what: "the gradient overflows at a huge x",
        shown_by: &[AVX2, REFERENCE],
        operators: &["gelu_tanh", "mish"],
        matches: |it| it.input("x").abs() > 1e38 && it.result == "dx" && !it.got.is_finite(),
    },
    Departure {
        what: "dx is 0 at NaN",
        shown_by: &[AVX2],
        operators: &["prelu"],
        matches: |it| it.result == "dx" && it.input("x").is_nan() && it.got == 0.0,
    },
    Departure {
        what: "+inf makes the slope's gradient NaN",
        shown_by: &[AVX2],
        operators: &["prelu"],
        matches: |it| it.result == "dslope" && it.input("x") == f64::INFINITY && it.got.is_nan(),
    },
    Departure {
        what: "converting to bf16 flushes denormals",
        shown_by: &[AVX2, REFERENCE],
        operators: &["relu", "leaky_relu", "prelu", "sum"],
        matches: |it| {
            it.data_type == DataType::Bf16 && (it.want as f32).is_subnormal() && it.got == 0.0
        },
    },
];

impl Departure {
    pub fn explains(&self, outcome: &Outcome<'_>) -> bool {
        self.operators.contains(&outcome.case.operator) && (self.matches)(outcome)
    }
}

/// The code that oneDNN runs on this CPU.
pub fn implementation() -> String {
    let (context, mut y) = (context(Backend::OneDnn), [0.0_f32; 64]);
    let x = TensorRef::new(&[0.0_f32; 64], &[64]).unwrap();
    let y = TensorMut::new(&mut y, &[64]).unwrap();
    let plan = Activation::Tanh.context(&context).plan(Pass::Forward, &[x], &[y.into()]);
    plan.unwrap().implementation().into()
}

/// No golden case converts to integers, where PyTorch has other rules.
#[test]
fn only_onednn_saturates_i32_early_and_takes_nan_as_its_minimum() {
    let convert = |backend| {
        let x = TensorRef::new(&[f32::NAN, 3e9], &[2]).unwrap();
        let y = Reorder::new().context(&context(backend)).apply(&x, *x.layout(), DataType::I32);
        y.unwrap().view().to_vec::<i32>().unwrap()
    };
    assert_eq!(convert(Backend::Auto), [0, i32::MAX]);
    if [AVX2, REFERENCE].contains(&&*implementation()) {
        assert_eq!(convert(Backend::OneDnn), [i32::MIN, i32::MAX - 127]);
    }
}
