//! The element-wise sum of any number of tensors.

use std::mem;

use super::Names::{Numbered, These};
use super::arguments::{one, with_outputs, with_views};
use super::named::{NamedTensors, float_nest};
use super::reorder::copy_to_each;
use super::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::kernel::MAX_TERMS;
use crate::plan::{Builder, Nest, Objection, Outputs, Place, Rules, Runner, Stage, TILE};
use crate::primitive::{MemoryDesc, Operation};
use crate::{Context, DataType, Input, InputMut, Output, Result, Tensor, TensorRef};

/// oneDNN's tuned sum takes no more terms than this.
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
/// let sum = Sum::new().apply(&[a, a.transpose(0, 1)?])?;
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

    /// Adds one or more terms.
    pub fn forward<'o>(&self, terms: &[impl Input], sum: impl Into<Output<'o>>) -> Result<()> {
        with_views(terms, |terms| self.run(Pass::Forward, terms, &mut [sum.into()]))
    }

    /// Replaces the first term by its sum with the others.
    pub fn forward_in_place(
        &self,
        first: &mut (impl InputMut + ?Sized),
        others: &[impl Input],
    ) -> Result<()> {
        with_views(others, |others| self.run(Pass::ForwardInPlace, others, &mut [first.into()]))
    }

    /// Returns the sum as a new tensor, in the type and format of the first term.
    pub fn apply(&self, terms: &[impl Input]) -> Result<Tensor> {
        with_views(terms, |terms| apply(self, terms))
    }

    /// Copies the gradient of the sum to that of each term, each with its own request.
    pub fn backward<'o>(
        &self,
        d_sum: impl Input,
        d_terms: impl IntoIterator<Item = impl Into<Output<'o>>>,
    ) -> Result<()> {
        with_outputs(d_terms, |d_terms| self.run(Pass::Backward, &one(&d_sum)?, d_terms))
    }
}

impl Definition for Sum<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Sum
    }
}

impl_operator!(Sum);

pub(super) fn lower(
    pass: Pass,
    tensors: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    if pass.is_backward() {
        tensors.iter().try_for_each(|tensor| tensor.expect_float())?;
        return copy_to_each(tensors, builder);
    }
    let NamedTensors { inputs, outputs, .. } = tensors;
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
            let flat = MemoryDesc::dense_f32(&[piece.volume()])?;
            let operation =
                Operation::sum(&vec![flat.clone(); inputs.len()], &vec![1.0; inputs.len()], &flat);
            builder.primitive(piece, operation)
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
    let staging = |index, place: &Place, _: &[usize]| {
        let holds_partial_sums = place.data_type == precision && (is_in_place || !place.accumulate);
        (index == 0 && has_partial_sums && !holds_partial_sums).then_some(precision)
    };
    stage.staged(tile, Outputs::First, staging, |stage, mut tile| {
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
