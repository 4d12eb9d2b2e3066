//! A linear layer on quantised weights. Each thread quantises its own rows of x, and finishes each tile of y while it
//! is in the cache.
#![allow(unsafe_code)]

use std::ops::Range;

use super::byte_rows::{BytePrimitives, ByteRows};
use super::nibbles::GroupedRows;
use super::weights::{Integers, QuantizedWeights};
use super::{ByteWeights, GROUP, NibbleWeights};
use crate::kernel::layers::matrix::{AnyTensor, Matrix};
use crate::kernel::layers::piece::{Piece, chunks, runs};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::{Room, Rooms, Workload, pieces_for};
use crate::kernel::layers::tile_activation::TileActivation;
use crate::kernel::layers::work::vectorised;
use crate::runtime::threads::threads_for;
use crate::{DataType, Result};

/// The columns of a tile of y.
pub(super) const CHUNK: usize = 256;

/// The rows of a tile of y, which stays in the first-level cache.
const TILE_ROWS: usize = 12;

/// Where the products of some rows go, and what is added to them. The sheets hold the bytes of floats of one type.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) data_type: DataType,
    pub(super) y: Sheet<'a, true, u8>,
    /// It may be y.
    pub(super) residual: Option<Sheet<'a, false, u8>>,
    pub(super) bias: Row<'a>,
}

impl Target<'_> {
    pub(super) fn adding_to_itself(self) -> Self {
        Self { residual: Some(self.y.read_only()), ..self }
    }
}

/// The tensors have been checked against each other.
pub(crate) struct QuantizedLinear<'a> {
    pub(crate) x: AnyTensor<'a>,
    pub(crate) weights: &'a QuantizedWeights,
    pub(crate) bias: Option<AnyTensor<'a>>,
    pub(crate) residual: Option<AnyTensor<'a>>,
    pub(crate) y: AnyTensor<'a, true>,
    pub(crate) activation: Option<&'a TileActivation>,
    /// Without them, our kernels multiply.
    pub(crate) primitives: Option<&'a BytePrimitives>,
    /// The rows of an item, from [`Self::height_for`].
    pub(crate) height: usize,
    pub(crate) threads: usize,
}

enum QuantizedRows<'a> {
    Bytes(ByteRows<'a>),
    Groups(GroupedRows<'a>),
}

struct LinearWorkspace<'a> {
    rows: QuantizedRows<'a>,
    /// One row of x.
    floats: Row<'a, true>,
    bias: Row<'a, true>,
    tile: Sheet<'a, true>,
}

/// y and the residual, if each is a single matrix.
struct Stacked<'a> {
    y: Option<Matrix<'a, true>>,
    residual: Option<Matrix<'a>>,
}

struct TilePlace {
    rows: Range<usize>,
    /// The same rows, counted within their item.
    own: Range<usize>,
    columns: Range<usize>,
}

impl TilePlace {
    fn within<'a, const WRITES: bool>(&self, all: Matrix<'a, WRITES>) -> Matrix<'a, WRITES> {
        all.narrow_rows(self.rows.clone()).narrow_columns(self.columns.clone())
    }
}

/// Yields the matrices that hold some rows of a tensor of any rank, each with the position of its first among those.
fn parts<const WRITES: bool>(
    tensor: AnyTensor<'_, WRITES>,
    rows: Range<usize>,
) -> impl Iterator<Item = (usize, Matrix<'_, WRITES>)> {
    let len = tensor.dims().iter().nth_back(1).map_or(1, |&len| len);
    runs(rows.clone(), len).map(move |(matrix, own)| {
        (matrix * len + own.start - rows.start, tensor.matrix(matrix).narrow_rows(own))
    })
}

impl QuantizedLinear<'_> {
    /// The threads that a layer deserves.
    pub(crate) fn threads_for(
        rows: usize,
        [outputs, inputs]: [usize; 2],
        max_threads: usize,
    ) -> usize {
        /// This many products of bytes take as long as copying an element.
        const PER_ELEMENT: usize = 32;
        threads_for(
            (outputs * (inputs + PER_ELEMENT)).saturating_mul(rows + 8) / PER_ELEMENT,
            max_threads,
        )
    }

    /// The rows of an item. Their bytes stay in the second-level cache, and the weights pass once for all of them.
    pub(crate) fn height_for(rows: usize, inputs: usize, threads: usize) -> usize {
        const ITEM_SIZE: usize = 256 << 10;
        const TALLEST: usize = 132;
        let fewest =
            rows.div_ceil((ITEM_SIZE / inputs.max(1)).clamp(4 * TILE_ROWS, TALLEST)).max(1);
        // Fewer rows than this leave the cutting to the columns, so that each weight is read once.
        let items = fewest * pieces_for(fewest, threads, rows / (8 * TILE_ROWS) / fewest);
        rows.div_ceil(items).max(1)
    }

    fn dims(&self) -> [usize; 3] {
        let (&outputs, leading) = self.y.dims().split_last().expect("y has the outputs last");
        [leading.iter().product(), outputs, self.x.dims()[leading.len()]]
    }

    /// The columns of an item.
    fn width(&self) -> usize {
        let [rows, outputs, _] = self.dims();
        let panel =
            if self.weights.has_bytes() { ByteWeights::PANEL } else { NibbleWeights::PANEL };
        let pieces = pieces_for(rows.div_ceil(self.height), self.threads, outputs.div_ceil(panel));
        outputs.div_ceil(pieces).next_multiple_of(panel)
    }

    fn tile_rows(&self) -> usize {
        (if self.primitives.is_some() { TILE_ROWS } else { 2 * TILE_ROWS }).min(self.height)
    }

    fn workspace<'w, 'r: 'w>(&'w self, room: &mut Room<'r>) -> LinearWorkspace<'w> {
        LinearWorkspace {
            rows: match &self.weights.integers {
                Integers::Bytes(weights) => QuantizedRows::Bytes(ByteRows::new(
                    room,
                    weights,
                    self.primitives,
                    self.height,
                    self.tile_rows(),
                )),
                Integers::Nibbles(weights) => {
                    QuantizedRows::Groups(GroupedRows::new(room, weights, self.height))
                }
            },
            floats: room.row(self.dims()[2].next_multiple_of(GROUP)),
            bias: room.row(CHUNK),
            tile: room.sheet(self.tile_rows(), CHUNK + 16),
        }
    }

    fn furnish<'r>(&self, room: &mut Room<'r>) -> Rooms<'r> {
        room.rooms(self.threads, Room::size_for(|room| self.workspace(room)))
    }

    fn quantize(&self, workspace: &LinearWorkspace<'_>, rows: Range<usize>) {
        for (first, part) in parts(self.x, rows) {
            if let (QuantizedRows::Bytes(rows), Some(x)) = (&workspace.rows, part.bytes()) {
                rows.set(first, x, part.data_type);
                continue;
            }
            for row in 0..part.rows() {
                part.narrow_rows(row + 1..part.rows().min(row + 2)).stripes().prefetch();
                part.narrow_rows(row..row + 1).load(workspace.floats.as_sheet());
                match &workspace.rows {
                    QuantizedRows::Bytes(rows) => {
                        let x = workspace.floats.narrow(0, part.len()).read_only();
                        rows.set(first + row, x.as_sheet().cast(), DataType::F32);
                    }
                    QuantizedRows::Groups(rows) => {
                        // SAFETY: the row has just been written, and no other view of it is in use meanwhile.
                        rows.set(first + row, unsafe { workspace.floats.into_slice() });
                    }
                }
            }
        }
    }

    /// Writes the products of a tile to the workspace, with their bias and their residual.
    fn multiply_into_tile<'w>(
        &self,
        workspace: &LinearWorkspace<'w>,
        TilePlace { rows, own, columns }: &TilePlace,
    ) -> Sheet<'w, true> {
        let width = columns.len().next_multiple_of(ByteWeights::PANEL);
        let tile = workspace.tile.corner(own.len(), width);
        let bias = workspace.bias.narrow(0, width);
        for (first, part) in self.residual.into_iter().flat_map(|it| parts(it, rows.clone())) {
            part.narrow_columns(columns.clone()).load(tile.narrow_rows(first, part.rows()));
        }
        match &workspace.rows {
            QuantizedRows::Bytes(quantized) => {
                let (y, bias) = (tile.cast(), bias.read_only());
                let residual = self.residual.map(|_| y.read_only());
                let target = Target { data_type: DataType::F32, y, residual, bias };
                quantized.multiply(target, own.clone(), columns.clone());
            }
            QuantizedRows::Groups(quantized) if self.residual.is_some() => {
                add_to_each_row(tile, bias.read_only());
                quantized.multiply(tile, tile, own.clone(), columns.clone());
            }
            QuantizedRows::Groups(quantized) => {
                let biases = bias.as_sheet().every(0, tile.rows(), 0);
                quantized.multiply(tile, biases, own.clone(), columns.clone());
            }
        }
        tile.narrow_columns(0, columns.len())
    }

    /// # Safety
    ///
    /// No other thread has any of these elements of y.
    unsafe fn run_item(
        &self,
        workspace: &LinearWorkspace<'_>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<()> {
        self.quantize(workspace, rows.clone());
        workspace.bias.clear();
        let stacked =
            Stacked { y: self.y.stacked(), residual: self.residual.and_then(AnyTensor::stacked) };
        for columns in chunks(columns, CHUNK) {
            if let Some(bias) = self.bias {
                bias.matrix(0)
                    .broadcast(1, columns.end)
                    .narrow_columns(columns.clone())
                    .load(workspace.bias.as_sheet());
            }
            if let QuantizedRows::Bytes(quantized) = &workspace.rows {
                quantized.start_chunk(rows.len(), columns.clone())?;
            }
            for own in chunks(0..rows.len(), self.tile_rows()) {
                let rows = rows.start + own.start..rows.start + own.end;
                let place = TilePlace { rows, own, columns: columns.clone() };
                // SAFETY: the caller vouches for these elements.
                unsafe { self.run_tile(workspace, &stacked, &place) };
            }
        }
        Ok(())
    }

    /// Writes a tile of y, in as few passes as the tensors allow.
    ///
    /// # Safety
    ///
    /// No other thread has any of the tile's elements.
    unsafe fn run_tile(
        &self,
        workspace: &LinearWorkspace<'_>,
        stacked: &Stacked<'_>,
        place: &TilePlace,
    ) {
        let (data_type, accumulates) = (self.y.spec().data_type, self.y.accumulates());
        // SAFETY: the caller vouches for these elements.
        let y = stacked.y.and_then(|y| unsafe { place.within(y).bytes_mut() }).map(prefetching);
        let residual = stacked.residual.filter(|it| it.data_type == data_type && !accumulates);
        let residual = residual.and_then(|it| place.within(it).bytes()).map(prefetching);
        if let (QuantizedRows::Bytes(quantized), Some(y), None) =
            (&workspace.rows, y, self.activation)
            && residual.is_some() == self.residual.is_some()
            && quantized.has_one_slice()
        {
            let target = Target { data_type, y, residual, bias: workspace.bias.read_only() };
            let target = if accumulates { target.adding_to_itself() } else { target };
            return quantized.multiply(target, place.own.clone(), place.columns.clone());
        }
        let tile = self.multiply_into_tile(workspace, place);
        match (self.activation, y.filter(|_| !accumulates)) {
            (Some(activation), Some(y)) => return activation.apply(y, data_type, tile.read_only()),
            (Some(activation), None) => {
                activation.apply(tile.cast(), DataType::F32, tile.read_only())
            }
            (None, _) => {}
        }
        for (first, part) in parts(self.y, place.rows.clone()) {
            let tile = tile.narrow_rows(first, part.rows()).read_only();
            // SAFETY: the caller vouches for these elements.
            unsafe { part.narrow_columns(place.columns.clone()).store(tile) };
        }
    }
}

/// The rows of a tile lie too far apart for a CPU's own prefetcher.
fn prefetching<const WRITES: bool>(tile: Sheet<'_, WRITES, u8>) -> Sheet<'_, WRITES, u8> {
    const ROWS_AHEAD: usize = 8;
    tile.with_habits(ROWS_AHEAD.wrapping_mul(tile.stride()), false)
}

fn add_to_each_row(tile: Sheet<'_, true>, terms: Row<'_>) {
    vectorised!(V => for row in (0..tile.rows()).map(|row| tile.row(row)) {
        Piece::for_each::<V>(
            row.len(),
            #[inline(always)]
            |piece| row.store(piece, row.load::<V>(piece) + terms.load::<V>(piece)),
        );
    });
}

impl Workload for QuantizedLinear<'_> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let ([rows, outputs, _], size) = (self.dims(), [self.height, self.width()]);
        self.furnish(room).deal_rectangles([rows, outputs], size, &|room, dealt| {
            let workspace = self.workspace(room);
            for [rows, columns] in dealt {
                // SAFETY: each item is dealt once, and has a rectangle of y to itself.
                unsafe { self.run_item(&workspace, rows, columns) }?;
            }
            Ok(())
        })
    }
}
