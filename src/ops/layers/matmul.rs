//! Products of matrices, in batches.

use super::LayerKey;
use super::fusion::{Extras, Fusion};
use super::int8::{ProductKind, QuantizedProduct, Scale};
use super::packed::has_packed_weights;
use super::product::{multiply, multiply_and_sum};
use crate::ops::Names::These;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Shaped, Whole};
use crate::tensor::Spec;
use crate::{Context, Error, Input, Output, PackedWeights, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["a", "b"]), These(&["c"])),
    Signature::new(Pass::Backward, These(&["a", "b", "dc"]), These(&["da", "db"])),
];

/// c = a·b, as `torch.matmul` has it. Each tensor may be f32, bf16 or f16, in a layout of its own.
///
/// a has the dims `[…, M, K]` and b `[…, K, N]`. Their leading dims broadcast, counted from the end.
/// A vector a is one row and a vector b one column, and c then lacks that axis. A transposed view of a factor needs no copy.
///
/// ```
/// use onednn::{Matmul, TensorRef};
///
/// let a = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let c = Matmul::new().apply(&a, a.transpose(0, 1)?)?;
/// assert_eq!(c.as_slice::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Matmul<'a> {
    context: Option<&'a Context>,
}

impl<'a> Matmul<'a> {
    /// A product on the global context.
    pub const fn new() -> Self {
        Self { context: None }
    }

    /// Takes a and b as u8 or i8 with these scales. b may have one for each column.
    pub fn quantized(self, a: Scale<'a>, b: Scale<'a>) -> QuantizedProduct<'a> {
        QuantizedProduct::new(ProductKind::Matmul, Fusion::NONE, [a, b], self.context)
    }

    /// Computes c. b is a tensor, or [`PackedWeights`].
    pub fn forward<'o>(
        &self,
        a: impl Input,
        b: impl Input,
        c: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[a.tensor()?, b.tensor()?], &mut [c.into()])
    }

    /// Returns c as a new plain tensor, in the type of a.
    pub fn apply(&self, a: impl Input, b: impl Input) -> Result<Tensor> {
        apply(self, &[a.tensor()?, b.tensor()?])
    }

    /// Packs b for factors like a, and runs the product once, so that no later call is slow.
    pub fn pack(&self, a: impl Input, b: impl Input) -> Result<PackedWeights> {
        PackedWeights::used_by(b, |b| self.apply(a, b))
    }

    /// Computes the gradients of both factors, each summed over the axes along which it broadcasts.
    /// Either may be skipped.
    pub fn backward<'o>(
        &self,
        a: impl Input,
        b: impl Input,
        dc: impl Input,
        da: impl Into<Output<'o>>,
        db: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(
            Pass::Backward,
            &[a.tensor()?, b.tensor()?, dc.tensor()?],
            &mut [da.into(), db.into()],
        )
    }
}

impl Definition for Matmul<'_> {
    #[inline]
    fn key(&self, inputs: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Matmul { is_packed: has_packed_weights(inputs) })
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let (a, b) = (&inputs[0], &inputs[1]);
        Spec::plain(&product_dims(a.dims(), b.dims())?, a.data_type())
    }
}

impl_operator!(Matmul);

/// Checks that the factors fit, and returns the dims of their product.
pub(super) fn product_dims(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (Some((&terms, a_leading)), Some((&columns, b_leading))) = (a.split_last(), b.split_last())
    else {
        return Err(Error::invalid(
            "factors",
            "rank 1 or more",
            format_args!("the dims {a:?} and {b:?}"),
        ));
    };
    let (a_batch, rows) = a_leading.split_at(a_leading.len().saturating_sub(1));
    let b_batch = &b_leading[..b_leading.len().saturating_sub(1)];
    let mut fitting = b.to_vec();
    fitting[b_batch.len()] = terms;
    let mut dims = if a_batch.len() > b_batch.len() { a_batch } else { b_batch }.to_vec();
    let pairs = a_batch.iter().rev().zip(fitting[..b_batch.len()].iter_mut().rev());
    for (joint, (&ours, theirs)) in dims.iter_mut().rev().zip(pairs) {
        *joint = if ours == 1 { *theirs } else { ours };
        *theirs = if *theirs == 1 { 1 } else { *joint };
    }
    if fitting != b {
        let is_transposed = b[b_batch.len()] != terms && columns == terms;
        let advice =
            if is_transposed { "; b looks transposed, so try `b.transpose(-1, -2)`" } else { "" };
        return Err(Error::shape(format_args!("b (for an a of dims {a:?}{advice})"), &fitting, b));
    }
    dims.extend(rows.iter().copied().chain((b.len() > 1).then_some(columns)));
    Ok(dims)
}

pub(super) fn lower(
    is_packed: bool,
    NamedTensors { inputs, outputs, .. }: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (a, b) = (inputs[0].shaped(), inputs[1].shaped());
    // The backward pass has dc in the place of c.
    let mut c = inputs.get(2).unwrap_or(&outputs[0]).checked(&product_dims(&a.dims, &b.dims)?)?;
    if b.rank() == 1 {
        c = c.with_new_axis(c.rank());
    }
    if a.rank() == 1 {
        c = c.with_new_axis(c.rank() - 1);
    }
    let as_a = |shaped: &Shaped| shaped.with_rank(c.rank());
    let as_b = |shaped: &Shaped| {
        if shaped.rank() == 1 { as_a(&shaped.with_new_axis(1)) } else { as_a(shaped) }
    };
    let [da, db] = &outputs[..] else {
        let extras = Extras { is_packed, ..Extras::default() };
        return multiply(whole, [&as_a(&a), &as_b(&b), &c], &extras);
    };
    let (da, db) = (da.checked(&a.dims)?, db.checked(&b.dims)?);
    multiply_and_sum(whole, [&c, &as_b(&b).transposed(), &as_a(&da)])?;
    multiply_and_sum(whole, [&as_a(&a).transposed(), &c, &as_b(&db)])
}
