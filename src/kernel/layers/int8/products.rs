//! Convolutions and products of matrices on our exact product of bytes.
//!
//! A thread copies the windows of a few rows of y, multiplies them by one panel of weights after another, and finishes
//! each tile of sums while it is in the cache. The product takes u8 by i8, so other types are shifted by 128, and so are
//! their zero points. With x' and w' for the factors less their zero points, Σx'w' = Σxw − Σzₓw − z_w·Σx'.
#![allow(unsafe_code)]

use std::ops::Range;

use super::bytes::{SIGN, fill, flip_signs};
use super::finish::{Finish, Finisher, Patch, TileSums, region_of};
use super::panels::QUAD;
use super::shares::share_out;
use super::tables::{ChannelTable, Constant};
use super::windows::Windows;
use crate::kernel::layers::Room;
use crate::kernel::layers::integer::multiply;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::prefetcher::{Prefetcher, Stripes};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::tile_product::Writing::Overwrite;
use crate::kernel::layers::work::{Sources, Targets, TileKernel, vectorised};
use crate::kernel::vector::{LINE, MAX_WIDTH, Vector, WideVector};
use crate::{DataType, Result};

/// An i32 holds this many products of 255 by 255. Longer sums are added up in f64.
const MAX_EXACT_TERMS: usize = 1 << 15;

/// A tile has up to this many rows, so that its sums stay in the first cache.
const MAX_TILE_ROWS: usize = 60;
/// The product keeps this many rows in registers.
const ROW_STEP: usize = 6;
/// The copied windows of a tile take about this many bytes at most.
const MAX_COPIED_SIZE: usize = 1 << 19;

/// A line of taps up to this long is copied by one move, which runs into the next line's place.
const SHORT_LINE: usize = 32;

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
    /// A row of x's zero point, and its product with a panel.
    zero_points: Sheet<'a, true, u8>,
    zero_point_sums: Sheet<'a, true, u32>,
    /// For each part of a long sum, the sum of each row of x'.
    row_sums: Sheet<'a, true, u32>,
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
        let pitch =
            (self.terms().saturating_add(SHORT_LINE).div_ceil(LINE) | 1).saturating_mul(LINE);
        ProductWorkspace {
            copied: room.sheet(rows, pitch),
            sums: room.sheet(rows, self.width),
            zero_points: room.sheet(1, pitch.min(MAX_EXACT_TERMS)),
            zero_point_sums: room.sheet(1, self.width),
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
                    let [residual, y] = finisher.regions(&patch);
                    workspace.prefetcher.aim_at([
                        residual,
                        y,
                        next.unwrap_or_default(),
                        Stripes::default(),
                    ]);
                    let factors = a.map(|a| [a, panels.sheet_of([matrix, index])]);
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
            let all = x.narrow(rows.start * pitch, (count - 1) * pitch + terms);
            // SAFETY: `narrow` has checked the end of the last row.
            unsafe { all.narrow(0, terms).repeated(count, pitch) }
        } else {
            let copied = workspace.copied.narrow_rows(0, count);
            vectorised!(V => self.copy_windows(x, rows, zero_point, copied));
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

    #[inline(always)]
    fn copy_windows(
        &self,
        x: Row<'_, false, u8>,
        rows: Range<usize>,
        zero_point: u8,
        to: Sheet<'_, true, u8>,
    ) {
        let (terms, channels, stride) = (self.terms(), self.channels, self.windows.tap_strides[2]);
        let (is_signed, has_lines) = (self.x_type == DataType::I8, stride == channels);
        let [depth, height, width] = self.windows.axes.map(|axis| axis.kernel);
        let has_short_lines = has_lines && depth == 1 && width * channels <= SHORT_LINE;
        let reach =
            (height - 1).saturating_mul(self.windows.tap_strides[1]).saturating_add(SHORT_LINE);
        let short_end = x.len().saturating_sub(reach);
        self.windows.for_each(
            rows,
            #[inline(always)]
            |index, window| {
                let (to, taps) = (to.row(index), window.taps[2].len());
                if window.is_whole && has_short_lines && window.origin < short_end {
                    return self.copy_short_lines(x.narrow(window.origin, reach), to);
                }
                if !window.is_whole {
                    fill(to.narrow(0, terms), zero_point ^ if is_signed { SIGN } else { 0 });
                }
                let (count, len) = if has_lines { (1, taps * channels) } else { (taps, channels) };
                self.windows.for_each_line(
                    window,
                    #[inline(always)]
                    |first, offset| {
                        for tap in 0..count {
                            let from = x.narrow(offset + tap * stride, len);
                            to.narrow((first + tap) * channels, len).copy_from(from);
                        }
                    },
                );
            },
        );
        if is_signed {
            flip_signs(to.flat());
        }
    }

    /// Copies a whole window of an image with few channels, where a call of `memmove` for each line would cost more than the
    /// product. `x` starts at the window.
    #[inline(always)]
    fn copy_short_lines(&self, x: Row<'_, false, u8>, to: Row<'_, true, u8>) {
        let ([_, height, width], stride) = (&self.windows.axes, self.windows.tap_strides[1]);
        let (len, mut start, mut offset) = (width.kernel * self.channels, 0, 0);
        for _ in 0..height.kernel {
            to.narrow(start, SHORT_LINE).copy_from(x.narrow(offset, SHORT_LINE));
            (start, offset) = (start + len, offset.wrapping_add(stride));
        }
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
        let len = patch.columns.len().next_multiple_of(MAX_WIDTH);
        let sums = workspace.sums.narrow_rows(0, patch.rows.len()).narrow_columns(0, len);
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
                self.subtract_x_zero_point(integers, panel, workspace);
                if self.corrects_weights() {
                    let zero_points = finisher.table(ChannelTable::WeightsZeroPoint, patch);
                    self.subtract_weights_zero_points(
                        integers,
                        zero_points,
                        workspace.row_sums.row(part),
                    );
                }
                if totals.rows() == 0 {
                    return TileSums::Integers(sums.read_only());
                }
                for (row, column) in cells(sums) {
                    let sum = f64::from(integers.row(row).get(column) as i32);
                    totals.row(row).set(column, totals.row(row).get(column) + sum);
                }
            }
        }
        cells(sums).for_each(|(row, column)| {
            sums.row(row).set(column, totals.row(row).get(column) as f32)
        });
        TileSums::Floats(sums.read_only())
    }

    fn subtract_x_zero_point(
        &self,
        sums: Sheet<'_, true, u32>,
        panel: Sheet<'_, false, u8>,
        workspace: &ProductWorkspace<'_>,
    ) {
        let zero_points = workspace.zero_points.narrow_columns(0, panel.rows() * QUAD).read_only();
        if zero_points.row(0).get(0) == 0 {
            return;
        }
        let products = workspace.zero_point_sums.narrow_columns(0, sums.len());
        multiply(products, zero_points, panel, Overwrite, &workspace.prefetcher);
        let products = products.row(0);
        vectorised!(V => {
            (0..products.len()).for_each(|column| products.set(column, products.get(column).wrapping_neg()));
            for row in 0..sums.rows() {
                add::<V>(sums.row(row), products.read_only());
            }
        });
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
