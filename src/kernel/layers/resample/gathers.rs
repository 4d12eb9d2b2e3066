//! A map along a row whose pixels are too short to fill a vector. Each lane is an output, and finds its taps by permutations.

use rustc_hash::FxHashMap;

use super::map::AxisMap;
use crate::kernel::MAX_TERMS;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::vector::{Indices, MAX_WIDTH, WideVector};

/// What the lanes take from two neighbouring vectors of the input. The floats are bits, so that patterns can be compared.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(align(64))]
struct LaneTaps {
    sources: Indices,
    /// It is 0 for a lane that takes nothing.
    weights: [u32; MAX_WIDTH],
    /// For the first gather of a vector, what each sum starts from.
    opening: [u32; MAX_WIDTH],
}

#[derive(Clone, Copy)]
struct Gather {
    /// Where the two vectors start.
    start: u32,
    pattern: u32,
}

pub(super) struct Gathers {
    /// Most maps repeat themselves, and so have few of these.
    patterns: Vec<LaneTaps>,
    gathers: Vec<Gather>,
    /// The number of gathers for each vector of the output, which is at least 1.
    counts: Vec<u16>,
}

impl Gathers {
    /// Takes a map of pixels of `inner` elements. Returns `None` if it would need over `most` gathers, or if a sum would drift.
    pub(super) fn new(
        map: &AxisMap,
        inner: usize,
        width: usize,
        fill: f32,
        most: usize,
    ) -> Option<Self> {
        if 2 * inner > width || (0..map.outputs()).any(|output| map.taps(output).len() > MAX_TERMS)
        {
            return None;
        }
        let (len, last_start) =
            (map.outputs() * inner, (map.inputs * inner).saturating_sub(2 * width));
        let mut all = Self { patterns: Vec::new(), gathers: Vec::new(), counts: Vec::new() };
        let mut known = FxHashMap::default();
        for first in (0..len).step_by(width) {
            let taps_of = |element: usize| {
                let at = move |source: u32| source as usize * inner + element % inner;
                map.taps(element / inner)
                    .iter()
                    .map(move |tap| (at(tap.source), tap.weight))
                    .peekable()
            };
            let mut lanes = Vec::from_iter((first..len.min(first + width)).map(taps_of));
            let (mut pattern, earlier) = (LaneTaps::default(), all.gathers.len());
            for (opening, taps) in pattern.opening.iter_mut().zip(&mut lanes) {
                // Adding to -0 changes nothing, not even the sign of a zero.
                *opening = if taps.peek().is_some() { -0.0 } else { fill }.to_bits();
            }
            loop {
                let lowest = lanes.iter_mut().filter_map(|taps| Some(taps.peek()?.0)).min();
                if lowest.is_none() && all.gathers.len() > earlier {
                    break;
                }
                let start = lowest.unwrap_or(0).min(last_start);
                for (lane, taps) in lanes.iter_mut().enumerate() {
                    if let Some((source, weight)) =
                        taps.next_if(|&(source, _)| source < start + 2 * width)
                    {
                        (pattern.sources[lane], pattern.weights[lane]) =
                            ((source - start) as u32, weight.to_bits());
                    }
                }
                let number =
                    *known.entry(std::mem::take(&mut pattern)).or_insert_with_key(|&new| {
                        all.patterns.push(new);
                        all.patterns.len() - 1
                    });
                all.gathers.push(Gather { start: start as u32, pattern: number as u32 });
            }
            all.counts.push((all.gathers.len() - earlier) as u16);
            if all.gathers.len() > most {
                return None;
            }
        }
        Some(all)
    }

    /// Maps some rows. Each gather goes down all of them, so that its pattern stays in registers.
    #[inline(always)]
    pub(super) fn apply<V: WideVector>(&self, to: Sheet<'_, true>, from: Sheet<'_>) {
        let (from, len) = (from.narrow_rows(0, to.rows()), from.len());
        if len < 2 * V::WIDTH {
            let [low, high] = [Piece::within::<V>(0, len), Piece::within::<V>(V::WIDTH, len)];
            return self.apply_with::<V>(
                to,
                from,
                len,
                #[inline(always)]
                |row| [row.fetch(low), row.load(high)],
            );
        }
        let [low, high] = [Piece::whole::<V>(0), Piece::whole::<V>(V::WIDTH)];
        self.apply_with::<V>(
            to,
            from,
            2 * V::WIDTH,
            #[inline(always)]
            |row| [row.fetch(low), row.load(high)],
        );
    }

    /// `load` takes the `reach` elements of a row that a gather reads.
    #[inline(always)]
    fn apply_with<V: WideVector>(
        &self,
        to: Sheet<'_, true>,
        from: Sheet<'_>,
        reach: usize,
        load: impl Fn(Row<'_>) -> [V; 2],
    ) {
        let (mut first, mut vector) = (0, 0);
        Piece::for_each::<V>(
            to.len(),
            #[inline(always)]
            |piece| {
                let own = &self.gathers[first..][..self.counts[vector].into()];
                (first, vector) = (first + own.len(), vector + 1);
                let (to, piece) =
                    (to.narrow_columns(piece.start, piece.count), Piece { start: 0, ..piece });
                for (index, &Gather { start, pattern }) in own.iter().enumerate() {
                    let LaneTaps { sources, weights, opening } = self.patterns[pattern as usize];
                    let (weights, opening) = (floats::<V>(&weights), floats::<V>(&opening));
                    let (from, takes) =
                        (from.narrow_columns(start as usize, reach), weights.is_above(0.0));
                    for row in 0..to.rows() {
                        let (to, taps) =
                            (to.row(row), V::permute_pair(load(from.row(row)), &sources));
                        let sum = if index == 0 { opening } else { to.load(piece) };
                        to.prefetch(piece);
                        to.store(piece, V::select(takes, taps.mul_add(weights, sum), sum));
                    }
                }
            },
        );
    }

    pub(super) fn footprint(&self) -> usize {
        size_of_val(&self.patterns[..])
            + size_of_val(&self.gathers[..])
            + size_of_val(&self.counts[..])
    }
}

#[inline(always)]
fn floats<V: WideVector>(bits: &[u32; MAX_WIDTH]) -> V {
    Row::of(bits).as_sheet().cast::<f32>().row(0).load(Piece::whole::<V>(0))
}
