//! The copies that oneDNN's reorders crash on or get wrong. Concat and sum are made of reorders.
//!
//! A reorder reduces two layouts to a list of loops, and chooses its code by them. So the faults
//! are stated over the same list. The family refuses them, and the planner steers round them.

use crate::DataType;
use crate::primitive::memory::MemoryLayout;
use crate::runtime::cpu::IS_ARM;

/// A reorder cuts a long loop into blocks of this many elements.
const BLOCK: usize = 16;

/// Three quarters of the smallest first-level cache. A longer run is blocked for the cache.
const CACHED_SIZE: usize = 12 << 10;

/// A reorder keeps its loops in a table of 12, and writes one entry past the last.
const MAX_LOOPS: usize = 11;

/// From this many elements on, AVX-512 has a reorder of its own for transposing.
const LARGE_TRANSPOSITION: usize = 48 << 10;

/// `jit:blk` transposes tiles that have one of these sides.
const TILE_SIDES: &[usize] = if IS_ARM { &[4, 8, 16, 32, 64] } else { &[8, 16] };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CopyFault {
    /// The table overflows.
    TooManyLoops(usize),
    /// Blocking moves the only loop behind one that does not exist, and then divides by that one's
    /// length. A copy of just the `whole` first elements works, and so does one of the rest.
    RaggedScatter { whole: usize },
    /// `jit:blk` takes the loops around a tile for one, and so reads and writes gaps.
    GappedTiles,
    /// The AVX-512 transposition takes its destination's innermost stride for 1.
    SpreadTransposition,
    /// A direct copy runs over the padding, with a last vector sized as if there were none.
    PaddedTail,
}

/// A copy of all of `from`, into a part of `to` that starts on a block.
pub(crate) struct Transfer<'a> {
    pub(crate) from: &'a MemoryLayout,
    pub(crate) to: &'a MemoryLayout,
    /// Of the source and the destination.
    pub(crate) types: [DataType; 2],
    /// Whether there is a scale or a sum.
    pub(crate) computes: bool,
}

/// A count, and the step in each tensor.
#[derive(Clone, Copy, Default)]
pub(super) struct Loop {
    pub(super) count: usize,
    pub(super) from: usize,
    pub(super) to: usize,
}

impl CopyFault {
    /// The fault of a copy between plain layouts. `Err` if oneDNN cannot even describe them.
    pub(crate) fn of_strided(
        dims: &[usize],
        [from, to]: [&[usize]; 2],
        types: [DataType; 2],
        computes: bool,
    ) -> crate::Result<Option<Self>> {
        let layout = |strides| MemoryLayout::strided(dims, strides, Vec::new());
        Ok(Transfer { from: &layout(from)?, to: &layout(to)?, types, computes }.fault())
    }

    /// What the copy does, and what would work.
    pub(crate) fn describe(self) -> (String, String) {
        let (what, instead) = match self {
            Self::TooManyLoops(count) => {
                let instead = "go in steps that keep more axes together";
                return (format!("in {count} nested loops"), instead.into());
            }
            Self::RaggedScatter { whole } => {
                let instead = format!("copy {whole} elements, and then the rest");
                return ("by one stride that 4 divides".into(), instead);
            }
            Self::GappedTiles => (
                "by transposing tiles that lie apart along several axes",
                "copy along one outer axis at a time",
            ),
            Self::SpreadTransposition => (
                "by transposing into elements that lie apart",
                "transpose into a layout without gaps first",
            ),
            Self::PaddedTail => {
                ("with padded blocks that end inside a vector", "go through a plain layout")
            }
        };
        (what.into(), instead.into())
    }
}

impl Transfer<'_> {
    pub(crate) fn fault(&self) -> Option<CopyFault> {
        let Self { from, to, types, computes } = *self;
        let is_long = |count: usize| count > CACHED_SIZE / types[0].size();
        let all_loops = self.loops();
        let is_padded = |layout: &MemoryLayout| {
            (from.dims.iter().enumerate()).any(|(axis, dim)| dim % layout.cell_dim(axis) != 0)
        };
        if is_padded(from) || is_padded(to) {
            // Loops are not merged next to padding, and only a long one is cut for the cache.
            let cuts = if all_loops.iter().any(|each| is_long(each.count)) { 3 } else { 1 };
            let vector = if from.cell_len() < 16 { 8 } else { 16 };
            let ends_inside_vector = from.cell_len() >= 8 && !from.len.is_multiple_of(vector);
            return match all_loops.len() {
                count if count + cuts > MAX_LOOPS => Some(CopyFault::TooManyLoops(count)),
                _ if from.blocks == to.blocks && ends_inside_vector && !computes => {
                    Some(CopyFault::PaddedTail)
                }
                _ => None,
            };
        }

        let moves_f32 = types == [DataType::F32; 2] && !computes;
        match merged(all_loops)[..] {
            ref loops if loops.len() + 3 > MAX_LOOPS => Some(CopyFault::TooManyLoops(loops.len())),
            // An axis of size 1 with a shorter stride, as in a concat, stays on as a second loop.
            [Loop { count, from: 1, to: step }]
                if step.is_multiple_of(4)
                    && to.strides.iter().all(|&stride| stride >= step)
                    && is_long(count)
                    && !count.is_multiple_of(BLOCK) =>
            {
                Some(CopyFault::RaggedScatter { whole: count - count % BLOCK })
            }
            [columns, rows, ref outer @ ..] if moves_f32 => {
                let is_tile = [columns.to, rows.from] == [1, 1]
                    && [columns.from, rows.to] == [rows.count, columns.count]
                    && [columns, rows].iter().any(|side| TILE_SIDES.contains(&side.count));
                let is_dense = from.blocks.is_empty() && !from.has_gaps() && !from.broadcasts();
                if is_tile && outer.len() > 1 && outer.iter().all(|each| each.from == each.to) {
                    Some(CopyFault::GappedTiles)
                } else {
                    let spreads = columns.to > 1 && columns.from > 1;
                    (spreads && is_dense && from.len >= LARGE_TRANSPOSITION)
                        .then_some(CopyFault::SpreadTransposition)
                }
            }
            _ => None,
        }
    }

    /// A loop for each axis, and one more wherever a block of either layout cuts it.
    fn loops(&self) -> Vec<Loop> {
        let mut loops = Vec::new();
        for (axis, &dim) in self.from.dims.iter().enumerate() {
            let mut periods = vec![1];
            periods.extend([self.from, self.to].iter().flat_map(|layout| layout.periods(axis)));
            periods.sort_unstable();
            periods.dedup();
            for (index, &period) in periods.iter().enumerate() {
                let count = periods.get(index + 1).unwrap_or(&dim).div_ceil(period);
                let [from, to] = [self.from, self.to].map(|each| each.offset_along(axis, period));
                loops.push(Loop { count, from, to });
            }
        }
        loops
    }
}

/// The loops that move, in the destination's order, with those joined that continue each other.
fn merged(mut loops: Vec<Loop>) -> Vec<Loop> {
    loops.retain(|each| each.count > 1);
    loops.sort_by_key(|each| each.to);
    loops.dedup_by(|outer, inner| {
        let continues = [inner.from, inner.to].map(|step| step.saturating_mul(inner.count))
            == [outer.from, outer.to];
        if continues {
            inner.count *= outer.count;
        }
        continues
    });
    loops
}
