//! The steps of a softmax on each runner.
//!
//! A nest's places are the output; x and any bias, or y and dy; any mask; any temperatures; and those
//! of [`Limiting`].

use std::collections::VecDeque;

use super::limits::{Limiting, Limits};
use super::{SCALE, TEMPERATURE};
use crate::kernel::exact::ExactSoftmax;
use crate::kernel::softmax::{
    Chunking, Combine, Function, Kept, Lanes, STATISTICS_SIZE, VectorSoftmax,
};
use crate::plan::{Builder, Nest, Outputs, Place, Stage, TILE};
use crate::primitive::{Binary, MemoryDesc, Operation, SoftmaxAlgorithm};
use crate::{DataType, Result};

/// The most bytes that whole lanes may buffer. Beyond that, reading a lane twice costs less than keeping it.
const MAX_BUFFER_SIZE: usize = 2 << 20;
/// If their exponentials take no more bytes than this in all, chunks keep them between the phases.
const MAX_KEPT_SIZE: usize = 4 << 20;
/// A run of this many elements fills a page of memory.
const LONG_RUN: usize = 1024;
/// The rows to aim for in a tile that needs no scratch. The kernel prefetches each row while it works on the
/// one before.
const ROWS_PER_TILE: usize = 32;
/// A shorter row has too little to skip, and is faster with a mask.
const MIN_SKIPPING_ROW: usize = 48;
/// A causal mask repays a phase of its own if at least this many heads or sentences share it.
const MIN_SHARERS: usize = 4;
/// The bytes that one chunk of a lane buffers.
const CHUNK_BUFFER_SIZE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct SoftmaxSteps {
    pub(super) function: Function,
    pub(super) has_mask: bool,
    pub(super) limiting: Limiting,
    pub(super) kept: Kept,
}

impl SoftmaxSteps {
    pub(super) fn on_onednn(self, builder: &mut Builder<'_>, piece: Nest) -> Result<()> {
        let Function { is_log, is_backward, has_temperature, .. } = self.function;
        let algorithm = if is_log { SoftmaxAlgorithm::Log } else { SoftmaxAlgorithm::Accurate };
        builder.on_dense(piece, |stage, tile| {
            let dims = tile.around_lane();
            let desc = &MemoryDesc::dense_f32(if dims[2] == 1 { &dims[..2] } else { &dims })?;
            let scale_into_output = |stage: &mut Stage<'_>, source: usize| {
                let flat = &MemoryDesc::dense_f32(&[tile.volume()])?;
                let scaling =
                    Operation::binary(Binary::Mul, flat, &MemoryDesc::dense_f32(&[1])?, flat);
                let mut arguments = tile.select(&[source, 0]);
                arguments.places.insert(1, Place::scalar(SCALE, DataType::F32, 0));
                stage.primitive(&arguments, scaling)
            };
            if is_backward {
                let gradient = Operation::softmax_backward(algorithm, desc, desc, desc, 1);
                stage.primitive(&tile.select(&[1, 2, 0]), gradient)?;
                return if has_temperature { scale_into_output(stage, 0) } else { Ok(()) };
            }
            if has_temperature {
                scale_into_output(stage, 1)?;
            }
            let source = if has_temperature { 0 } else { 1 };
            let softmax = Operation::softmax_forward(algorithm, desc, desc, 1);
            stage.primitive(&tile.select(&[source, 0]), softmax)
        })
    }

    pub(super) fn in_f64(self, builder: &mut Builder<'_>, piece: Nest) -> Result<()> {
        builder.tiled(piece, TILE, |stage, mut tile| {
            let limits = self.limiting.take(stage, &mut tile);
            let is_masked = self.mask_by(stage, &mut tile, limits)?;
            let mut tile = tile.lanes();
            let kernel = ExactSoftmax(self.lanes(&tile, is_masked));
            tile.places.push(Place::scalar(TEMPERATURE, DataType::F64, 3));
            stage.kernel(&tile, kernel);
            Ok(())
        })
    }

    pub(super) fn on_vectors(self, builder: &mut Builder<'_>, piece: Nest) -> Result<()> {
        let [outer, len, inner] = piece.around_lane();
        // A tile that changes format holds many lanes side by side, even if they are rows. Lanes that
        // do not interleave take as much room as many.
        let lane = piece.lane.expect("a softmax has a lane");
        let interleaves = self.tensors(&piece).iter().all(|place| place.strides[lane] == inner);
        let is_spread = inner > 1 && !interleaves;
        let lanes = if is_spread || piece.mixes_formats() { usize::MAX } else { inner };
        let chunk = VectorSoftmax::lane_filling(CHUNK_BUFFER_SIZE, lanes);
        let leaves_threads_idle =
            outer * inner.div_ceil(64) < builder.threads() && len >= 2 * chunk;
        let is_huge = len > VectorSoftmax::lane_filling(MAX_BUFFER_SIZE, lanes);
        if is_huge || leaves_threads_idle {
            let columns =
                if is_spread { inner.next_multiple_of(VectorSoftmax::MAX_QUAD) } else { inner };
            let kept_size = columns.saturating_mul(outer * len).saturating_mul(size_of::<f32>());
            let kept = match self.function.has_buffer() {
                true if self.is_of_rows(&piece) && piece.places[0].walked_by([]).can_buffer() => {
                    Kept::InOutput
                }
                true if kept_size <= MAX_KEPT_SIZE => Kept::InScratch,
                _ => Kept::Nowhere,
            };
            return Self { kept, ..self }.in_chunks(builder, &piece, chunk);
        }
        self.in_whole_lanes(builder, piece)
    }

    fn in_whole_lanes(self, builder: &mut Builder<'_>, piece: Nest) -> Result<()> {
        let [_, len, inner] = piece.around_lane();
        let budget = if self.is_of_rows(&piece)
            && (!self.limiting.is_any() || self.skips_the_rest(&piece))
        {
            TILE.max(len * ROWS_PER_TILE)
        } else if self.function.is_backward {
            // A gradient waits on memory alone, and along a strided axis needs long runs to hide that.
            (len * inner.min(LONG_RUN)).clamp(TILE, 3 * TILE)
        } else {
            TILE
        };
        builder.tiled(piece, budget, |stage, tile| {
            self.vector_tile(stage, tile, Chunking::Whole, &mut VecDeque::new())
        })
    }

    /// Measures every chunk of the lanes, combines the statistics, and then finishes every chunk.
    fn in_chunks(self, builder: &mut Builder<'_>, piece: &Nest, chunk: usize) -> Result<()> {
        const _: () = assert!(STATISTICS_SIZE == DataType::F64.size());
        let lane = piece.lane.expect("a softmax has a lane");
        let (chunks, lanes) = (piece.dims[lane].div_ceil(chunk), piece.volume() / piece.dims[lane]);
        let mut dims = [&[chunks], &piece.dims[..]].concat();
        dims[1 + lane] = 1;
        let table = builder.shared(DataType::F64, &dims)?;

        let lane_dims: Vec<_> = (0..piece.dims.len()).map(Some).collect();
        let (mut parts, mut first_chunk) = (Vec::new(), 0);
        let mut whole_chunks = piece.clone();
        let rest = whole_chunks.cut(lane, chunk);
        for mut part in [whole_chunks].into_iter().chain(rest) {
            // The table counts chunks in its first dim, and the part in its last.
            let mut statistics = table.clone().starting_at(0, first_chunk);
            statistics.strides.rotate_left(1);
            part.places.push(statistics);
            first_chunk += part.dims[piece.dims.len()];
            // The chunks become a loop, so that a tile never holds two.
            parts.extend(part.keep(&lane_dims).boxes());
        }

        let mut buffers = VecDeque::new();
        let mut add_phase = |builder: &mut Builder<'_>, chunking| {
            parts.iter().try_for_each(|part| {
                builder.tiled(part.clone(), TILE, |stage, tile| {
                    self.vector_tile(stage, tile, chunking, &mut buffers)
                })
            })
        };
        add_phase(builder, Chunking::Measure)?;
        let mut combining =
            vec![table.clone(), Place::scalar(TEMPERATURE, DataType::F64, dims.len())];
        if self.function.has_temperatures {
            let dense = builder.shared(DataType::F64, &dims[1..])?;
            let own = piece.places[self.tensors(piece).len()].clone();
            builder.copy(piece.over([dense.clone(), own]).one_for_each_lane())?;
            combining.push(dense.with_new_axis(0));
        }
        builder.serial(
            Nest::new(&dims, combining),
            Combine { function: self.function, chunks, lanes },
        )?;
        add_phase(builder, Chunking::Finish)
    }

    /// Adds the steps of one tile. If the exponentials are kept in scratch, the measuring phase adds their
    /// buffer to `buffers`, and the finishing phase takes it from there.
    fn vector_tile(
        self,
        stage: &mut Stage<'_>,
        mut tile: Nest,
        chunking: Chunking,
        buffers: &mut VecDeque<Place>,
    ) -> Result<()> {
        let table = tile.places.pop_if(|_| chunking != Chunking::Whole);
        let has_limits = table.is_none() && self.skips_the_rest(&tile);
        let mut limits = self.limiting.take(stage, &mut tile);
        let last = table.or(limits.take_if(|_| has_limits).map(|limits| limits.place));
        let is_masked = self.mask_by(stage, &mut tile, limits)?;
        let staging = |index, place: &Place, dims: &[usize]| {
            let fastest = dims.len() - 1;
            let fits = index >= self.function.mask_index() + usize::from(is_masked)
                || place.is_contiguous_along(fastest, dims)
                || place.block_size(fastest) >= VectorSoftmax::MIN_BLOCK;
            (!fits).then_some(place.data_type)
        };
        let outputs =
            if chunking == Chunking::Measure { Outputs::Unwritten } else { Outputs::First };
        stage.staged(tile, outputs, staging, |stage, mut tile| {
            tile.places.extend(last);
            let mut tile = tile.lanes();
            let kernel =
                VectorSoftmax::new(&Lanes { chunking, has_limits, ..self.lanes(&tile, is_masked) });
            let buffer = match chunking {
                _ if self.kept != Kept::InScratch => {
                    stage.workspace(DataType::F32, kernel.buffer_len(), 3)
                }
                Chunking::Finish => buffers.pop_front().expect("both phases have the same tiles"),
                _ => {
                    let buffer = stage.lasting_workspace(&tile, kernel.buffer_len())?;
                    buffers.push_back(buffer.clone());
                    buffer
                }
            };
            tile.places.push(buffer);
            tile.places.extend(
                self.function.has_temperature.then(|| Place::scalar(SCALE, DataType::F32, 3)),
            );
            stage.kernel(&tile, kernel);
            Ok(())
        })
    }

    /// If every tile would make the same causal mask, makes it once, and turns the call into one with a mask.
    pub(super) fn share_causal_mask(
        &mut self,
        builder: &mut Builder<'_>,
        nest: &mut Nest,
    ) -> Result<()> {
        let (Limiting { is_causal: true, has_lengths: false }, false, Some(lane)) =
            (self.limiting, self.has_mask, nest.lane)
        else {
            return Ok(());
        };
        let mut dims = vec![1; nest.dims.len()];
        dims[lane - 1..=lane].copy_from_slice(&nest.dims[lane - 1..=lane]);
        let size: usize = dims.iter().product();
        let is_of_rows = nest.places[0].is_contiguous_along(lane, &nest.dims);
        if self.skips_the_rest(nest)
            || !is_of_rows
            || size > MAX_BUFFER_SIZE.min(nest.volume() / MIN_SHARERS)
        {
            return Ok(());
        }
        let mask = builder.shared(DataType::Bool, &dims)?;
        let mut making = Nest::new(&dims, [mask.clone()]).along(lane);
        making.places.extend(nest.places.split_off(nest.places.len() - 2));
        self.limiting.write_mask(builder, making)?;
        builder.barrier();
        nest.places.insert(self.function.mask_index(), mask.broadcast(&dims));
        (self.has_mask, self.limiting.is_causal) = (true, false);
        Ok(())
    }

    /// Whether the kernel takes each lane's limit, and reads nothing beyond it.
    fn skips_the_rest(self, nest: &Nest) -> bool {
        self.limiting.is_causal
            && self.function.has_buffer()
            && !self.function.accumulates
            && nest.lane == Some(nest.dims.len() - 1)
            && nest.dims[nest.dims.len() - 1] >= MIN_SKIPPING_ROW
            && nest.places.iter().all(|place| place.blocking.is_none())
    }

    /// Gives a tile the mask of its limits, and returns whether it has a mask now.
    fn mask_by(
        self,
        stage: &mut Stage<'_>,
        tile: &mut Nest,
        limits: Option<Limits>,
    ) -> Result<bool> {
        let (Some(limits), index) = (limits, self.function.mask_index()) else {
            return Ok(self.has_mask);
        };
        let given = self.has_mask.then(|| tile.places.remove(index));
        let mask = limits.into_mask(stage, tile, given)?;
        tile.places.insert(index, mask);
        Ok(true)
    }

    fn lanes(self, tile: &Nest, is_masked: bool) -> Lanes {
        Lanes {
            dims: tile.shape(),
            function: self.function,
            operands: tile.operands(),
            is_masked,
            has_limits: false,
            chunking: Chunking::Whole,
            kept: self.kept,
        }
    }

    /// The places that have one element for each element of x.
    fn tensors(self, piece: &Nest) -> &[Place] {
        &piece.places[..self.function.mask_index() + usize::from(self.has_mask)]
    }

    fn is_of_rows(self, piece: &Nest) -> bool {
        let is_contiguous =
            |place: &Place| place.is_contiguous_along(piece.dims.len() - 1, &piece.dims);
        piece.around_lane()[2] == 1 && self.tensors(piece).iter().all(is_contiguous)
    }
}
