//! A linear layer on quantised weights. Each thread quantises its own rows of x, and finishes each tile of y while it
//! is in the cache.
#![allow(unsafe_code)]

use std::ops::Range;

use super::byte_rows::{BytePrimitives, ByteRows};
use super::nibbles::GroupedRows;
use super::weights::{Integers, QuantizedWeights};
use super::{ByteWeights, GROUP, NibbleWeights};
use crate::kernel::elementwise::Constructor;
use crate::kernel::layers::matrix::{AnyTensor, Matrix};
use crate::kernel::layers::piece::{Piece, chunks, runs};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::{Room, Rooms, Workload, pieces_for};
use crate::kernel::layers::work::vectorised;
use crate::kernel::{Kernel, MAX_OPERANDS, Strided};
use crate::runtime::threads::threads_for;
use crate::{DataType, Result};

/// The columns of a tile of y.
pub(super) const CHUNK: usize = 256;

/// The rows of a tile of y, which stays in the first-level cache.
const TILE_ROWS: usize = 12;

/// A fused activation, with the same bits as on its own.
pub(crate) enum TileActivation {
    Vector { kernel: Constructor, parameter: f32 },
    Exact(Box<dyn Fn(f64) -> f64 + Send + Sync>),
}

impl TileActivation {
    fn apply(&self, tile: Sheet<'_, true>) {
        match self {
            Self::Vector { kernel, parameter } => {
                let strides = [tile.stride(), 1].map(|stride| stride * size_of::<f32>());
                let operand = Strided {
                    data_type: DataType::F32,
                    accumulate: false,
                    is_far: false,
                    streams: false,
                    strides,
                    block: 1,
                };
                // SAFETY: both operands are the tile, which is writable, with its own dims and strides.
                unsafe {
                    kernel([tile.rows(), tile.len()], &[operand; 2], *parameter)
                        .run(&[tile.extent().0; MAX_OPERANDS])
                };
            }
            Self::Exact(function) => {
                for row in (0..tile.rows()).map(|row| tile.row(row)) {
                    (0..row.len()).for_each(|at| row.set(at, function(row.get(at).into()) as f32));
                }
            }
        }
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
            for row in 0..part.rows() {
                part.narrow_rows(row + 1..part.rows().min(row + 2)).stripes().prefetch();
                part.narrow_rows(row..row + 1).load(workspace.floats.as_sheet());
                // SAFETY: the row has just been written, and no other view of it is in use meanwhile.
                let floats = unsafe { workspace.floats.into_slice() };
                match &workspace.rows {
                    QuantizedRows::Bytes(rows) => rows.set(first + row, &floats[..part.len()]),
                    QuantizedRows::Groups(rows) => rows.set(first + row, floats),
                }
            }
        }
    }

    /// What is added to the products of a tile: the bias, or the tile itself with its residual and its bias.
    fn addends<'t>(
        &self,
        tile: Sheet<'t, true>,
        bias: Row<'t, true>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Sheet<'t, true> {
        let (bias, Some(residual)) = (bias.narrow(0, tile.len()), self.residual) else {
            return bias.as_sheet().every(0, tile.rows(), 0);
        };
        for (first, part) in parts(residual, rows) {
            part.narrow_columns(columns.clone()).load(tile.narrow_rows(first, part.rows()));
        }
        vectorised!(V => for row in (0..tile.rows()).map(|row| tile.row(row)) {
            Piece::for_each::<V>(
                row.len(),
                #[inline(always)]
                |piece| row.store(piece, row.load::<V>(piece) + bias.load::<V>(piece)),
            );
        });
        tile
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
                let tile = workspace
                    .tile
                    .narrow_rows(0, own.len())
                    .narrow_columns(0, columns.len().next_multiple_of(ByteWeights::PANEL));
                let addends = self.addends(tile, workspace.bias, rows.clone(), columns.clone());
                parts(self.y, rows.clone()).for_each(|(_, part)| {
                    part.narrow_columns(columns.clone()).stripes().prefetch()
                });
                match &workspace.rows {
                    QuantizedRows::Bytes(quantized) => {
                        quantized.multiply(tile, addends, own, columns.clone())
                    }
                    QuantizedRows::Groups(quantized) => {
                        quantized.multiply(tile, addends, own, columns.clone())
                    }
                }
                self.activation.inspect(|activation| activation.apply(tile));
                for (first, part) in parts(self.y, rows) {
                    // SAFETY: the caller vouches for these elements.
                    unsafe {
                        part.narrow_columns(columns.clone())
                            .store(tile.narrow_rows(first, part.rows()).read_only())
                    };
                }
            }
        }
        Ok(())
    }
}

impl Workload for QuantizedLinear<'_> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let ([rows, outputs, _], height, width) = (self.dims(), self.height, self.width());
        let across = outputs.div_ceil(width);
        self.furnish(room).deal(rows.div_ceil(height) * across, &|room, dealt| {
            let workspace = self.workspace(room);
            for (top, left) in dealt.map(|item| (item / across * height, item % across * width)) {
                // SAFETY: each item is dealt once, and has a rectangle of y to itself.
                unsafe {
                    self.run_item(
                        &workspace,
                        top..rows.min(top + height),
                        left..outputs.min(left + width),
                    )
                }?;
            }
            Ok(())
        })
    }
}
