//! The operators as their definitions state them, in f64, on row-major arrays.

use std::f64::consts::PI;
use std::iter::zip;

use onednn::Activation;

use super::indices;

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dims: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn from_fn(dims: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        Self { dims: dims.to_vec(), values: indices(dims).map(|index| value(&index)).collect() }
    }

    /// Dims of length 1 broadcast.
    fn position(&self, index: &[usize]) -> usize {
        zip(index, &self.dims).fold(0, |flat, (i, dim)| flat * dim + i % dim)
    }

    pub fn at(&self, index: &[usize]) -> f64 {
        self.values[self.position(index)]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        self.zip(self, |value, _| function(value))
    }

    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            dims: self.dims.clone(),
            values: zip(&self.values, &other.values).map(|(&a, &b)| function(a, b)).collect(),
        }
    }

    pub fn reshaped(&self, dims: &[usize]) -> Self {
        Self { dims: dims.to_vec(), values: self.values.clone() }
    }

    /// Sums along the dims that are 1 in `dims`.
    pub fn sum_to(&self, dims: &[usize]) -> Self {
        let mut sums = Self::from_fn(dims, |_| 0.0);
        for (index, value) in zip(indices(&self.dims), &self.values) {
            let position = sums.position(&index);
            sums.values[position] += value;
        }
        sums
    }

    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        Self::from_fn(&with_dim(&self.dims, axis, len), |index| {
            self.at(&with_dim(index, axis, index[axis] + start))
        })
    }

    /// The flat positions of each lane's kept elements.
    fn lanes<'a>(&self, axis: usize, keep: &'a Self) -> impl Iterator<Item = Vec<usize>> + 'a {
        let len = self.dims.get(axis).copied().unwrap_or(1);
        let inner: usize = self.dims.iter().skip(axis + 1).product();
        (0..self.values.len().checked_div(len).unwrap_or(0)).map(move |lane| {
            let positions = (0..len).map(|i| (lane / inner * len + i) * inner + lane % inner);
            positions.filter(|&position| keep.values[position] != 0.0).collect()
        })
    }
}

pub fn with_dim(dims: &[usize], axis: usize, len: usize) -> Vec<usize> {
    let mut dims = dims.to_vec();
    dims[axis] = len;
    dims
}

pub fn concat(parts: &[Array], axis: usize) -> Array {
    let origins: Vec<_> =
        parts.iter().flat_map(|part| (0..part.dims[axis]).map(move |i| (part, i))).collect();
    Array::from_fn(&with_dim(&parts[0].dims, axis, origins.len()), |index| {
        let (part, i) = origins[index[axis]];
        part.at(&with_dim(index, axis, i))
    })
}

pub fn softmax(x: &Array, keep: &Array, axis: usize, is_log: bool, temperature: f64) -> Array {
    let mut y = x.map(|_| if is_log { f64::NEG_INFINITY } else { 0.0 });
    for lane in x.lanes(axis, keep) {
        let max = lane.iter().map(|&i| x.values[i]).fold(f64::MIN, f64::max);
        let logit = |i: usize| (x.values[i] - max) / temperature;
        let sum: f64 = lane.iter().map(|&i| logit(i).exp()).sum();
        lane.iter().for_each(|&i| {
            y.values[i] = if is_log { logit(i) - sum.ln() } else { logit(i).exp() / sum }
        });
    }
    y
}

pub fn softmax_backward(
    y: &Array,
    dy: &Array,
    keep: &Array,
    axis: usize,
    is_log: bool,
    temperature: f64,
) -> Array {
    let mut dx = y.map(|_| 0.0);
    for lane in y.lanes(axis, keep) {
        let (y, dy) = (&y.values, &dy.values);
        let sum: f64 = lane.iter().map(|&i| if is_log { dy[i] } else { dy[i] * y[i] }).sum();
        for i in lane {
            dx.values[i] =
                if is_log { dy[i] - y[i].exp() * sum } else { y[i] * (dy[i] - sum) } / temperature;
        }
    }
    dx
}

/// The value and the derivative at x.
pub fn activate(activation: Activation, x: f64) -> (f64, f64) {
    let sigmoid = 1.0 / (1.0 + (-x).exp());
    let softplus = x.exp().ln_1p();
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
        Activation::Sigmoid => (sigmoid, sigmoid * (1.0 - sigmoid)),
        Activation::LogSigmoid => (sigmoid.ln(), 1.0 - sigmoid),
        Activation::Tanh => (x.tanh(), x.cosh().powi(-2)),
        Activation::Softplus => (softplus, sigmoid),
        Activation::Mish => times_x(softplus.tanh(), sigmoid / softplus.cosh().powi(2)),
        Activation::Silu => times_x(sigmoid, sigmoid * (1.0 - sigmoid)),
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
