//! Products of matrices, in batches.

use super::fusion::Extras;
use super::packed::has_packed_weights;
use super::product::{multiply, multiply_and_sum};
use super::{Layer, LayerTensors};
use crate::ops::Names::These;
use crate::ops::{Call, Pass, Signature, apply_to_inputs, context_and_plan};
use crate::plan::{Shaped, Whole};
use crate::{Context, Error, Format, Layout, Output, PackedWeights, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["a", "b"]), These(&["c"])),
    Signature::new(Pass::Backward, These(&["a", "b", "dc"]), These(&["da", "db"])),
];

/// c = a·b, as `torch.matmul` has it. Each tensor may be f32, bf16 or f16, in a layout of its own.
///
/// a has the dims `[…, M, K]` and b `[…, K, N]`. Their leading dims broadcast, counted from the end.
/// A vector a is one row and a vector b one column, and c then lacks that axis. To transpose a factor, permute its view.
///
/// ```
/// use onednn::{Matmul, TensorRef};
///
/// let a = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let c = Matmul::new().apply(&a, &a.permute(&[1, 0])?)?;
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

    context_and_plan!();

    /// Computes c. b is a view, or [`PackedWeights`].
    pub fn forward<'b, 'o>(
        &self,
        a: &TensorRef<'_>,
        b: impl Into<TensorRef<'b>>,
        c: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[*a, b.into()], &mut [c.into()])
    }

    /// Returns c as a new plain tensor, in the type of a.
    pub fn apply<'b>(&self, a: &TensorRef<'_>, b: impl Into<TensorRef<'b>>) -> Result<Tensor> {
        let b = b.into();
        let layout = Layout::new(&product_dims(a.dims(), b.dims())?, Format::Plain)?;
        Tensor::produce(layout, a.data_type(), |c| self.forward(a, b, c))
    }

    apply_to_inputs!(a, b);

    /// Packs b for factors like a, and runs the product once, so that no later call is slow.
    pub fn pack(&self, a: &TensorRef<'_>, b: &TensorRef<'_>) -> Result<PackedWeights> {
        PackedWeights::used_by(b, |b| self.apply(a, b))
    }

    /// Computes the gradients of both factors, each summed over the axes along which it broadcasts.
    /// Either may be skipped.
    pub fn backward<'b, 'o>(
        &self,
        a: &TensorRef<'_>,
        b: impl Into<TensorRef<'b>>,
        dc: &TensorRef<'_>,
        da: impl Into<Output<'o>>,
        db: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[*a, b.into(), *dc], &mut [da.into(), db.into()])
    }

    fn call<R>(
        &self,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
        work: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        Layer::Matmul { is_packed: has_packed_weights(inputs) }
            .call(pass, inputs, [None; 2], outputs, work)
    }
}

/// Checks that the factors fit.
fn product_dims(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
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
        return Err(Error::shape(format_args!("b (for an a of dims {a:?})"), &fitting, b));
    }
    dims.extend(rows.iter().copied().chain((b.len() > 1).then_some(columns)));
    Ok(dims)
}

pub(super) fn lower(
    is_packed: bool,
    pass: Pass,
    tensors: &LayerTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let [a, b] = ["a", "b"].map(|name| tensors.first(&[name]).shaped());
    let mut c = tensors.checked(&["c", "dc"], &product_dims(&a.dims, &b.dims)?)?;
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
    if !pass.is_backward() {
        return multiply(
            whole,
            [&as_a(&a), &as_b(&b), &c],
            &Extras { is_packed, ..Extras::default() },
        );
    }
    let (da, db) = (tensors.checked(&["da"], &a.dims)?, tensors.checked(&["db"], &b.dims)?);
    multiply_and_sum(whole, [&c, &as_b(&b).transposed(), &as_a(&da)])?;
    multiply_and_sum(whole, [&as_a(&a).transposed(), &c, &as_b(&db)])
}
