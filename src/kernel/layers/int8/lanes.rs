//! Windows in which each channel keeps to itself: pooling, and a depthwise convolution. A vector takes neighbouring channels.
#![allow(unsafe_code)]

use std::iter::zip;

use super::bytes::with_element;
use super::finish::{Finish, Finisher, Patch, TileSums};
use super::shares::share_out;
use super::tables::Constant;
use super::windows::{OneWindow, Windows, taps_before};
use crate::kernel::layers::Room;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::slab::Slab;
use crate::kernel::layers::work::{Sources, Targets, TileKernel, vectorised};
use crate::kernel::vector::{Vector, WideVector};
use crate::{DataType, Result};

/// The sums of a tile stay in the first cache.
const TILE_ELEMENTS: usize = 2048;

/// This many vectors of channels share the work of finding each tap.
const VECTORS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LaneFold {
    Max,
    AverageWithPadding,
    AverageWithoutPadding,
    /// The sum of the products with weights.
    Weighted,
}

impl LaneFold {
    /// The most taps whose sum is exact in f32.
    pub(crate) fn max_taps(self) -> usize {
        if self == Self::Weighted { 1 << 8 } else { 1 << 16 }
    }
}

/// The outputs are y and scratch. After those of the finish, the inputs are x as one row, and any weights as f32 of dims
/// `[taps, channels]`, less their zero points.
pub(crate) struct LaneWindows {
    pub(crate) windows: Windows,
    pub(crate) fold: LaneFold,
    pub(crate) x_type: DataType,
    pub(crate) finish: Finish,
}

struct LaneWorkspace<'a> {
    sums: Sheet<'a, true>,
    /// For each tap of one window that lies within x, its offset there and its number.
    taps: Sheet<'a, true, u64>,
}

/// What one window reads.
struct LaneSources<'a, X> {
    x: Row<'a, false, X>,
    zero_point: f32,
    weights: Option<Sheet<'a>>,
    taps: Sheet<'a, false, u64>,
    /// What an average divides by.
    count: f32,
}

impl TileKernel for LaneWindows {
    const NAME: &'static str = "native:int8_lanes";

    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        self.run(outputs, inputs);
        Ok(())
    }
}

impl LaneWindows {
    /// The bytes that each thread needs.
    pub(crate) fn scratch_size(&self) -> usize {
        Room::size_for(|room| self.workspace(room))
    }

    fn workspace<'a>(&self, room: &mut Room<'a>) -> LaneWorkspace<'a> {
        let channels = self.windows.channels;
        LaneWorkspace {
            sums: room.sheet(TILE_ELEMENTS.div_ceil(channels), channels),
            taps: room.sheet(self.windows.taps(), 2),
        }
    }

    #[inline(never)]
    fn run(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) {
        let (finisher, sources) = Finisher::new(self.finish, outputs, inputs);
        let zero_point = finisher.constant(Constant::XZeroPoint);
        // SAFETY: each item is a window, and writes its own row of y.
        unsafe {
            share_out(outputs[1], outputs[0].dims()[2], &|room, windows| {
                let workspace = self.workspace(room);
                for rows in chunks(windows, workspace.sums.rows()) {
                    let patch = Patch { batch: 0, rows, columns: 0..self.windows.channels };
                    with_element!(self.x_type, X => if const { size_of::<X>() == 1 } {
                        vectorised!(V => self.fold_tile::<V, X>(&patch, sources, zero_point, &workspace))
                    });
                    finisher.write(&patch, TileSums::Floats(workspace.sums.read_only()));
                }
            })
        }
    }

    #[inline(always)]
    fn fold_tile<V: Vector, X: Float>(
        &self,
        patch: &Patch,
        [x, weights]: [Slab<'_>; 2],
        zero_point: f32,
        workspace: &LaneWorkspace<'_>,
    ) {
        let (x, weights) =
            (x.sheet_of::<X>([0, 0]).row(0), weights.present().map(|it| it.sheet(0)));
        self.windows.for_each(
            patch.rows.clone(),
            #[inline(always)]
            |index, window| {
                let taps = self.list_taps(window, workspace.taps);
                let count = self.divisor(window, taps.rows()) as f32;
                let sources = LaneSources { x, zero_point, weights, taps, count };
                let (sums, mut start) = (workspace.sums.row(index), 0);
                while sums.len() - start >= VECTORS * V::WIDTH {
                    sources.fold::<V, VECTORS>(
                        self.fold,
                        sums.narrow(start, VECTORS * V::WIDTH),
                        start,
                    );
                    start += VECTORS * V::WIDTH;
                }
                Piece::for_each::<V>(
                    sums.len() - start,
                    #[inline(always)]
                    |Piece { start: rest, count }| {
                        sources.fold::<V, 1>(
                            self.fold,
                            sums.narrow(start + rest, count),
                            start + rest,
                        )
                    },
                );
            },
        );
    }

    #[inline(always)]
    fn list_taps<'a>(
        &self,
        window: &OneWindow,
        list: Sheet<'a, true, u64>,
    ) -> Sheet<'a, false, u64> {
        let mut count = 0;
        self.windows.for_each_line(window, |first, offset| {
            for tap in 0..window.taps[2].len() {
                list.row(count).set(0, (offset + tap * self.windows.tap_strides[2]) as u64);
                list.row(count).set(1, (first + tap) as u64);
                count += 1;
            }
        });
        list.narrow_rows(0, count).read_only()
    }

    /// An average with padding counts all taps but those that rounding up has put past the padding.
    #[inline(always)]
    fn divisor(&self, window: &OneWindow, taps_within: usize) -> usize {
        match self.fold == LaneFold::AverageWithPadding && !window.is_whole {
            true => zip(&self.windows.axes, window.position)
                .map(|(axis, at)| taps_before(axis, at, axis.padded() - axis.overhang))
                .product(),
            false => taps_within,
        }
    }
}

impl<X: Float> LaneSources<'_, X> {
    /// Computes N vectors of sums, for the channels from `start` on.
    #[inline(always)]
    fn fold<V: Vector, const N: usize>(&self, fold: LaneFold, sums: Row<'_, true>, start: usize) {
        let (len, zero_point) = (sums.len(), V::from(self.zero_point));
        let piece = |vector| Piece::within::<V>(vector * V::WIDTH, len);
        let mut totals = [V::from(if fold == LaneFold::Max { f32::NEG_INFINITY } else { 0.0 }); N];
        macro_rules! over_taps {
            (|$total:ident, $x:ident, $weight:pat_param| $next:expr) => {
                for tap in 0..self.taps.rows() {
                    let [offset, number] = [0, 1].map(|at| self.taps.row(tap).get(at) as usize);
                    let x = self.x.narrow(offset + start, len);
                    for (vector, total) in totals.iter_mut().enumerate() {
                        let ($total, $x, $weight) =
                            (*total, x.load::<V>(piece(vector)), (number, piece(vector)));
                        *total = $next;
                    }
                }
            };
        }
        match self.weights {
            Some(weights) => over_taps!(|total, x, (tap, piece)| {
                (x - zero_point)
                    .mul_add(weights.row(tap).narrow(start, len).load::<V>(piece), total)
            }),
            None if fold == LaneFold::Max => over_taps!(|total, x, _| total.at_least(x)),
            None => over_taps!(|total, x, _| total + x),
        }
        for (vector, &total) in totals.iter().enumerate() {
            let sum = match fold {
                LaneFold::Weighted => total,
                LaneFold::Max => total - zero_point,
                _ => (total - zero_point * self.taps.rows() as f32) / V::from(self.count),
            };
            sums.store(piece(vector), sum);
        }
    }
}
