//! Operators of the [`onednn`] crate on the CPU tensors of candle 0.11, with gradients.
//!
//! Each function takes the arguments of candle's own, reads its inputs where they lie, whatever their
//! strides, and returns a contiguous tensor.
//!
//! ```
//! use candle_core::{D, Device, Var};
//!
//! let x = Var::new(&[[0.0_f32, 0.0]], &Device::Cpu)?;
//! let y = onednn_candle::softmax(&x, D::Minus1)?;
//! assert_eq!(y.to_vec2::<f32>()?, [[0.5, 0.5]]);
//!
//! let gradients = y.narrow(1, 0, 1)?.backward()?;
//! assert_eq!(gradients.get(&x).unwrap().to_vec2::<f32>()?, [[0.25, -0.25]]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! The tensors of a call have one type: f32, bf16 or f16, and for the softmaxes and gelu also f64.
//! A gradient is a constant to candle's autograd, so there are no second derivatives.

mod custom_op;
mod operation;
mod storage;

use candle_core::shape::Dim;
use candle_core::{Result, Tensor, bail};
use onednn::{Activation, Convolution, LayerNorm, Softmax};

use operation::Operation;

/// As `candle_nn::ops::softmax`.
pub fn softmax(x: &Tensor, dim: impl Dim) -> Result<Tensor> {
    let axis = dim.to_index(x.shape(), "softmax")?;
    x.apply_op1(Operation::softmax(Softmax::new(axis as isize)))
}

/// As `candle_nn::ops::log_softmax`.
pub fn log_softmax(x: &Tensor, dim: impl Dim) -> Result<Tensor> {
    let axis = dim.to_index(x.shape(), "log-softmax")?;
    x.apply_op1(Operation::softmax(Softmax::log(axis as isize)))
}

/// As [`Tensor::gelu`], which is the approximation by tanh.
pub fn gelu(x: &Tensor) -> Result<Tensor> {
    x.apply_op1(Operation::gelu(Activation::GeluTanh))
}

/// As [`Tensor::gelu_erf`], which is exact.
pub fn gelu_erf(x: &Tensor) -> Result<Tensor> {
    x.apply_op1(Operation::gelu(Activation::Gelu))
}

/// As `candle_nn::ops::layer_norm`, over the last dim, but with gradients.
pub fn layer_norm(x: &Tensor, scale: &Tensor, shift: &Tensor, epsilon: f32) -> Result<Tensor> {
    x.apply_op3(scale, shift, Operation::layer_norm(LayerNorm::new(epsilon.into())))
}

/// As [`Tensor::matmul`] and [`Tensor::broadcast_matmul`]: the dims before the last two broadcast.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if a.rank() < 2 || b.rank() < 2 {
        bail!("expected two factors of rank 2 or more, got {:?} and {:?}", a.dims(), b.dims());
    }
    a.apply_op2(b, Operation::matmul())
}

/// As [`Tensor::conv2d`].
pub fn conv2d(
    x: &Tensor,
    kernel: &Tensor,
    padding: usize,
    stride: usize,
    dilation: usize,
    groups: usize,
) -> Result<Tensor> {
    if (x.rank(), kernel.rank()) != (4, 4) {
        bail!("expected x and a kernel of rank 4, got {:?} and {:?}", x.dims(), kernel.dims());
    }
    let window = Convolution::new().padding(&[padding]).stride(&[stride]).dilation(&[dilation]);
    x.apply_op2(kernel, Operation::conv2d(window.groups(groups)))
}
