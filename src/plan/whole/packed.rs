//! Which layouts packed weights take, and how a program reads them.

use std::sync::Arc;

use super::attempt::{Attempt, Precision};
use super::job::{Form, Job, JobTensor};
use super::route::Conversion;
use super::shaped::Shaped;
use super::steps::Whole;
use crate::plan::packing::{Packing, Relayout};
use crate::plan::place::{Base, Place};
use crate::primitive::{FormatTag, MemoryDesc, MemoryLayout, Role};
use crate::runtime::cpu::has_amx;
use crate::{DataType, Error, Result};

/// Weights stay plain if padding would make them grow by more than this factor.
const MAX_GROWTH: f64 = 1.15;

pub(crate) fn is_modest(padded_len: usize, len: usize) -> bool {
    padded_len as f64 <= MAX_GROWTH * len as f64
}

/// The format of the widest of oneDNN's panels that pads a matrix little. Those of bf16 interleave pairs of
/// rows, and those of i8 four rows, which the CPU multiplies at once.
pub(super) fn panel_tag(
    dims: &[usize],
    data_type: DataType,
    precision: Precision,
) -> Result<FormatTag> {
    let &[rows, columns] = dims else { unreachable!("only a matrix has panels") };
    let has_pairs = precision == Precision::Uniform(DataType::Bf16);
    let (height, interleaved) = match data_type {
        DataType::I8 => (64, "4a"),
        _ if has_pairs => (32, "2a"),
        _ => (16, ""),
    };
    let padded_len = |width| rows.next_multiple_of(height) * columns.next_multiple_of(width);
    // oneDNN's best blocking for AMX takes only panels of 32, and is up to twice as fast.
    let widths = if has_pairs && has_amx() { [32, 64, 48, 16] } else { [64, 48, 32, 16] };
    match widths.into_iter().find(|&width| is_modest(padded_len(width), rows * columns)) {
        Some(width) => format!("BA16a{width}b{interleaved}").parse(),
        None => Err(Error::unsupported("a matrix that is mostly padding", "leave it plain")),
    }
}

impl Shaped {
    /// Whether it is the whole of an input, and little smaller than `desc`.
    fn can_be_kept_as(&self, desc: &MemoryDesc) -> bool {
        let Place { base, offset, limit, data_type, .. } = self.place;
        let is_whole =
            matches!((base, offset), (Base::Input(_), 0)) && self.len() * data_type.size() == limit;
        let layout = desc.layout().filter(|it| !desc.is_opaque() && !it.has_gaps());
        is_whole && layout.is_some_and(|layout| is_modest(layout.len, self.len()))
    }

    /// The layout of a matrix of packed weights in panels of this many columns, if they can keep that.
    pub(crate) fn packed_in_panels(&self, width: usize) -> Option<MemoryDesc> {
        let tag = format!("BA16a{width}b").parse().ok().filter(|_| self.rank() == 2)?;
        let desc = MemoryDesc::new(&self.dims, self.data_type(), tag).ok()?;
        self.can_be_kept_as(&desc).then_some(desc)
    }
}

impl JobTensor {
    /// Whether `plain` is the whole of some packed weights, which can keep the layout of `chosen`.
    pub(super) fn is_packed_as(&self, plain: &Shaped, chosen: &MemoryDesc) -> bool {
        matches!(self.form, Form::Packed | Form::Panels) && plain.can_be_kept_as(chosen)
    }
}

impl Whole<'_, '_> {
    /// The layout in which tuned code takes the weights of the job `packed`. `None` if they cannot be kept in
    /// it, or if that code needs wider types than the job `plain`, which leaves them unpacked.
    pub(crate) fn packed_desc(&mut self, packed: &Job<'_>, plain: &Job<'_>) -> Option<MemoryDesc> {
        let attempt = self.first_attempt(packed).filter(Attempt::is_tuned)?;
        let gains =
            attempt.routes.iter().any(|route| matches!(route.conversion, Conversion::Packed))
                && (attempt.precision == packed.precisions()[0]
                    || self.first_attempt(plain)?.precision == attempt.precision);
        attempt.primitive.desc().desc(Role::Weights).filter(|_| gains).cloned()
    }

    /// Makes the program read some weights in the layout of `desc`, and views those bytes as a tensor of any
    /// type and dims. `is_packed_as` must hold for the weights.
    pub(crate) fn packed_as(
        &mut self,
        weights: &Shaped,
        desc: &MemoryDesc,
        data_type: DataType,
        dims: &[usize],
    ) -> Result<Shaped> {
        self.packed_in(weights, desc.layout().expect("it has been chosen"), data_type, dims)
    }

    /// Does the same for a layout without gaps that oneDNN need not know.
    pub(crate) fn packed_in(
        &mut self,
        weights: &Shaped,
        layout: &MemoryLayout,
        data_type: DataType,
        dims: &[usize],
    ) -> Result<Shaped> {
        let Base::Input(input) = weights.place.base else {
            unreachable!("packed weights are an input")
        };
        let relayout = Relayout::new(&weights.desc()?, layout);
        let sizes = [relayout.plain_size(), relayout.packed_size()];
        let packings = &mut self.builder.draft.packings;
        let known = packings.iter().position(|it| it.input == input && *it.relayout == relayout);
        let index = known.unwrap_or(packings.len());
        if known.is_none() {
            packings.push(Packing { input, relayout: Arc::new(relayout), is_stored: false });
        }
        let place =
            Place::dense(Base::Input(self.builder.inputs.len() + index), 0, data_type, dims);
        assert_eq!(sizes, [weights.place.limit, place.limit], "a packing leaves its tensors");
        Ok(Shaped::new(place, dims))
    }

    /// The place from which a primitive that takes `desc` reads packed weights.
    pub(super) fn packed(&mut self, weights: &Shaped, desc: &MemoryDesc) -> Result<Place> {
        let len = desc.padded_dims().iter().product();
        let packed = self.packed_as(weights, desc, weights.data_type(), &[len])?;
        match desc.data_type() == weights.data_type() {
            true => Ok(packed.place),
            // Packed weights keep their own type, so each run must widen them.
            false => Ok(self.copied(&packed, desc.data_type())?.place),
        }
    }
}
