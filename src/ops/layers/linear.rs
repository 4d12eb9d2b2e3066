//! The fully connected layer.

use super::fusion::{Extras, Factors, Fusion, FusionKey, gradients};
use super::int8::{ProductKind, QuantizedProduct, Scale};
use super::packed::quantization_of_weights;
use super::product::{multiply, multiply_and_sum};
use super::reduce::reduce;
use super::{LayerKey, Quantization, checked_gradient, quantized_linear};
use crate::ops::layers::methods::impl_weighted_layer;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, impl_operator};
use crate::plan::{Shaped, Whole};
use crate::primitive::Reduction;
use crate::tensor::{Held, Spec};
use crate::{Context, Error, Output, Result, TensorRef};

/// y = x·wᵀ, where w has the dims `[out, in]`, and x has `in` last, after any others.
///
/// As in PyTorch, w may be one row of dims `[in]`, whose axis y then lacks, and the bias a scalar.
/// Each tensor may be f32, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{Activation, Linear, TensorRef};
///
/// let x = TensorRef::new(&[1.0_f32, 2.0], &[1, 2])?;
/// let w = TensorRef::new(&[1.0_f32, 1.0, -1.0, -1.0], &[2, 2])?;
/// let bias = TensorRef::new(&[0.5_f32, 0.5], &[2])?;
/// let y = Linear::new().bias(&bias).activation(Activation::Relu).apply(&x, &w)?;
/// assert_eq!(y.as_slice::<f32>()?, [3.5, 0.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Linear<'a> {
    fusion: Fusion<'a>,
    context: Option<&'a Context>,
}

impl<'a> Linear<'a> {
    /// A layer with no bias, on the global context.
    pub const fn new() -> Self {
        Self { fusion: Fusion::NONE, context: None }
    }

    /// Takes x and the weights as u8 or i8 with these scales. The weights may have one for each channel of y.
    pub fn quantized(self, x: Scale<'a>, w: Scale<'a>) -> QuantizedProduct<'a> {
        QuantizedProduct::new(ProductKind::Linear, self.fusion, [x, w], self.context)
    }
}

impl_weighted_layer!(
    /// Returns y as a new plain tensor, in the type of x.
    Linear
);

impl Definition for Linear<'_> {
    #[inline]
    fn key(&self, inputs: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Linear(
            self.fusion.key(inputs),
            quantization_of_weights(inputs),
        ))
    }

    #[inline]
    fn held(&self, pass: Pass) -> impl AsRef<[&Held<'_>]> {
        self.fusion.held(pass)
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let (x, w) = (&inputs[0], &inputs[1]);
        Spec::plain(&output_dims("x", x.dims(), w.dims())?, x.data_type())
    }

    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        let outputs = if let [outputs, _] = *inputs[1].dims() { outputs } else { 1 };
        let bias = self.fusion.bias.view()?.map(TensorRef::dims);
        gradients(signature.pass, inputs, bias.unwrap_or(&[outputs]))
    }
}

impl_operator!(Linear);

/// Checks that x, or its gradient, fits the weights, and returns the dims of y.
pub(super) fn output_dims(name: &str, x: &[usize], w: &[usize]) -> Result<Vec<usize>> {
    let Some((&inputs, outputs)) = w.split_last().filter(|_| w.len() <= 2) else {
        return Err(Error::invalid("weights", "the dims [out, in]", format_args!("{w:?}")));
    };
    let leading = &x[..x.len().saturating_sub(1)];
    if x.last() != Some(&inputs) {
        let is_transposed = !outputs.is_empty() && x.last() == outputs.first();
        let advice = if is_transposed {
            ", which look transposed: a linear layer takes [out, in]"
        } else {
            ""
        };
        let name = format_args!("{name} (for weights of dims {w:?}{advice})");
        return Err(Error::shape(name, &[leading, &[inputs]].concat(), x));
    }
    Ok([leading, outputs].concat())
}

pub(super) fn lower(
    key: FusionKey,
    quantization: Option<Quantization>,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let factors = Factors::of(pass, tensors);
    let (x, w) = (factors.x, factors.w.shaped());
    let dims = output_dims(&x.name, x.dims(), &w.dims)?;
    let has_scalar_bias =
        factors.bias.or(factors.d_bias).is_some_and(|bias| bias.dims().is_empty());
    let outputs = [w.with_rank(2).dims[0]];
    let bias_dims = if has_scalar_bias { &[][..] } else { &outputs };
    let y = factors.y.checked(&dims)?;
    let extras = key.extras(pass, &factors, &dims, bias_dims)?;
    let db = checked_gradient(factors.d_bias, bias_dims)?;
    if let Some(quantization) = quantization.filter(|_| pass == Pass::Forward) {
        let rows = dims[..dims.len() - 1].iter().product();
        return quantized_linear::lower(quantization, rows, [w.dims[0], w.dims[1]], &extras, whole);
    }

    let widened = |shaped: &Shaped| shaped.with_rank(x.dims().len().max(2));
    let as_y =
        |y: &Shaped| widened(&if w.rank() == 1 { y.with_new_axis(y.rank()) } else { y.clone() });
    let (y, extras) = (as_y(&y), Extras { residual: extras.residual.as_ref().map(as_y), ..extras });
    let [x, w, db] = [&x.shaped(), &w, &db].map(widened);
    match pass {
        Pass::Forward => extras.around(whole, &y, |whole, y, extras| {
            multiply(whole, [&x, &w.transposed(), &y], &extras)
        }),
        Pass::BackwardData => multiply(whole, [&y, &w, &x], &extras),
        _ => {
            multiply_and_sum(whole, [&y.transposed(), &x, &w])?;
            reduce(whole, Reduction::Sum, &y, &db)
        }
    }
}
