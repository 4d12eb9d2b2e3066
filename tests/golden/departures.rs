//! Where `Backend::OneDnn` departs from the rules. `docs/onednn-faults.md` has the same tables.

use onednn::{
    Activation, Arithmetic, Backend, DataType, Layout, Pass, Reorder, TensorMut, TensorRef, bf16,
    f16,
};
use onednn_test_support::contexts::default_context;
use onednn_test_support::cpu;
use onednn_test_support::notice::not_checked;

use self::Code::{Avx2, Avx512, Avx512WithBf16, Neon, Reference, Sve, Sve512};
use crate::compare::Outcome;

pub struct Departure {
    pub what: &'static str,
    pub shown_by: &'static [Code],
    pub operators: &'static [&'static str],
    /// Pins both the input and the wrong value.
    pub matches: fn(&Outcome<'_>) -> bool,
}

/// What oneDNN runs on a CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    /// Below AVX2.
    Reference,
    Avx2,
    Avx512,
    /// Shows all that `Avx512` does.
    Avx512WithBf16,
    /// Its gradients are reference code.
    Neon,
    Sve,
    /// Shows all that `Sve` does.
    Sve512,
}

pub const DEPARTURES: &[Departure] = &[
    Departure {
        what: "x/T overflows before the maximum is subtracted, which spoils the lane",
        shown_by: &[Reference, Avx2, Avx512, Neon, Sve],
        operators: &["softmax", "log_softmax"],
        matches: |it| it.case.name == "huge_cold" && (it.got.is_nan() || it.got == 0.0),
    },
    Departure {
        what: "the gradient takes exp(NaN) for infinity, so a spoilt lane holds no NaN",
        shown_by: &[Avx512],
        operators: &["log_softmax"],
        matches: |it| {
            let is_spoilt =
                it.want.is_nan() || (it.case.name == "huge_cold" && it.got.is_infinite());
            it.result == "dx" && is_spoilt
        },
    },
    Departure {
        what: "the result overflows from 2^127 on, and is NaN at +inf",
        shown_by: &[Avx512, Sve512],
        operators: &["gelu"],
        matches: |it| it.result == "y" && it.input("x") >= 2_f64.powi(127) && !it.got.is_finite(),
    },
    Departure {
        what: "the slope's gradient leaves out an x that is NaN",
        shown_by: &[Avx512],
        operators: &["prelu"],
        matches: |it| it.result == "dslope" && it.input("x").is_nan() && it.got == 0.0,
    },
    Departure {
        what: "a lane of only -inf gives 0",
        shown_by: &[Reference],
        operators: &["softmax"],
        matches: |it| it.case.name == "only_minus_infinity" && it.want.is_nan() && it.got == 0.0,
    },
    Departure {
        what: "the gradient takes the positive branch at NaN",
        shown_by: &[Avx2, Avx512],
        operators: &["relu", "leaky_relu", "elu", "selu"],
        matches: |it| {
            let scale = if it.case.operator == "selu" { 1.050_700_987 } else { 1.0 };
            it.input("x").is_nan() && it.result != "y" && it.is(scale * it.input("dy"))
        },
    },
    Departure {
        what: "the negative branch multiplies a non-finite dy by 0",
        shown_by: &[Reference, Avx2, Avx512, Neon, Sve],
        operators: &["relu"],
        matches: |it| it.input("x") < 0.0 && !it.input("dy").is_finite() && it.got.is_nan(),
    },
    Departure {
        what: "sigmoid(NaN) is 0, as are the gradients made from it",
        shown_by: &[Reference, Neon],
        operators: &["sigmoid", "log_sigmoid", "softplus"],
        matches: |it| it.input("x").is_nan() && it.got == 0.0,
    },
    Departure {
        what: "the gradient overflows at a huge x",
        shown_by: &[Reference, Avx2, Avx512, Neon, Sve],
        operators: &["gelu_tanh", "mish"],
        matches: |it| it.input("x").abs() > 1e38 && it.result == "dx" && !it.got.is_finite(),
    },
    Departure {
        what: "dx is 0 at NaN",
        shown_by: &[Avx2, Avx512],
        operators: &["prelu"],
        matches: |it| it.result == "dx" && it.input("x").is_nan() && it.got == 0.0,
    },
    Departure {
        what: "+inf makes the slope's gradient NaN",
        shown_by: &[Avx2],
        operators: &["prelu"],
        matches: |it| it.result == "dslope" && it.input("x") == f64::INFINITY && it.got.is_nan(),
    },
    Departure {
        what: "converting to bf16 flushes denormals",
        shown_by: &[Reference, Avx2, Avx512WithBf16, Neon],
        operators: &["relu", "leaky_relu", "prelu", "sum"],
        matches: |it| {
            it.data_type == DataType::Bf16 && (it.want as f32).is_subnormal() && it.got == 0.0
        },
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "NaN is taken for the end of the range",
        shown_by: &[Reference, Avx2, Avx512, Neon, Sve],
        operators: &["hardsigmoid", "clip"],
        matches: |it| {
            let end = it.case.parameters.get("min").unwrap_or(&1.0);
            it.result == "y" && it.input("x").is_nan() && it.got == *end
        },
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "exp(NaN) is infinite",
        shown_by: &[Avx2, Avx512],
        operators: &["exp"],
        matches: |it| it.input("x").is_nan() && it.got == f64::INFINITY,
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "the logarithm is coarse",
        shown_by: &[Avx2, Avx512],
        operators: &["log"],
        matches: |it| it.result == "y" && (it.got - it.want).abs() < 1e-5,
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "a denormal x is taken for nearly 2^-127",
        shown_by: &[Avx2, Avx512],
        operators: &["log"],
        matches: |it| (it.input("x") as f32).is_subnormal() && (-88.1..-87.3).contains(&it.got),
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "the gradient at NaN is dy",
        shown_by: &[Avx2, Avx512],
        operators: &["abs", "hardswish"],
        matches: |it| it.result == "dx" && it.input("x").is_nan() && it.is(it.input("dy")),
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "outside the range, a non-finite dy is multiplied by 0",
        shown_by: &[Reference, Avx2, Avx512, Neon, Sve],
        operators: &["clip"],
        matches: |it| it.want == 0.0 && !it.input("dy").is_finite() && it.got.is_nan(),
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "the gradient takes NaN to be within the range",
        shown_by: &[Reference, Neon],
        operators: &["hardsigmoid"],
        matches: |it| it.result == "dx" && it.input("x").is_nan() && it.is(it.input("dy") / 6.0),
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "a denormal x is taken for about 2^-127",
        shown_by: &[Neon, Sve],
        operators: &["log"],
        matches: |it| (it.input("x") as f32).is_subnormal() && (-88.6..-87.3).contains(&it.got),
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "NaN and a huge x give about the logarithm of the largest f32",
        shown_by: &[Sve],
        operators: &["log"],
        matches: |it| {
            (it.input("x").is_nan() || it.input("x") > 1e38) && (88.3..=89.0).contains(&it.got)
        },
    },
    #[cfg(feature = "layers")]
    Departure {
        what: "the gradient at NaN is NaN",
        shown_by: &[Sve],
        operators: &["abs"],
        matches: |it| it.result == "dx" && it.input("x").is_nan() && it.got.is_nan(),
    },
    Departure {
        what: "exp never falls below the least normal f32",
        shown_by: &[Neon, Sve],
        operators: &["softmax"],
        matches: |it| it.want == 0.0 && it.got > 0.0 && it.got <= f32::MIN_POSITIVE.into(),
    },
    Departure {
        what: "a lane of only -inf is uniform",
        shown_by: &[Neon, Sve],
        operators: &["softmax"],
        matches: |it| {
            let is_uniform = it.result != "y" || (3.0 * it.got - 1.0).abs() < 0.01;
            it.case.name == "only_minus_infinity" && it.want.is_nan() && is_uniform
        },
    },
    Departure {
        what: "a lane where x/T is only -inf gives -inf, and so dx is dy",
        shown_by: &[Neon, Sve],
        operators: &["log_softmax"],
        matches: |it| {
            let is_wrong_value = match &*it.result {
                "y" => it.got == f64::NEG_INFINITY,
                _ => it.is(it.input("dy") / it.case.parameters["temperature"]),
            };
            matches!(it.case.name, "only_minus_infinity" | "huge_cold") && is_wrong_value
        },
    },
    Departure {
        what: "the result overflows at a huge x",
        shown_by: &[Neon, Sve],
        operators: &["gelu_tanh"],
        matches: |it| it.result == "y" && it.input("x") > 1e38 && it.got == f64::INFINITY,
    },
    Departure {
        what: "NaN is taken for the largest x that exp takes",
        shown_by: &[Neon, Sve],
        operators: &["log_sigmoid", "softplus"],
        matches: |it| it.input("x").is_nan() && (88.0..89.0).contains(&it.got.abs()),
    },
    Departure {
        what: "a vast negative x is multiplied by the least normal f32, not by 0",
        shown_by: &[Neon, Sve],
        operators: &["silu"],
        matches: |it| {
            let product = it.input("x") * f64::from(f32::MIN_POSITIVE);
            let factor = if it.result == "y" { 1.0 } else { it.input("dy") };
            let ratio = it.got / (product * factor);
            it.input("x") < -1e38 && (it.got == product * factor || (ratio - 1.0).abs() < 0.01)
        },
    },
    Departure {
        what: "the gradient is wrong at a huge or infinite x",
        shown_by: &[Sve],
        operators: &["gelu"],
        matches: |it| it.result == "dx" && it.input("x").abs() > 1e38 && it.got.abs() > 1.0,
    },
    Departure {
        what: "NaN is taken for a huge x",
        shown_by: &[Sve512],
        operators: &["tanh"],
        matches: |it| it.input("x").is_nan() && it.got == if it.result == "y" { 1.0 } else { 0.0 },
    },
];

impl Departure {
    /// One wrong value may fit departures of both architectures, so only this one's may explain it.
    pub fn is_of_this_architecture(&self) -> bool {
        self.shown_by.iter().any(|code| matches!(code, Neon | Sve | Sve512) == cpu::IS_ARM)
    }

    pub fn is_shown_by(&self, code: Code) -> bool {
        let base = match code {
            Avx512WithBf16 => Avx512,
            Sve512 => Sve,
            _ => code,
        };
        self.shown_by.contains(&code) || self.shown_by.contains(&base)
    }

    pub fn explains(&self, outcome: &Outcome<'_>) -> bool {
        self.operators.contains(&outcome.case.operator) && (self.matches)(outcome)
    }
}

/// Whether the gradient of log or sqrt at -0 is that at +0, because oneDNN's conversion to f32 has lost the sign. That
/// goes by the CPU's instructions for each 16-bit type, and not by its [`Code`].
pub fn follows_from_conversion(outcome: &Outcome<'_>) -> bool {
    let loses_sign = || {
        let zeros =
            TensorRef::new(&[-0.0_f32; 8], &[8]).unwrap().to_type(outcome.data_type).unwrap();
        let context = default_context(Backend::OneDnn);
        let wide = Reorder::new().context(&context).apply(&zeros, *zeros.layout(), DataType::F32);
        wide.unwrap().as_slice::<f32>().unwrap()[0].is_sign_positive()
    };
    ["log", "sqrt"].contains(&outcome.case.operator)
        && outcome.input("x") == 0.0
        && outcome.got == -outcome.want
        && loses_sign()
}

/// The code that oneDNN runs on this CPU. For another architecture there is none, and a notice.
pub fn code() -> Option<Code> {
    let (context, mut y) = (default_context(Backend::OneDnn), [0.0_f32; 64]);
    let x = TensorRef::new(&[0.0_f32; 64], &[64]).unwrap();
    let y = TensorMut::new(&mut y, &[64]).unwrap();
    let plan = Activation::Tanh.context(&context).plan(Pass::Forward, &[x], &[y.into()]);
    let wide = if cpu::has_avx512_bf16() { Avx512WithBf16 } else { Avx512 };
    let prefixes = [
        ("ref", Reference),
        ("jit:avx2", Avx2),
        ("jit:avx512", wide),
        ("jit:avx10", wide),
        ("jit:asimd", Neon),
        ("jit:sve", if cpu::has_512_bit_vectors() { Sve512 } else { Sve }),
    ];
    let plan = plan.unwrap();
    let is_running = |(prefix, _): &(&str, Code)| plan.implementation().starts_with(prefix);
    let code = prefixes.into_iter().find(is_running).map(|(_, code)| code);
    if code.is_none() {
        not_checked(&format!("the departures of {}, which are not listed", plan.implementation()));
    }
    code
}

/// Each golden case of arithmetic has gradients, which `Backend::OneDnn` refuses.
#[test]
fn on_x86_onednns_min_and_max_lose_a_nan_in_the_first_operand() {
    let context = default_context(Backend::OneDnn);
    for extreme in [Arithmetic::min(), Arithmetic::max()] {
        let y = extreme.context(&context).apply([f32::NAN, 2.0], [1.0, f32::NAN]).unwrap();
        let y = y.as_slice::<f32>().unwrap();
        assert!(if cpu::IS_ARM { y[0].is_nan() } else { y[0] == 1.0 }, "{y:?}");
        assert!(y[1].is_nan(), "{y:?}");
    }
}

/// No golden case converts to integers, where PyTorch has other rules.
#[test]
fn only_onednn_saturates_i32_early_and_takes_nan_as_its_minimum() {
    let convert = |backend| {
        let x = TensorRef::new(&[f32::NAN, 3e9], &[2]).unwrap();
        let y =
            Reorder::new().context(&default_context(backend)).apply(x, *x.layout(), DataType::I32);
        y.unwrap().to_vec::<i32>().unwrap()
    };
    assert_eq!(convert(Backend::Auto), [0, i32::MAX]);
    match code() {
        Some(Neon | Sve | Sve512) => assert_eq!(convert(Backend::OneDnn), [0, i32::MAX - 127]),
        Some(_) => assert_eq!(convert(Backend::OneDnn), [i32::MIN, i32::MAX - 127]),
        None => {}
    }
}

#[test]
fn onednn_takes_nan_as_an_end_of_a_byte_in_generated_code() {
    let (context, x) =
        (default_context(Backend::OneDnn), TensorRef::new(&[f32::NAN], &[1]).unwrap());
    let convert = |to| Reorder::new().context(&context).apply(x, *x.layout(), to).unwrap();
    let signed = convert(DataType::I8).as_slice::<i8>().unwrap()[0];
    let unsigned = convert(DataType::U8).as_slice::<u8>().unwrap()[0];
    match code() {
        Some(Reference | Neon | Sve | Sve512) => assert_eq!((signed, unsigned), (0, 0)),
        Some(Avx2) => assert_eq!((signed, unsigned), (-128, 0)),
        // AVX10.2 has a conversion that gives 0.
        _ => assert!(matches!((signed, unsigned), (-128, 255) | (0, 0)), "{signed}, {unsigned}"),
    }
}

#[test]
fn onednn_saturates_sixteen_bit_floats_as_bytes() {
    let values = [3e9, f32::INFINITY, -3e9, f32::NEG_INFINITY, 2.5, 200.0];
    let (brain, half) = (values.map(bf16::from_f32), values.map(f16::from_f32));
    let (context, rows) =
        (default_context(Backend::OneDnn), Layout::strided(&[3, 2], &[2, 1]).unwrap());
    for x in [TensorRef::new(&brain, &[2, 3]), TensorRef::new(&half, &[2, 3])] {
        let x = x.unwrap().permute(&[1, 0]).unwrap();
        let convert = |to| Reorder::new().context(&context).apply(x, rows, to).unwrap();
        assert_eq!(convert(DataType::I8).as_slice::<i8>().unwrap(), [127, -128, 127, 2, -128, 127]);
        assert_eq!(convert(DataType::U8).as_slice::<u8>().unwrap(), [255, 0, 255, 2, 0, 200]);
    }
}
