//! Copies between any two layouts and element types, overwriting or accumulating. They are also the one
//! mechanism behind types, layouts and write requests: what a step cannot take passes through scratch.
//!
//! The places of a copy's nest are the destination and the source.

use super::nest::{MAX_SPAN, Nest};
use super::stage::Stage;
use crate::kernel::copy::StridedCopy;
use crate::plan::place::Place;
use crate::plan::rules::not_on_onednn;
use crate::primitive::{Attributes, CopyFault, MemoryDesc, Operation, PostOp};
use crate::{DataType, Result};

/// Which of a tile's places the steps write.
#[derive(Clone, Copy)]
pub(crate) enum Outputs {
    None,
    First,
    /// The first place is an output, but only a later phase writes it.
    Unwritten,
}

impl Stage<'_> {
    /// Runs `body` on the tile, with dense scratch in place of each operand for which `staging`, given its
    /// index and the dims, names an element type. An input is copied in before, and an output is copied out
    /// afterwards, with its write request.
    pub(crate) fn staged(
        &mut self,
        mut tile: Nest,
        outputs: Outputs,
        staging: impl Fn(usize, &Place, &[usize]) -> Option<DataType>,
        body: impl FnOnce(&mut Self, Nest) -> Result<()>,
    ) -> Result<()> {
        let mut copies_out = Vec::new();
        for index in 0..tile.places.len() {
            let place = &tile.places[index];
            let Some(data_type) = staging(index, place, &tile.dims) else {
                continue;
            };
            // A result must not be rounded before it is added.
            let data_type = if place.accumulate && data_type != DataType::F64 {
                DataType::F32
            } else {
                data_type
            };
            let scratch = self.staging_for(place, data_type, &tile.dims);
            let original = std::mem::replace(&mut tile.places[index], scratch.clone());
            match outputs {
                Outputs::First if index == 0 => copies_out.push(tile.over([original, scratch])),
                Outputs::Unwritten if index == 0 => {}
                _ => self.copy(tile.over([scratch, original]))?,
            }
        }
        body(self, tile)?;
        copies_out.into_iter().try_for_each(|copy| self.copy(copy))
    }

    /// Reserves scratch that stages a tensor's tile, and counts it as a copy in the report.
    pub(in crate::plan) fn staging_for(
        &mut self,
        place: &Place,
        data_type: DataType,
        dims: &[usize],
    ) -> Place {
        let size =
            (self.tiles.count * dims.iter().product::<usize>()).saturating_mul(data_type.size());
        self.draft.report.count_copy(size, place.blocking.is_some());
        self.local(data_type, dims)
    }

    /// Copies a tile, with oneDNN's reorders or with our kernel.
    pub(crate) fn copy(&mut self, nest: Nest) -> Result<()> {
        Nest { lane: None, ..nest }.boxes().into_iter().try_for_each(|piece| {
            if self.copies_on_onednn { self.reorder(piece) } else { self.copy_by_kernel(piece) }
        })
    }

    fn copy_by_kernel(&mut self, nest: Nest) -> Result<()> {
        // The plane holds the fastest dim of both places, so that it can be transposed in squares.
        let columns = nest.dims.len().checked_sub(1);
        let across = nest.fastest_dim(&nest.places[1]).filter(|&axis| Some(axis) != columns);
        let plane = nest.clone().keep(&[across.or(nest.dims.len().checked_sub(2)), columns]);
        let kernel =
            StridedCopy::new(plane.shape(), [0, 1].map(|index| plane.places[index].operand()));
        if let Some(kernel) = kernel.in_vectors() {
            self.kernel(&plane, kernel);
            return Ok(());
        }
        if kernel.wants_rows() {
            return self.reusing_scratch(|stage| {
                let rows = stage.staging_for(&nest.places[1], nest.places[1].data_type, &nest.dims);
                stage.copy_by_kernel(nest.over([rows.clone(), nest.places[1].clone()]))?;
                stage.copy_by_kernel(nest.over([nest.places[0].clone(), rows]).simplified())
            });
        }
        self.kernel(&plane, kernel);
        Ok(())
    }

    fn reorder(&mut self, mut nest: Nest) -> Result<()> {
        let (to, from) = (nest.places[0].data_type, nest.places[1].data_type);
        let accumulate = nest.places[0].accumulate;
        let is_unknown_to_onednn =
            |found: &DataType| matches!(found, DataType::I64 | DataType::U32);
        if to == from && !accumulate && to != DataType::F32 {
            nest = nest.into_bytes();
        } else if let Some(lacking) = [to, from].into_iter().find(is_unknown_to_onednn) {
            return Err(not_on_onednn(format_args!("converting or adding {lacking}")));
        } else if to == DataType::I32 && accumulate {
            // A reorder does its arithmetic in f32.
            return Err(not_on_onednn("accumulating into i32"));
        }
        let kept = nest.onednn_dims();
        let nest = nest.keep(if kept.is_empty() { &[None] } else { &kept });
        if let Some(CopyFault::RaggedScatter { whole }) = nest.copy_fault()? {
            // This fault needs a copy with a single loop, which in a simplified nest is its only dim.
            self.reorder(nest.narrow(0, 0, whole))?;
            return self.reorder(nest.narrow(0, whole, nest.dims[0] - whole));
        }
        let desc = |place: &Place| MemoryDesc::strided(&nest.dims, place.data_type, &place.strides);
        let mut operation = Operation::reorder(&desc(&nest.places[1])?, &desc(&nest.places[0])?);
        if accumulate {
            operation = operation.attributes(Attributes::default().post_op(PostOp::sum(1.0)));
        }
        self.primitive(&nest.select(&[1, 0]), operation)
    }
}

impl Nest {
    /// The dims that one reorder can take, preferring the fast ones. The plan loops over the rest.
    pub(super) fn onednn_dims(&self) -> Vec<Option<usize>> {
        let mut kept = Vec::new();
        for axis in (0..self.dims.len()).rev() {
            kept.insert(0, Some(axis));
            let trial = self.clone().keep(&kept);
            let fits = trial.places.iter().all(|place| place.span(&trial.dims) <= MAX_SPAN)
                && matches!(trial.copy_fault(), Ok(None | Some(CopyFault::RaggedScatter { .. })));
            if !fits {
                kept.remove(0);
            }
        }
        kept
    }

    fn copy_fault(&self) -> Result<Option<CopyFault>> {
        let (to, from) = (&self.places[0], &self.places[1]);
        let types = [from.data_type, to.data_type];
        CopyFault::of_strided(&self.dims, [&from.strides, &to.strides], types, to.accumulate)
    }

    /// Restates the copy as one of bytes, which oneDNN moves exactly, for any type, on every CPU.
    fn into_bytes(mut self) -> Self {
        let size = self.places[0].data_type.size();
        self.dims.push(size);
        for place in &mut self.places {
            place.data_type = DataType::U8;
            place.strides.iter_mut().for_each(|stride| *stride *= size);
            place.strides.push(1);
        }
        self.simplified()
    }
}
