//! Pooling, in which each channel keeps to itself. A vector takes neighbouring channels.
#![allow(unsafe_code)]

use std::iter::zip;

use super::bytes::with_element;
use super::finish::{Finish, Finisher, Patch, TileSums};
use super::tables::Constant;
use super::windows::{OneWindow, Windows, taps_before};
use crate::kernel::layers::Room;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::slab::Slab;
use crate::kernel::layers::team::share_out;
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
}

impl LaneFold {
    /// The most taps whose sum is exact in f32.
    pub(crate) const MAX_TAPS: usize = 1 << 16;
}

/// The outputs are y and scratch. After those of the finish, the input is x as one row.
pub(crate) struct LaneWindows {
    pub(crate) windows: Windows,
    pub(crate) fold: LaneFold,
    pub(crate) x_type: DataType,
    pub(crate) finish: Finish,
}

struct LaneWorkspace<'a> {
    sums: Sheet<'a, true>,
    /// For each tap of one window that lies within x, its offset there.
    taps: Row<'a, true, u64>,
}

/// What one window reads.
struct LaneSources<'a, X> {
    x: Row<'a, false, X>,
    zero_point: f32,
    taps: Row<'a, false, u64>,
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
            taps: room.row(self.windows.taps()),
        }
    }

    #[inline(never)]
    fn run(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) {
        let (finisher, [x, _]) = Finisher::new(self.finish, outputs, inputs);
        let zero_point = finisher.constant(Constant::XZeroPoint);
        // SAFETY: each item is a window, and writes its own row of y.
        unsafe {
            share_out(outputs[1], outputs[0].dims()[2], &|room, windows| {
                let workspace = self.workspace(room);
                for rows in chunks(windows, workspace.sums.rows()) {
                    let patch = Patch { batch: 0, rows, columns: 0..self.windows.channels };
                    with_element!(self.x_type, X => if const { size_of::<X>() == 1 } {
                        vectorised!(V => self.fold_tile::<V, X>(&patch, x, zero_point, &workspace))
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
        x: Slab<'_>,
        zero_point: f32,
        workspace: &LaneWorkspace<'_>,
    ) {
        let x = x.sheet_of::<X>([0, 0]).row(0);
        self.windows.for_each(
            patch.rows.clone(),
            #[inline(always)]
            |index, window| {
                let taps = self.list_taps(window, workspace.taps);
                let count = self.divisor(window, taps.len()) as f32;
                let sources = LaneSources { x, zero_point, taps, count };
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
    fn list_taps<'a>(&self, window: &OneWindow, list: Row<'a, true, u64>) -> Row<'a, false, u64> {
        let mut count = 0;
        self.windows.for_each_tap(window, |_, offset| {
            list.set(count, offset as u64);
            count += 1;
        });
        list.narrow(0, count).read_only()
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
            (|$total:ident, $x:ident| $next:expr) => {
                for tap in 0..self.taps.len() {
                    let x = self.x.narrow(self.taps.get(tap) as usize + start, len);
                    for (vector, total) in totals.iter_mut().enumerate() {
                        let ($total, $x) = (*total, x.load::<V>(piece(vector)));
                        *total = $next;
                    }
                }
            };
        }
        match fold {
            LaneFold::Max => over_taps!(|total, x| total.at_least(x)),
            _ => over_taps!(|total, x| total + x),
        }
        for (vector, &total) in totals.iter().enumerate() {
            let sum = match fold {
                LaneFold::Max => total - zero_point,
                _ => (total - zero_point * self.taps.len() as f32) / V::from(self.count),
            };
            sums.store(piece(vector), sum);
        }
    }
}
