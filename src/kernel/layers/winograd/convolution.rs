//! Each thread turns some patches into points, multiplies them, and turns the products into pixels, all in its cache.
#![allow(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;

use super::{PANEL, POINTS, WinogradFilters};
use crate::kernel::layers::matrix::{AnyTensor, Matrix};
use crate::kernel::layers::piece::{Piece, chunks, runs};
use crate::kernel::layers::prefetcher::Prefetcher;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::{Room, Rooms, Workload, pieces_for};
use crate::kernel::layers::tile_activation::TileActivation;
use crate::kernel::layers::tile_product::{Writing, multiply};
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::isa::multiplier::Singles;
use crate::kernel::vector::{Vector, four, with_vector};
use crate::{DataType, Result};

/// The tensors have been checked against each other. The images are dense channels-last f32, y is overwritten, and both
/// numbers of channels are multiples of 16.
pub(crate) struct WinogradConvolution<'a> {
    pub(crate) x: AnyTensor<'a>,
    pub(crate) filters: &'a WinogradFilters,
    pub(crate) bias: Option<AnyTensor<'a>>,
    pub(crate) residual: Option<AnyTensor<'a>>,
    pub(crate) y: AnyTensor<'a, true>,
    pub(crate) activation: Option<&'a TileActivation>,
    /// The zeros above x, and to its left.
    pub(crate) padding: [usize; 2],
    pub(crate) threads: usize,
}

struct PatchWorkspace<'a> {
    /// These two have a matrix for each point, one below the other, with a row for each patch.
    points: Sheet<'a, true>,
    products: Sheet<'a, true>,
    /// It stands for a pixel of the padding.
    zeros: Row<'a, true>,
    bias: Row<'a, true>,
}

/// Neighbouring patches in one row of an image.
struct PatchRun {
    image: usize,
    /// The first row and column of y that they give.
    top: usize,
    left: usize,
    /// Their positions in the workspace.
    own: Range<usize>,
}

impl WinogradConvolution<'_> {
    /// The patches down and across an image.
    fn grid(&self) -> [usize; 2] {
        [2, 3].map(|axis| self.y.dims()[axis].div_ceil(2))
    }

    fn patches(&self) -> usize {
        self.y.dims()[0] * self.grid().iter().product::<usize>()
    }

    /// The patches of an item. Their points stay in the second-level cache, and the filters pass once for all of them.
    fn height(&self) -> usize {
        const CACHED_ELEMENTS: usize = 96 << 10;
        const ENOUGH_ROWS: usize = 48;
        let (patches, inputs) = (self.patches(), self.x.dims()[1]);
        let fewest = (patches
            / (CACHED_ELEMENTS / POINTS / inputs).clamp(ENOUGH_ROWS, 2 * ENOUGH_ROWS))
        .max(1);
        patches.div_ceil(fewest * pieces_for(fewest, self.threads, patches / ENOUGH_ROWS / fewest))
    }

    fn workspace<'r>(&self, room: &mut Room<'r>) -> PatchWorkspace<'r> {
        // With an odd number of rows in each matrix, the points of a patch spread over the cache.
        let (rows, inputs) = (POINTS * (self.height() | 1), self.x.dims()[1]);
        PatchWorkspace {
            points: room.sheet(rows, inputs),
            products: room.sheet(rows, PANEL),
            zeros: room.row(inputs),
            bias: room.row(PANEL),
        }
    }

    fn furnish<'r>(&self, room: &mut Room<'r>) -> Rooms<'r> {
        room.rooms(self.threads, Room::size_for(|room| self.workspace(room)))
    }

    fn runs(&self, patches: Range<usize>) -> impl Iterator<Item = PatchRun> {
        let [down, across] = self.grid();
        runs(patches.clone(), across).map(move |(row, columns)| {
            let first = row * across + columns.start - patches.start;
            let own = first..first + columns.len();
            PatchRun { image: row / down, top: row % down * 2, left: 2 * columns.start, own }
        })
    }

    fn to_points(&self, workspace: &PatchWorkspace<'_>, run: &PatchRun) {
        let (zeros, [above, before]) = (workspace.zeros.read_only(), self.padding);
        let rows: [_; 4] = from_fn(|row| {
            let row = (run.top + row).checked_sub(above).filter(|&row| row < self.x.dims()[2]);
            row.map_or(zeros.as_sheet().narrow_rows(0, 0), |row| {
                floats(self.x.pixels(run.image, row))
            })
        });
        vectorised!(V => for (left, patch) in (run.left..).step_by(2).zip(run.own.clone()) {
            let pixels = four!(|row| four!(|column| match (left + column).wrapping_sub(before) {
                column if column < rows[row].rows() => rows[row].row(column).narrow(0, zeros.len()),
                _ => zeros,
            }));
            let points = of_patch(workspace.points, patch).narrow_columns(0, zeros.len());
            for piece in whole_pieces::<V>(zeros.len()) {
                let columns = four!(|column| spread(four!(|row| pixels[row][column].load::<V>(piece))));
                four!(|row| {
                    let values = spread(four!(|column| columns[column][row]));
                    four!(|column| points.row(4 * row + column).store(piece, values[column]));
                });
            }
        });
    }

    fn multiply(&self, workspace: &PatchWorkspace<'_>, patches: usize, panel: usize) {
        let (filters, inputs) = (self.filters.panel(panel), self.x.dims()[1]);
        let (pitch, prefetcher) = (workspace.points.rows() / POINTS, Prefetcher::default());
        for point in 0..POINTS {
            let [a, c] = [workspace.points, workspace.products]
                .map(|all| all.narrow_rows(point * pitch, patches));
            let b = filters.narrow_rows(point * inputs, inputs);
            let (start, size) = b.extent();
            prefetcher.aim_at_panel(start.addr() + size, size, patches);
            with_vector!(V => multiply::<Singles<V>>(c, a.read_only(), b, Writing::Overwrite, &prefetcher));
        }
    }

    /// # Safety
    ///
    /// No other thread has these channels of the run's pixels of y.
    unsafe fn to_pixels(
        &self,
        workspace: &PatchWorkspace<'_>,
        run: &PatchRun,
        channels: Range<usize>,
    ) {
        let (len, dims) = (channels.len(), self.y.dims());
        let (bias, columns) =
            (workspace.bias.narrow(0, len), run.left..dims[3].min(run.left + 2 * run.own.len()));
        for (row, top) in (run.top..dims[2].min(run.top + 2)).enumerate() {
            let y = self
                .y
                .pixels(run.image, top)
                .narrow_rows(columns.clone())
                .narrow_columns(channels.clone());
            // SAFETY: the caller vouches for these elements.
            let y = unsafe { y.bytes_mut() }.expect("it is dense").cast::<f32>();
            let residual = self.residual.map(|all| {
                floats(
                    all.pixels(run.image, top)
                        .narrow_rows(columns.clone())
                        .narrow_columns(channels.clone()),
                )
            });
            // The upper row of y adds the first three rows of points. The lower one takes the last two from the second.
            let sign = if row == 0 { 1.0 } else { -1.0 };
            vectorised!(V => for (left, patch) in (0..).step_by(2).zip(run.own.clone()) {
                let products = of_patch(workspace.products, patch).narrow_rows(4 * row, 12).narrow_columns(0, len);
                for piece in whole_pieces::<V>(len) {
                    let [a, b, c, d] = four!(|column| {
                        let rest = products.row(4 + column).load::<V>(piece) + products.row(8 + column).load::<V>(piece);
                        products.row(column).load::<V>(piece) + rest * sign
                    });
                    for (pixel, sum) in [(left, a + b + c), (left + 1, b - c - d)] {
                        if pixel < y.rows() {
                            let mut sum = sum + bias.load::<V>(piece);
                            if let Some(residual) = residual {
                                sum = sum + residual.row(pixel).load::<V>(piece);
                            }
                            y.row(pixel).store(piece, sum);
                        }
                    }
                }
            });
            if let Some(activation) = self.activation {
                activation.apply(y.cast(), DataType::F32, y.read_only());
            }
        }
    }

    /// # Safety
    ///
    /// No other thread has any of these channels of these patches.
    unsafe fn run_item(
        &self,
        workspace: &PatchWorkspace<'_>,
        patches: Range<usize>,
        channels: Range<usize>,
    ) {
        self.runs(patches.clone()).for_each(|run| self.to_points(workspace, &run));
        for channels in chunks(channels, PANEL) {
            if let Some(bias) = self.bias {
                bias.matrix(0).narrow_columns(channels.clone()).load(workspace.bias.as_sheet());
            }
            self.multiply(workspace, patches.len(), channels.start / PANEL);
            for run in self.runs(patches.clone()) {
                // SAFETY: the caller vouches for the patches.
                unsafe { self.to_pixels(workspace, &run, channels.clone()) };
            }
        }
    }
}

impl Workload for WinogradConvolution<'_> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.furnish(room))
    }

    fn run(&self, room: &mut Room<'_>) -> Result<()> {
        let (patches, height, outputs) = (self.patches(), self.height(), self.y.dims()[1]);
        let (down, panels) = (patches.div_ceil(height), outputs.div_ceil(PANEL));
        let width = panels.div_ceil(pieces_for(down, self.threads, panels)) * PANEL;
        self.furnish(room).deal_rectangles([patches, outputs], [height, width], &|room, dealt| {
            let workspace = self.workspace(room);
            workspace.zeros.clear();
            workspace.bias.clear();
            for [own, channels] in dealt {
                // SAFETY: each item is dealt once, and has these channels of its patches to itself.
                unsafe { self.run_item(&workspace, own, channels) };
            }
            Ok(())
        })
    }
}

fn floats(pixels: Matrix<'_>) -> Sheet<'_> {
    pixels.bytes().expect("it is dense").cast()
}

/// One patch's row of each point's matrix.
#[inline(always)]
fn of_patch(all: Sheet<'_, true>, patch: usize) -> Sheet<'_, true> {
    all.every(patch, POINTS, all.rows() / POINTS)
}

#[inline(always)]
fn whole_pieces<V: Vector>(len: usize) -> impl Iterator<Item = Piece> {
    (0..len / V::WIDTH).map(|index| Piece::whole::<V>(index * V::WIDTH))
}

/// Turns four pixels along one axis into four points.
#[inline(always)]
fn spread<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
    [a - c, b + c, c - b, b - d]
}
