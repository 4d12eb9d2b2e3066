//! Convolutions and products of matrices on our exact product of bytes.
//!
//! A thread copies the windows of a few rows of y, multiplies them by one panel of weights after another, and finishes
//! each tile of sums while it is in the cache. The product takes u8 by i8, so other types are shifted by 128, and so are
//! their zero points. With x' and w' for the factors less their zero points, Σx'w' = Σxw − Σzₓw − z_w·Σx'.
#![allow(unsafe_code)]

use std::ops::Range;

use super::MAX_EXACT_TERMS;
use super::bytes::{SIGN, fill, flip_signs};
use super::copies::copy_windows;
use super::finish::{Finish, Finisher, Patch, TileSums, region_of};
use super::panels::QUAD;
use super::tables::{ChannelTable, Constant};
use super::windows::Windows;
use crate::kernel::layers::Room;
use crate::kernel::layers::integer::multiply;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::prefetcher::{Prefetcher, Stripes};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::share_out;
use crate::kernel::layers::tile_product::Writing::Overwrite;
use crate::kernel::layers::work::{Sources, Targets, TileKernel, vectorised};
use crate::kernel::vector::isa::bytes::byte_lanes;
use crate::kernel::vector::{LINE, Vector, WideVector};
use crate::{DataType, Result};

/// A tile has up to this many rows, so that its sums stay in the first cache.
const MAX_TILE_ROWS: usize = 60;
/// The product keeps this many rows in registers.
const ROW_STEP: usize = 6;
/// The copied windows of a tile take about this many bytes at most.
const MAX_COPIED_SIZE: usize = 1 << 19;

/// A product with fewer terms leaves no time in which to prefetch y.
const MIN_PREFETCHING_TERMS: usize = 32;

/// An axis along which several products lie: the groups of a convolution, or a leading axis of a matmul.
#[derive(Clone, Copy)]
pub(crate) struct BatchAxis {
    pub(crate) len: usize,
    /// In elements of x.
    pub(crate) x_stride: usize,
    /// In matrices of weights.
    pub(crate) weights_stride: usize,
}

/// The outputs are y and scratch. After those of the finish, the inputs are x as one row, and the panels. Both are absent
/// if `channels` is 0.
pub(crate) struct Products {
    pub(crate) windows: Windows,
    /// The channels of each tap that one product sums over.
    pub(crate) channels: usize,
    pub(crate) batch: Vec<BatchAxis>,
    /// The rows and the columns of each product.
    pub(crate) dims: [usize; 2],
    /// The columns in a panel.
    pub(crate) width: usize,
    pub(crate) x_type: DataType,
    pub(crate) weights_type: DataType,
    pub(crate) has_weights_zero_points: bool,
    pub(crate) finish: Finish,
    pub(crate) threads: usize,
}

struct ProductWorkspace<'a> {
    copied: Sheet<'a, true, u8>,
    sums: Sheet<'a, true>,
    /// A row of x's zero point.
    zero_points: Sheet<'a, true, u8>,
    /// For each part of a long sum, the negated product of that row with each column.
    corrections: Sheet<'a, true, u32>,
    /// For each part of a long sum, the sum of each row of x'.
    row_sums: Sheet<'a, true, u32>,
    /// The parts of a sum that is too long for an i32 are added up here.
    long_sums: Sheet<'a, true, f64>,
    prefetcher: Prefetcher,
}

impl TileKernel for Products {
    const NAME: &'static str = "native:int8_products";

    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        self.run(outputs, inputs);
        Ok(())
    }

    fn footprint(&self) -> usize {
        size_of_val(&self.batch[..])
    }
}

impl Products {
    /// The widths that a panel may have.
    pub(crate) const WIDTHS: [usize; 4] = [64, 48, 32, 16];

    /// The bytes that each thread needs.
    pub(crate) fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.workspace(room))
    }

    fn terms(&self) -> usize {
        self.windows.taps().saturating_mul(self.channels)
    }

    fn batches(&self) -> usize {
        self.batch.iter().map(|axis| axis.len).product()
    }

    /// Into how many pieces the columns are cut. Threads then share x in place of the weights, which pays if those are larger.
    fn column_pieces(&self) -> usize {
        let [rows, columns] = self.dims;
        let pieces = self.threads.div_ceil(self.batches()).min(columns.div_ceil(self.width));
        if columns > rows { pieces } else { 1 }
    }

    /// The rows of a tile, such that the threads get equally many tiles.
    fn tile_rows(&self) -> usize {
        let most = (MAX_COPIED_SIZE / self.terms().max(1)).clamp(1, MAX_TILE_ROWS);
        let sharing = self.threads.div_ceil(self.batches() * self.column_pieces());
        let tiles = self.dims[0].div_ceil(most).next_multiple_of(sharing);
        self.dims[0].div_ceil(tiles).next_multiple_of(ROW_STEP).min(most).min(self.dims[0])
    }

    fn workspace<'a>(&self, room: &mut Room<'a>) -> ProductWorkspace<'a> {
        let (rows, parts) = (self.tile_rows(), self.terms().div_ceil(MAX_EXACT_TERMS));
        // An odd number of cache lines spreads the rows over the cache's sets.
        let pitch = (self.terms().div_ceil(LINE) | 1).saturating_mul(LINE);
        ProductWorkspace {
            copied: room.sheet(rows, pitch),
            sums: room.sheet(rows, self.width),
            zero_points: room.sheet(1, pitch.min(MAX_EXACT_TERMS)),
            corrections: room.sheet(parts, self.dims[1].next_multiple_of(self.width)),
            row_sums: room.sheet(parts, rows),
            long_sums: room.sheet(if parts == 1 { 0 } else { rows }, self.width),
            prefetcher: Prefetcher::default(),
        }
    }

    /// Where a product starts in x, and which matrix of weights it takes.
    fn locate(&self, mut batch: usize) -> [usize; 2] {
        self.batch.iter().rev().fold([0, 0], |[x, weights], axis| {
            let at = batch % axis.len;
            batch /= axis.len;
            [x + at * axis.x_stride, weights + at * axis.weights_stride]
        })
    }

    #[inline(never)]
    fn run(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) {
        let (finisher, [x, panels]) = Finisher::new(self.finish, outputs, inputs);
        let shift = if self.x_type == DataType::I8 { f32::from(SIGN) } else { 0.0 };
        let zero_point = (finisher.constant(Constant::XZeroPoint) + shift) as u8;
        let ([rows, columns], tile_rows, pieces) =
            (self.dims, self.tile_rows(), self.column_pieces());
        let (tiles, panel_count) = (rows.div_ceil(tile_rows), columns.div_ceil(self.width));
        let run_items = |room: &mut Room<'_>, items: Range<usize>| {
            let workspace = self.workspace(room);
            fill(workspace.zero_points.row(0), zero_point);
            for item in items.clone() {
                let (batch, piece, tile) =
                    (item / tiles / pieces, item / tiles % pieces, item % tiles);
                let (rows, [x_start, matrix]) =
                    (tile * tile_rows..rows.min((tile + 1) * tile_rows), self.locate(batch));
                let a = x.present().map(|x| {
                    let x = x.sheet_of::<u8>([0, 0]).row(0);
                    self.rows_of(
                        x.narrow(x_start, x.len() - x_start),
                        rows.clone(),
                        zero_point,
                        &workspace,
                    )
                });
                let own_panels = panel_count * piece / pieces..panel_count * (piece + 1) / pieces;
                for index in own_panels.clone() {
                    let columns = index * self.width..columns.min((index + 1) * self.width);
                    let patch = Patch { batch, rows: rows.clone(), columns };
                    // The first tile that takes a panel finds it in memory, and the others in the cache.
                    let is_first = x.present().is_some() && (tile == 0 || item == items.start);
                    let next = (is_first && index + 1 < own_panels.end)
                        .then(|| region_of(panels.sheet_of::<u8>([matrix, index + 1])));
                    let prefetches = self.terms() >= MIN_PREFETCHING_TERMS;
                    let [residual, y] =
                        if prefetches { finisher.regions(&patch) } else { Default::default() };
                    workspace.prefetcher.aim_at([
                        residual,
                        y,
                        next.unwrap_or_default(),
                        Stripes::default(),
                    ]);
                    let factors = a.map(|a| [a, panels.sheet_of([matrix, index])]);
                    if is_first {
                        let panel = panels.sheet_of([matrix, index]);
                        self.find_corrections(panel, &patch, &workspace);
                    }
                    finisher.write(&patch, self.sums(factors, &patch, &finisher, &workspace));
                }
            }
        };
        // SAFETY: each item writes its own patches of y.
        unsafe { share_out(outputs[1], self.batches() * pieces * tiles, &run_items) };
    }

    /// Returns some windows as rows of u8, which end in whole quads.
    fn rows_of<'a>(
        &self,
        x: Row<'a, false, u8>,
        rows: Range<usize>,
        zero_point: u8,
        workspace: &ProductWorkspace<'a>,
    ) -> Sheet<'a, false, u8> {
        let (terms, pitch, count) = (self.terms(), self.windows.channels, rows.len());
        let is_aligned = (x.as_sheet().extent().0.addr() | terms | pitch).is_multiple_of(QUAD);
        let a = if self.windows.is_pointwise() && self.x_type == DataType::U8 && is_aligned {
            x.rows_from(rows.start * pitch, [count, terms], pitch)
        } else {
            let copied = workspace.copied.narrow_rows(0, count);
            let shift = if self.x_type == DataType::I8 { SIGN } else { 0 };
            copy_windows(&self.windows, self.channels, x, rows, zero_point ^ shift, copied);
            if shift != 0 {
                vectorised!(V => flip_signs(copied.flat()));
            }
            copied.narrow_columns(0, terms.next_multiple_of(QUAD)).read_only()
        };
        if self.corrects_weights() {
            vectorised!(V => for (part, terms) in chunks(0..terms, MAX_EXACT_TERMS).enumerate() {
                for row in 0..count {
                    let bytes = a.row(row).narrow(terms.start, terms.len());
                    let sum = (0..bytes.len()).map(|term| bytes.get(term).into()).fold(0, u32::wrapping_add);
                    workspace.row_sums.row(part).set(row, sum.wrapping_sub(terms.len() as u32 * u32::from(zero_point)));
                }
            });
        }
        a
    }

    fn corrects_weights(&self) -> bool {
        self.has_weights_zero_points || self.weights_type == DataType::U8
    }

    /// Multiplies rows by a panel. Without those factors, the sums have no terms.
    fn sums<'a>(
        &self,
        factors: Option<[Sheet<'_, false, u8>; 2]>,
        patch: &Patch,
        finisher: &Finisher<'_>,
        workspace: &ProductWorkspace<'a>,
    ) -> TileSums<'a> {
        let len = patch.columns.len().next_multiple_of(byte_lanes());
        let sums = workspace.sums.corner(patch.rows.len(), len);
        let (integers, totals) = (sums.cast::<u32>(), workspace.long_sums);
        totals.clear();
        if let Some([a, panel]) = factors {
            for (part, terms) in chunks(0..a.len(), MAX_EXACT_TERMS).enumerate() {
                let panel = panel.narrow_rows(terms.start / QUAD, terms.len() / QUAD);
                multiply(
                    integers,
                    a.narrow_columns(terms.start, terms.len()),
                    panel,
                    Overwrite,
                    &workspace.prefetcher,
                );
                let corrections = workspace.corrections.narrow_columns(patch.columns.start, len);
                if self.corrects_weights() {
                    let zero_points = finisher.table(ChannelTable::WeightsZeroPoint, patch);
                    self.subtract_weights_zero_points(
                        integers,
                        zero_points,
                        workspace.row_sums.row(part),
                    );
                }
                if totals.rows() == 0 {
                    let corrections = Some(corrections.cast().row(0).read_only());
                    return TileSums::Integers { sums: sums.read_only(), corrections };
                }
                for (row, column) in cells(sums) {
                    let correction = corrections.row(part).get(column);
                    let sum =
                        f64::from(integers.row(row).get(column).wrapping_add(correction) as i32);
                    totals.row(row).set(column, totals.row(row).get(column) + sum);
                }
            }
        }
        cells(sums).for_each(|(row, column)| {
            sums.row(row).set(column, totals.row(row).get(column) as f32)
        });
        TileSums::Floats(sums.read_only())
    }

    /// Finds what x's zero point takes from the sums of a panel's columns.
    fn find_corrections(
        &self,
        panel: Sheet<'_, false, u8>,
        patch: &Patch,
        workspace: &ProductWorkspace<'_>,
    ) {
        let corrections = workspace.corrections.narrow_columns(patch.columns.start, self.width);
        if workspace.zero_points.row(0).get(0) == 0 {
            return corrections.clear();
        }
        for (part, quads) in chunks(0..panel.rows(), MAX_EXACT_TERMS / QUAD).enumerate() {
            let zero_points = workspace.zero_points.narrow_columns(0, quads.len() * QUAD);
            let (sums, panel) =
                (corrections.narrow_rows(part, 1), panel.narrow_rows(quads.start, quads.len()));
            multiply(sums, zero_points.read_only(), panel, Overwrite, &Prefetcher::default());
            let sums = sums.row(0);
            (0..sums.len()).for_each(|column| sums.set(column, sums.get(column).wrapping_neg()));
        }
    }

    fn subtract_weights_zero_points(
        &self,
        sums: Sheet<'_, true, u32>,
        zero_points: Row<'_>,
        row_sums: Row<'_, true, u32>,
    ) {
        let (shift, mut integers) = (
            if self.weights_type == DataType::U8 { f32::from(SIGN) } else { 0.0 },
            [0; Self::WIDTHS[0]],
        );
        (0..zero_points.len())
            .for_each(|column| integers[column] = (zero_points.get(column) - shift) as i32 as u32);
        vectorised!(V => for row in 0..sums.rows() {
            let row_sum = row_sums.get(row).wrapping_neg();
            add::<V>(sums.row(row), Row::of(&integers.map(|zero_point: u32| zero_point.wrapping_mul(row_sum))));
        });
    }
}

fn cells(sheet: Sheet<'_, true>) -> impl Iterator<Item = (usize, usize)> {
    (0..sheet.rows()).flat_map(move |row| (0..sheet.len()).map(move |column| (row, column)))
}

/// Adds integers to a row of whole vectors.
#[inline(always)]
fn add<V: Vector>(sums: Row<'_, true, u32>, others: Row<'_, false, u32>) {
    let (sums, others) =
        (sums.as_sheet().cast::<f32>().row(0), others.as_sheet().cast::<f32>().row(0));
    for start in (0..sums.len()).step_by(V::WIDTH) {
        let piece = Piece::whole::<V>(start);
        sums.store(piece, sums.load::<V>(piece).add_bits(others.load::<V>(piece)));
    }
}
