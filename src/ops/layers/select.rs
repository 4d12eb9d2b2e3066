//! The choice between two tensors by a mask.

use std::iter::zip;

use super::reduce::reduce;
use super::spread::{WITH_TABLES, by_row_if_possible};
use super::{LayerKey, expect_layer_float};
use crate::kernel::layers::select::Choosing;
use crate::ops::Names::These;
use crate::ops::arithmetic::{broadcast_result, joint_dims, result_type};
use crate::ops::named::{NamedTensor, NamedTensors};
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Shaped, Whole};
use crate::primitive::Reduction;
use crate::tensor::Spec;
use crate::{Context, DataType, Error, Input, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["mask", "a", "b"]), These(&["y"])),
    Signature::new(Pass::Backward, These(&["mask", "dy"]), These(&["da", "db"])),
];

/// Takes each element from a where a mask is true, and from b elsewhere, as PyTorch's `where`.
///
/// The mask is bool or u8. The others may be f32, bf16 or f16, and a or b a bare number. All three broadcast as in
/// [`Arithmetic`](crate::Arithmetic). An element that is not chosen has no effect, even if it is NaN.
///
/// ```
/// use onednn::Select;
///
/// let y = Select::new().apply([true, false, true], [1.0_f32, 2.0, 3.0], -1.0)?;
/// assert_eq!(y.as_slice::<f32>()?, [1.0, -1.0, 3.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Select<'a> {
    context: Option<&'a Context>,
}

impl Select<'_> {
    /// The operator, on the global context.
    pub const fn new() -> Self {
        Self { context: None }
    }

    /// Computes y, which has the dims that the mask, a and b broadcast to.
    pub fn forward<'o>(
        &self,
        mask: impl Input,
        a: impl Input,
        b: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[mask.tensor()?, a.tensor()?, b.tensor()?], &mut [y.into()])
    }

    /// Returns y as a new tensor, in the format of the first of a, b and the mask that has its dims. Its type is that of
    /// the sum of a and b, or f32 for two bare numbers.
    pub fn apply(&self, mask: impl Input, a: impl Input, b: impl Input) -> Result<Tensor> {
        apply(self, &[mask.tensor()?, a.tensor()?, b.tensor()?])
    }

    /// Computes the gradients of a and b, each summed over the axes along which it broadcasts. Either may be skipped.
    pub fn backward<'o>(
        &self,
        mask: impl Input,
        dy: impl Input,
        da: impl Into<Output<'o>>,
        db: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Backward, &[mask.tensor()?, dy.tensor()?], &mut [da.into(), db.into()])
    }
}

impl Definition for Select<'_> {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Layer(LayerKey::Select)
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let (mask, a, b) = (&inputs[0], &inputs[1], &inputs[2]);
        let (dims, data_type) = (output_dims([mask, a, b].map(|it| it.dims()))?, result_type(a, b));
        let data_type = if data_type == DataType::F64 { DataType::F32 } else { data_type };
        broadcast_result(&[*a, *b, *mask], &dims, data_type)
    }

    fn other_results(&self, _: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        inputs[1..].iter().map(|input| input.spec().compact()).collect()
    }
}

impl_operator!(Select);

fn output_dims([mask, a, b]: [&[usize]; 3]) -> Result<Vec<usize>> {
    Ok(joint_dims(&joint_dims(a, b, "b")?, mask, "mask")?.to_vec())
}

pub(super) fn lower(
    pass: Pass,
    NamedTensors { inputs, outputs, .. }: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (mask, floats) = (&inputs[0], &inputs[1..]);
    mask.expect_mask()?;
    // Two bare numbers come as f64, since no tensor of floats beside them has had them rounded.
    let are_numbers = pass == Pass::Forward && floats.iter().all(is_f64_scalar);
    let checked = if are_numbers { &[] } else { floats };
    checked.iter().chain(outputs).try_for_each(|tensor| expect_layer_float(tensor))?;

    if pass == Pass::Forward {
        let (a, b) = (&floats[0], &floats[1]);
        let y = outputs[0].checked(&output_dims([mask, a, b].map(|it| it.dims()))?)?;
        whole.needs_kernels("a choice by a mask")?;
        let mut narrowed = |input: Shaped| match are_numbers {
            true => whole.dense(&input),
            false => Ok(input),
        };
        let (a, b) = (narrowed(a.shaped())?, narrowed(b.shaped())?);
        return choose(whole, &y, [&mask.shaped(), &a, &b]);
    }

    let (dy, zero) = (&floats[0].shaped(), &Shaped::zeros(&[]));
    for tensor in outputs.iter().filter(|output| !output.is_skipped).chain([mask]) {
        if joint_dims(&dy.dims, tensor.dims(), &tensor.name)? != dy.dims {
            let name = format_args!("{} (it must broadcast to dy)", tensor.name);
            return Err(Error::shape(name, &dy.dims, tensor.dims()));
        }
    }
    whole.needs_kernels("a choice by a mask")?;
    let mut wanted =
        zip(outputs, [[dy, zero], [zero, dy]]).filter(|(output, _)| !output.is_skipped);
    wanted.try_for_each(|(gradient, [a, b])| {
        let (gradient, inputs) = (gradient.shaped().with_rank(dy.rank()), [&mask.shaped(), a, b]);
        if gradient.dims == dy.dims {
            return choose(whole, &gradient, inputs);
        }
        whole.scoped(|whole| {
            let terms = whole.scratch_like(dy, &dy.dims)?;
            choose(whole, &terms, inputs)?;
            reduce(whole, Reduction::Sum, &terms, &gradient)
        })
    })
}

fn is_f64_scalar(input: &NamedTensor<'_>) -> bool {
    input.dims().is_empty() && input.data_type() == DataType::F64
}

/// The inputs are the mask, a and b.
fn choose(whole: &mut Whole<'_, '_>, y: &Shaped, inputs: [&Shaped; 3]) -> Result<()> {
    if !y.is_wanted() {
        return Ok(());
    }
    let [mask, a, b] = &inputs.map(|input| input.with_rank(y.rank()));
    whole.in_parallel(y.len(), |whole| {
        whole.tiles([y, mask, a, b], WITH_TABLES, |tile, [y, mut inputs @ ..]| {
            inputs.chunks_mut(1).for_each(by_row_if_possible);
            tile.run(Choosing, &[&y], &inputs.each_ref())
        })
    })
}
