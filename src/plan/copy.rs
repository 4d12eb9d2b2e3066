//! Copies between any two layouts and element types, overwriting or accumulating.
//!
//! The places of a copy's nest are the destination and the source.

use super::builder::{Builder, TILE};
use super::library::{MAX_SPAN, not_on_library};
use super::nest::Nest;
use super::place::{Home, Place};
use super::stage::Stage;
use crate::kernel::copy::StridedCopy;
use crate::primitive::{Attributes, CopyFault, MemoryDesc, Operation, PostOp};
use crate::{DataType, Result};

impl Builder<'_> {
    /// Copies a whole tensor.
    pub(crate) fn copy(&mut self, nest: Nest) -> Result<()> {
        for piece in nest.boxes() {
            if self.copies_on_library && piece.library_dims().len() == piece.dims.len() {
                self.whole(piece, |stage, piece| stage.copy(piece))?;
            } else {
                self.tiled(piece, TILE, |stage, tile| stage.copy(tile))?;
            }
        }
        Ok(())
    }

    /// Writes zeros, or adds them.
    pub(crate) fn zero(&mut self, place: Place, dims: &[usize]) -> Result<()> {
        let zero = Place::single(Home::Zero, place.data_type, dims.len());
        self.copy(Nest::new(dims, [place, zero]))
    }
}

impl Stage<'_, '_> {
    /// Copies a tile.
    pub(crate) fn copy(&mut self, nest: Nest) -> Result<()> {
        Nest { lane: None, ..nest }.boxes().into_iter().try_for_each(|piece| {
            if self.builder.copies_on_library {
                self.reorder(piece)
            } else {
                self.copy_by_kernel(piece)
            }
        })
    }

    fn copy_by_kernel(&mut self, nest: Nest) -> Result<()> {
        // The plane holds the fastest dim of both places, so that it can be transposed in squares.
        let columns = nest.dims.len().checked_sub(1);
        let across = nest.fastest_dim(&nest.places[1]).filter(|&axis| Some(axis) != columns);
        let plane = nest.clone().keep(&[across.or(nest.dims.len().checked_sub(2)), columns]);
        let kernel =
            StridedCopy::new(plane.shape(), [0, 1].map(|index| plane.places[index].operand()));
        if kernel.wants_rows() {
            return self.reusing_scratch(|stage| {
                let rows =
                    stage.stand_in_for(&nest.places[1], nest.places[1].data_type, &nest.dims);
                stage.copy_by_kernel(nest.over([rows.clone(), nest.places[1].clone()]))?;
                stage.copy_by_kernel(nest.over([nest.places[0].clone(), rows]))
            });
        }
        self.kernel(&plane, kernel);
        Ok(())
    }

    fn reorder(&mut self, mut nest: Nest) -> Result<()> {
        let (to, from) = (nest.places[0].data_type, nest.places[1].data_type);
        let accumulate = nest.places[0].accumulate;
        if to == from && !accumulate && to != DataType::F32 {
            nest = nest.into_bytes();
        } else if to == DataType::I32 && accumulate {
            // A reorder does its arithmetic in f32.
            return Err(not_on_library("accumulating into i32"));
        }
        let kept = nest.library_dims();
        let nest = nest.keep(if kept.is_empty() { &[None] } else { &kept });
        if let Some(CopyFault::RaggedScatter { whole }) = nest.copy_fault()? {
            // The dims were simplified, so the one loop is the one dim.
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
    fn library_dims(&self) -> Vec<Option<usize>> {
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

    /// The same copy as one of bytes, which oneDNN moves exactly, for any type, on every CPU.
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
