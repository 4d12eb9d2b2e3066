//! The activations as their definitions state them, in f64.

use std::f64::consts::PI;

use onednn::Activation;

/// The value and the derivative at x.
pub fn activate(activation: Activation, x: f64) -> (f64, f64) {
    let sigmoid = || 1.0 / (1.0 + (-x).exp());
    let softplus = || x.exp().ln_1p();
    let times_x = |factor: f64, slope: f64| (x * factor, factor + x * slope);
    match activation {
        Activation::Relu | Activation::LeakyRelu(_) | Activation::Elu(_) if x > 0.0 => (x, 1.0),
        Activation::Relu => (0.0, 0.0),
        Activation::LeakyRelu(a) => (a * x, a),
        Activation::Elu(a) => (a * (x.exp() - 1.0), a * x.exp()),
        Activation::Selu => {
            let (value, slope) = activate(Activation::Elu(1.673_263_242_354_377_2), x);
            (1.050_700_987_355_480_5 * value, 1.050_700_987_355_480_5 * slope)
        }
        Activation::Gelu => times_x(
            (1.0 + libm::erf(x / 2_f64.sqrt())) / 2.0,
            (-x * x / 2.0).exp() / (2.0 * PI).sqrt(),
        ),
        Activation::GeluTanh => {
            let tanh = ((2.0 / PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh();
            times_x(
                (1.0 + tanh) / 2.0,
                (1.0 - tanh * tanh) / 2.0 * (2.0 / PI).sqrt() * (1.0 + 0.134_145 * x * x),
            )
        }
        Activation::Sigmoid => (sigmoid(), sigmoid() * (1.0 - sigmoid())),
        Activation::LogSigmoid => (sigmoid().ln(), 1.0 - sigmoid()),
        Activation::Tanh => (x.tanh(), x.cosh().powi(-2)),
        Activation::Softplus => (softplus(), sigmoid()),
        Activation::Mish => times_x(softplus().tanh(), sigmoid() / softplus().cosh().powi(2)),
        Activation::Silu => times_x(sigmoid(), sigmoid() * (1.0 - sigmoid())),
        other => panic!("no reference for {other:?}"),
    }
}

pub fn derivative_from_output(activation: Activation, y: f64) -> f64 {
    match activation {
        Activation::Elu(a) if y <= 0.0 => y + a,
        Activation::Sigmoid => y - y * y,
        Activation::Tanh => 1.0 - y * y,
        // The output has the sign of the input.
        _ => activate(activation, y).1,
    }
}
