//! The activations, whose description is the crate's own enum.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, TAU};
use std::iter::zip;

use onednn::Activation::{self, *};
use onednn::Context;
use onednn::Pass::{Backward, BackwardFromOutput, Forward};

use crate::name::*;
use crate::{
    Arrays, Class, Contents, Description, Made, Op, Operand, Problem, Random, Settings, Signature,
    Spelling, Views,
};

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

/// Each activation, with both signs of its parameter. The rectifiers come first.
#[rustfmt::skip]
pub const ACTIVATIONS: [Activation; if cfg!(feature = "layers") { 22 } else { 14 }] = [
    Relu, LeakyRelu(0.25), LeakyRelu(-1.5), Elu(0.5), Elu(-0.5),
    Selu, Gelu, GeluTanh, Sigmoid, LogSigmoid, Tanh, Softplus, Mish, Silu,
    #[cfg(feature = "layers")] Hardswish,
    #[cfg(feature = "layers")] Hardsigmoid,
    #[cfg(feature = "layers")] Clip(-1.0, 2.5),
    #[cfg(feature = "layers")] Clip(0.0, f64::INFINITY),
    #[cfg(feature = "layers")] Exp,
    #[cfg(feature = "layers")] Log,
    #[cfg(feature = "layers")] Sqrt,
    #[cfg(feature = "layers")] Abs,
];

/// `leaky_relu` and `elu` need the setting `a`. `clip` takes `min` and `max`, by default 0 and 6.
pub(crate) fn read(name: &str, settings: &Settings) -> Option<Activation> {
    Some(match name {
        "relu" => Relu,
        "leaky_relu" => LeakyRelu(settings.number("a")?),
        "elu" => Elu(settings.number("a")?),
        "selu" => Selu,
        "gelu" => Gelu,
        "gelu_tanh" => GeluTanh,
        "sigmoid" => Sigmoid,
        "log_sigmoid" => LogSigmoid,
        "tanh" => Tanh,
        "softplus" => Softplus,
        "mish" => Mish,
        "silu" => Silu,
        #[cfg(feature = "layers")]
        "hardswish" => Hardswish,
        #[cfg(feature = "layers")]
        "hardsigmoid" => Hardsigmoid,
        #[cfg(feature = "layers")]
        "exp" => Exp,
        #[cfg(feature = "layers")]
        "log" => Log,
        #[cfg(feature = "layers")]
        "sqrt" => Sqrt,
        #[cfg(feature = "layers")]
        "abs" => Abs,
        #[cfg(feature = "layers")]
        "clip" => {
            Clip(settings.number("min").unwrap_or(0.0), settings.number("max").unwrap_or(6.0))
        }
        _ => return None,
    })
}

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    Some(Problem::new(Op::Activation(read(name, settings)?), settings.dims_of(X)?))
}

pub(crate) fn random(random: &mut Random) -> Op {
    let choices = if random.one_in(2) { &ACTIVATIONS[..3] } else { &ACTIVATIONS };
    Op::Activation(random.pick(choices))
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X], &[Y]).replacing(0),
    Signature::new(Backward, &[X, DY], &[DX]).replacing(1),
    Signature::new(BackwardFromOutput, &[Y, DY], &[DX]).replacing(1),
];

impl Description for Activation {
    fn family(&self) -> &'static str {
        "activation"
    }

    fn class(&self) -> Class {
        if *self == Relu { Class::Exact } else { Class::Rounded }
    }

    fn signatures(&self) -> &'static [Signature] {
        match self {
            Relu | Sigmoid | Tanh | LeakyRelu(0.0..) | Elu(0.0..) => SIGNATURES,
            #[cfg(feature = "layers")]
            Exp | Sqrt => SIGNATURES,
            _ => &SIGNATURES[..2],
        }
    }

    fn spelling(&self) -> Spelling {
        match *self {
            Relu => Spelling::of("RELU"),
            LeakyRelu(slope) => Spelling::of("LEAKY_RELU").real(c"alpha", slope),
            Elu(alpha) => Spelling::of("ELU").real(c"alpha", alpha),
            Selu => Spelling::of("SELU"),
            Gelu => Spelling::of("GELU"),
            GeluTanh => Spelling::of("GELU_TANH"),
            Sigmoid => Spelling::of("SIGMOID"),
            LogSigmoid => Spelling::of("LOG_SIGMOID"),
            Tanh => Spelling::of("TANH"),
            Softplus => Spelling::of("SOFTPLUS"),
            Mish => Spelling::of("MISH"),
            Silu => Spelling::of("SILU"),
            #[cfg(feature = "layers")]
            Hardswish => Spelling::of("HARDSWISH"),
            #[cfg(feature = "layers")]
            Hardsigmoid => Spelling::of("HARDSIGMOID"),
            #[cfg(feature = "layers")]
            Exp => Spelling::of("EXP"),
            #[cfg(feature = "layers")]
            Log => Spelling::of("LOG"),
            #[cfg(feature = "layers")]
            Sqrt => Spelling::of("SQRT"),
            #[cfg(feature = "layers")]
            Abs => Spelling::of("ABS"),
            #[cfg(feature = "layers")]
            Clip(min, max) => Spelling::of("CLIP").real(c"min", min).real(c"max", max),
            other => panic!("{other:?} has no kind"),
        }
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let contents = match self {
            #[cfg(feature = "layers")]
            Log | Sqrt => Contents::Variances,
            _ => Contents::Data,
        };
        vec![Operand::new(X, dims, contents), Operand::data(Y, dims).saved()]
    }

    fn operator<'a>(&self, _: &Views<'a>, context: &'a Context) -> Made<'a> {
        Some(Box::new(self.context(context)))
    }

    fn reference(&self, _: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        if output == Y {
            return inputs[&X].iter().map(|x| value(*self, x)).collect();
        }
        let dy = inputs[&DY].iter();
        // Relu stops even a dy that is not finite.
        let times = |dy: f64, slope| if (*self, slope) == (Relu, 0.0) { 0.0 } else { dy * slope };
        match inputs.get(&Y) {
            Some(y) => {
                zip(y.iter(), dy).map(|(y, dy)| times(dy, slope_from_output(*self, y))).collect()
            }
            None => zip(inputs[&X].iter(), dy).map(|(x, dy)| times(dy, slope(*self, x))).collect(),
        }
    }

    /// The ranges reach past the kinks, but not to where a finite difference is too coarse.
    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        match (self, input.name) {
            #[cfg(feature = "layers")]
            (Hardswish | Hardsigmoid, X) => random.between(-5.0, 5.0),
            #[cfg(feature = "layers")]
            (Exp, X) => random.between(-6.0, 0.5),
            #[cfg(feature = "layers")]
            (Log | Sqrt, X) => random.between(1.0, 9.0),
            _ => self.class().draw(input.contents, random),
        }
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// The probability that a standard normal variable lies below x.
fn normal_below(x: f64) -> f64 {
    libm::erfc(-x * FRAC_1_SQRT_2) / 2.0
}

/// The approximation of that by a tanh.
fn nearly_normal_below(x: f64) -> f64 {
    (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh()) / 2.0
}

pub(crate) fn value(activation: Activation, x: f64) -> f64 {
    match activation {
        _ if x.is_nan() => x,
        Relu | LeakyRelu(_) | Elu(_) if x > 0.0 => x,
        Relu | LeakyRelu(0.0) => 0.0,
        LeakyRelu(a) => a * x,
        Elu(a) => a * x.exp_m1(),
        Selu => SELU_SCALE * value(Elu(SELU_ALPHA), x),
        Gelu => x * normal_below(x),
        GeluTanh => x * nearly_normal_below(x),
        Sigmoid => sigmoid(x),
        LogSigmoid => -softplus(-x),
        Tanh => x.tanh(),
        Softplus => softplus(x),
        Mish => x * softplus(x).tanh(),
        Silu => x * sigmoid(x),
        #[cfg(feature = "layers")]
        Hardswish => x * value(Hardsigmoid, x),
        #[cfg(feature = "layers")]
        Hardsigmoid => (x + 3.0).clamp(0.0, 6.0) / 6.0,
        #[cfg(feature = "layers")]
        Clip(min, max) => x.clamp(min, max),
        #[cfg(feature = "layers")]
        Exp => x.exp(),
        #[cfg(feature = "layers")]
        Log => x.ln(),
        #[cfg(feature = "layers")]
        Sqrt => x.sqrt(),
        #[cfg(feature = "layers")]
        Abs => x.abs(),
        other => panic!("{other:?} has no reference"),
    }
}

fn slope(activation: Activation, x: f64) -> f64 {
    match activation {
        Relu | LeakyRelu(_) | Elu(_) if x > 0.0 => 1.0,
        Relu => 0.0,
        LeakyRelu(a) => a,
        Elu(a) => a * x.exp(),
        Selu => SELU_SCALE * slope(Elu(SELU_ALPHA), x),
        Gelu => normal_below(x) + x * (-x * x / 2.0).exp() / TAU.sqrt(),
        GeluTanh => {
            let (share, pace) = (nearly_normal_below(x), 1.0 + 0.134_145 * x * x);
            share + x * 2.0 * share * (1.0 - share) * FRAC_2_PI.sqrt() * pace
        }
        Sigmoid => sigmoid(x) * sigmoid(-x),
        LogSigmoid => sigmoid(-x),
        Tanh => x.cosh().powi(-2),
        Softplus => sigmoid(x),
        Mish => softplus(x).tanh() + x * (sigmoid(x) / softplus(x).cosh().powi(2)),
        Silu => sigmoid(x) + x * slope(Sigmoid, x),
        #[cfg(feature = "layers")]
        Hardswish => {
            if x.abs() >= 3.0 {
                f64::from(x > 0.0)
            } else {
                x / 3.0 + 0.5
            }
        }
        #[cfg(feature = "layers")]
        Hardsigmoid => f64::from(x.abs() < 3.0) / 6.0,
        #[cfg(feature = "layers")]
        Clip(min, max) => f64::from(min < x && x < max),
        #[cfg(feature = "layers")]
        Exp => x.exp(),
        #[cfg(feature = "layers")]
        Log => 1.0 / x,
        #[cfg(feature = "layers")]
        Sqrt => 0.5 / x.sqrt(),
        #[cfg(feature = "layers")]
        Abs => f64::from(x > 0.0) - f64::from(x < 0.0),
        other => panic!("{other:?} has no reference"),
    }
}

fn slope_from_output(activation: Activation, y: f64) -> f64 {
    match activation {
        Elu(a) if y <= 0.0 => y + a,
        Sigmoid => y - y * y,
        Tanh => 1.0 - y * y,
        #[cfg(feature = "layers")]
        Exp => y,
        #[cfg(feature = "layers")]
        Sqrt => 0.5 / y,
        // The output has the sign of the input.
        _ => slope(activation, y),
    }
}

/// A central difference cannot share a wrong formula with the code that these references judge.
#[test]
fn each_slope_is_the_central_difference_of_its_value() {
    const STEP: f64 = 1e-5;
    for activation in ACTIVATIONS {
        let has_slope_from_output = Description::signatures(&activation).len() == 3;
        let all = (-5_000..5_000).map(|step| f64::from(step) / 100.0 + 0.005);
        // A function that has no value below 0 bends too sharply near it.
        let least = if value(activation, -1.0).is_nan() { 0.5 } else { f64::MIN };
        for x in all.filter(|&x| x > least) {
            let rise = value(activation, x + STEP) - value(activation, x - STEP);
            let is_right =
                |slope: f64| (slope - rise / (2.0 * STEP)).abs() < 1e-8 * (slope / 10.0).max(1.0);
            assert!(is_right(slope(activation, x)), "{activation:?} at {x}");
            let from_output = || slope_from_output(activation, value(activation, x));
            assert!(!has_slope_from_output || is_right(from_output()), "{activation:?} at {x}");
        }
    }
}
