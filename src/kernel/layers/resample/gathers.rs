//! A map along a row whose pixels are too short to fill a vector. Each lane is an output, and finds its taps by permutations.

use rustc_hash::FxHashMap;

use super::map::AxisMap;
use crate::kernel::MAX_TERMS;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Row;
use crate::kernel::vector::{Indices, MAX_WIDTH, WideVector};

/// What the lanes take from two neighbouring vectors of the input. The floats are bits, so that patterns can be compared.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(align(64))]
struct Pattern {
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
    patterns: Vec<Pattern>,
    gathers: Vec<Gather>,
    /// The number of gathers for each vector of the output, which is at least 1.
    counts: Vec<u16>,
}

impl Gathers {
    /// Takes a map of pixels of `inner` elements. Returns `None` if few lanes would be busy, or if a sum would drift.
    pub(super) fn new(map: &AxisMap, inner: usize, width: usize, fill: f32) -> Option<Self> {
        if 2 * inner > width || (0..map.outputs()).any(|output| map.taps(output).len() > MAX_TERMS)
        {
            return None;
        }
        let (len, last_start) =
            (map.outputs() * inner, (map.inputs * inner).saturating_sub(2 * width));
        let most = map.tap_count() / 2 + 2 * len.div_ceil(width);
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
            let (mut pattern, earlier) = (Pattern::default(), all.gathers.len());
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

    #[inline(always)]
    pub(super) fn apply<V: WideVector>(&self, to: Row<'_, true>, from: Row<'_>) {
        if from.len() <= 2 * V::WIDTH {
            let pair = [0, V::WIDTH].map(|start| Piece::within::<V>(start, from.len()));
            let pair = [from.load::<V>(pair[0]), from.load::<V>(pair[1])];
            return self.apply_with(
                to,
                #[inline(always)]
                |_| pair,
            );
        }
        self.apply_with::<V>(
            to,
            #[inline(always)]
            |start| {
                let both = from.narrow(start, 2 * V::WIDTH);
                [both.fetch(Piece::whole::<V>(0)), both.load(Piece::whole::<V>(V::WIDTH))]
            },
        );
    }

    #[inline(always)]
    fn apply_with<V: WideVector>(&self, to: Row<'_, true>, pair_at: impl Fn(usize) -> [V; 2]) {
        let (mut gathers, mut counts) = (&self.gathers[..], self.counts.iter());
        Piece::for_each::<V>(
            to.len(),
            #[inline(always)]
            |piece| {
                let own = gathers.split_off(..counts.next().map_or(0, |&count| count.into()));
                let own = own.expect("the counts add up to the gathers");
                let mut sum: V = floats(&self.patterns[own[0].pattern as usize].opening);
                for &Gather { start, pattern } in own {
                    let Pattern { sources, weights, .. } = &self.patterns[pattern as usize];
                    let (taps, weights) =
                        (V::permute_pair(pair_at(start as usize), sources), floats::<V>(weights));
                    sum = V::select(weights.is_above(0.0), taps.mul_add(weights, sum), sum);
                }
                to.prefetch(piece);
                to.store(piece, sum);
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
