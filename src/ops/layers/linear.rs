//! The fully connected layer.

use super::fusion::{Extras, Fusion, FusionKey, fused_passes};
use super::product::{multiply, multiply_and_sum};
use super::reduce::reduce;
use super::{Layer, LayerTensors};
use crate::ops::{Call, Pass, apply_to_inputs};
use crate::plan::{Shaped, Whole};
use crate::primitive::Reduction;
use crate::{Context, Error, Format, Layout, Output, Result, Tensor, TensorRef};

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
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Linear<'a> {
    fusion: Fusion<'a>,
    context: Option<&'a Context>,
}

impl Default for Linear<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Linear<'a> {
    /// A layer with no bias, on the global context.
    pub const fn new() -> Self {
        Self { fusion: Fusion::NONE, context: None }
    }

    fused_passes!();

    /// Returns y as a new plain tensor, in the type of x.
    pub fn apply<'w>(&self, x: &TensorRef<'_>, w: impl Into<TensorRef<'w>>) -> Result<Tensor> {
        let w = w.into();
        let layout = Layout::new(&output_dims("x", x.dims(), w.dims())?, Format::Plain)?;
        Tensor::produce(layout, x.data_type(), |y| self.forward(x, w, y))
    }

    apply_to_inputs!(x, w);

    fn call<R>(
        &self,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
        work: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let (key, held) = self.fusion.key(pass, inputs);
        Layer::Linear(key).call(pass, inputs, held, outputs, work)
    }
}

/// Checks that x, or its gradient, fits the weights.
fn output_dims(name: &str, x: &[usize], w: &[usize]) -> Result<Vec<usize>> {
    let Some((&inputs, outputs)) = w.split_last().filter(|_| w.len() <= 2) else {
        return Err(Error::invalid("weights", "the dims [out, in]", format_args!("{w:?}")));
    };
    let leading = &x[..x.len().saturating_sub(1)];
    if x.last() != Some(&inputs) {
        let name = format_args!("{name} (for weights of dims {w:?})");
        return Err(Error::shape(name, &[leading, &[inputs]].concat(), x));
    }
    Ok([leading, outputs].concat())
}

pub(super) fn lower(
    key: FusionKey,
    pass: Pass,
    tensors: &LayerTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (x, w) = (tensors.first(&["x", "dx"]), tensors.first(&["w", "dw"]).shaped());
    let dims = output_dims(&x.name, x.dims(), &w.dims)?;
    let is_scalar = |name| tensors.find(name).is_some_and(|bias| bias.dims().is_empty());
    let outputs = [w.with_rank(2).dims[0]];
    let bias_dims = if is_scalar("bias") || is_scalar("db") { &[][..] } else { &outputs };
    let y = tensors.checked(&["y", "dy"], &dims)?;
    let (extras, db) =
        (key.extras(pass, tensors, &dims, bias_dims)?, tensors.gradient("db", bias_dims)?);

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
