//! The element-wise sum of any number of tensors.

use std::{mem, slice};

use super::Names::{Numbered, These};
use super::call::with_outputs;
use super::named::{NamedTensor, Sides, float_nest};
use super::reorder::copy_to_each;
use super::{Call, Operator, Pass, Signature, apply_to_list, context_and_plan};
use crate::kernel::MAX_TERMS;
use crate::plan::{Builder, Nest, Objection, Outputs, Place, Rules, Runner, Stage, TILE};
use crate::primitive::{MemoryDesc, Operation};
use crate::{Context, DataType, Error, Output, Result, Tensor, TensorMut, TensorRef};

/// oneDNN's tuned sum takes no more.
const MAX_ONEDNN_TERMS: usize = 16;

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, Numbered("term"), These(&["the sum"])).replacing(0),
    Signature::new(Pass::Backward, These(&["the sum"]), Numbered("term")),
];

/// Adds tensors of equal dims. Each may be f32, f64, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{Sum, TensorRef};
///
/// let a = TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let sum = Sum::new().apply(&[a, a.permute(&[1, 0])?])?;
/// assert_eq!(sum.as_slice::<f32>()?, [2.0, 5.0, 5.0, 8.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Sum<'a> {
    context: Option<&'a Context>,
}

impl<'a> Sum<'a> {
    /// A sum on the global context.
    pub const fn new() -> Self {
        Self { context: None }
    }

    context_and_plan!(Operator::Sum);

    /// Adds one or more terms.
    pub fn forward<'o>(&self, terms: &[TensorRef<'_>], sum: impl Into<Output<'o>>) -> Result<()> {
        self.run(Pass::Forward, terms, &mut [sum.into()])
    }

    /// Replaces the first term by its sum with the others.
    pub fn forward_in_place(
        &self,
        first: &mut TensorMut<'_>,
        others: &[TensorRef<'_>],
    ) -> Result<()> {
        self.run(Pass::ForwardInPlace, others, &mut [first.overwrite()])
    }

    /// Returns the sum as a new tensor, in the type and format of the first term.
    pub fn apply(&self, terms: &[TensorRef<'_>]) -> Result<Tensor> {
        let first =
            terms.first().ok_or_else(|| Error::invalid("inputs", "at least one term", "none"))?;
        Tensor::produce_like(first, first.dims(), |sum| self.forward(terms, sum))
    }

    apply_to_list!(terms);

    /// Copies the gradient of the sum to that of each term, each with its own request.
    pub fn backward<'o>(
        &self,
        d_sum: &TensorRef<'_>,
        d_terms: impl IntoIterator<Item = impl Into<Output<'o>>>,
    ) -> Result<()> {
        with_outputs(d_terms, |d_terms| self.run(Pass::Backward, slice::from_ref(d_sum), d_terms))
    }
}

pub(super) fn lower(pass: Pass, tensors: Sides<'_>, builder: &mut Builder<'_>) -> Result<()> {
    if pass.is_backward() {
        tensors.iter().flatten().try_for_each(NamedTensor::expect_float)?;
        return copy_to_each(tensors, builder);
    }
    let [inputs, outputs] = tensors;
    let mut nest = float_nest(&outputs[0], &inputs)?;
    if outputs[0].is_skipped || nest.volume() == 0 {
        return Ok(());
    }

    let suits_onednn = inputs.len() <= MAX_ONEDNN_TERMS && nest.boxes_suit_onednn();
    let objection = Objection::to_overhead(nest.volume(), suits_onednn)
        .or(Some(Objection::Slower("our sum is faster")));
    let rules = Rules { is_made_of_copies: true, ..Rules::of_light(&nest.places, objection) };
    let runner = builder.choose(&nest, &rules)?;
    if runner == Runner::OneDnn && suits_onednn {
        return builder.element_boxes(nest).into_iter().try_for_each(|piece| {
            let flat = MemoryDesc::row_major(&[piece.volume()], DataType::F32)?;
            let operation =
                Operation::sum(&vec![flat.clone(); inputs.len()], &vec![1.0; inputs.len()], &flat);
            let order: Vec<_> = (1..=inputs.len()).chain([0]).collect();
            builder.whole(piece.select(&order), |stage, nest| stage.primitive(&nest, operation))
        });
    }
    let is_in_place = pass.is_in_place();
    if is_in_place {
        nest.places.remove(1);
        if nest.places.len() == 1 {
            return Ok(());
        }
        nest.places[0].accumulate = true;
    }
    let precision = if runner == Runner::Exact { DataType::F64 } else { DataType::F32 };
    nest.boxes().into_iter().try_for_each(|piece| {
        builder.tiled(piece, TILE, |stage, tile| add_terms(stage, tile, precision, is_in_place))
    })
}

/// Adds term by term in `precision`, so that the output is rounded, or accumulated into, once.
fn add_terms(
    stage: &mut Stage<'_>,
    tile: Nest,
    precision: DataType,
    is_in_place: bool,
) -> Result<()> {
    let has_partial_sums = tile.places.len() > 2;
    let stand_in = |index, place: &Place, _: &[usize]| {
        let holds_partial_sums = place.data_type == precision && (is_in_place || !place.accumulate);
        (index == 0 && has_partial_sums && !holds_partial_sums).then_some(precision)
    };
    stage.staged(tile, Outputs::First, stand_in, |stage, mut tile| {
        let (mut total, terms) = (tile.places.remove(0), mem::take(&mut tile.places));
        total.streams &= !has_partial_sums;
        add_in_groups(stage, &tile, total, &terms, precision)
    })
}

/// Many terms are summed in groups, and those in groups again, so that the total does not drift.
fn add_in_groups(
    stage: &mut Stage<'_>,
    tile: &Nest,
    mut total: Place,
    terms: &[Place],
    precision: DataType,
) -> Result<()> {
    let group_len = MAX_TERMS.pow((terms.len() - 1).max(1).ilog(MAX_TERMS));
    for group in terms.chunks(group_len) {
        stage.reusing_scratch(|stage| match group {
            [term] => stage.copy(tile.over([total.clone(), term.clone()])),
            _ => {
                let subtotal = stage.local(precision, &tile.dims);
                add_in_groups(stage, tile, subtotal.clone(), group, precision)?;
                stage.copy(tile.over([total.clone(), subtotal]))
            }
        })?;
        total.accumulate = true;
    }
    Ok(())
}
