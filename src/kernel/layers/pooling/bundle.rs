//! Gathers the taps of neighbouring windows into one vector, where the inner axis is too short to fill it.

use super::{Taps, vector};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Row;
use crate::kernel::vector::{Indices, MAX_WIDTH, WideVector};

/// Neighbouring results that share a vector. Two vectors of the input hold one tap of each.
pub(super) struct Bundle {
    pub(super) written: Piece,
    /// Where those two vectors start, for the first tap.
    start: usize,
    pub(super) most_taps: usize,
    sources: Indices,
    counts: [f32; MAX_WIDTH],
    /// The number of each result's first tap, as the bits of an f32.
    pub(super) numbers: [f32; MAX_WIDTH],
    pub(super) divisors: [f32; MAX_WIDTH],
}

impl Bundle {
    /// A tap of each result in rows of one length, or `idle` for the results that have fewer.
    #[inline(always)]
    pub(super) fn tap<V: WideVector, const N: usize>(
        &self,
        rows: [Row<'_>; N],
        tap: usize,
        step: usize,
        idle: f32,
    ) -> [V; N] {
        let (start, len, mut taps) = (self.start + tap * step, rows[0].len(), [V::from(idle); N]);
        let has_it = vector::<V>(&self.counts).is_above(tap as i32 as f32);
        macro_rules! gather {
            (|$row:ident| $vector:expr) => {
                for (tap, $row) in taps.iter_mut().zip(rows) {
                    *tap = V::select(has_it, $vector, idle);
                }
            };
        }
        let [low, high] = [start, start + V::WIDTH];
        if high + V::WIDTH <= len {
            let [low, high] = [Piece::whole::<V>(low), Piece::whole::<V>(high)];
            gather!(|row| V::permute_pair([row.fetch(low), row.load(high)], &self.sources));
        } else if high < len {
            let [low, high] = [Piece::whole::<V>(low), Piece::within::<V>(high, len)];
            gather!(|row| V::permute_pair([row.fetch(low), row.load(high)], &self.sources));
        } else {
            gather!(|row| row.fetch::<V>(Piece::within::<V>(low, len)).permute(&self.sources));
        }
        taps
    }
}

/// Cuts the windows into bundles, each as large as one vector of results and two of taps allow.
pub(super) fn bundles(windows: &[Taps], inner: usize, width: usize) -> Vec<Bundle> {
    let reach = |some: &[Taps]| {
        let starts =
            some.iter().filter(|taps| taps.count > 0).map(|taps| taps.first as usize * inner);
        starts.clone().min().unwrap_or(0)..starts.max().unwrap_or(0) + inner
    };
    let (mut bundles, mut position) = (Vec::new(), 0);
    while position < windows.len() {
        let rest = &windows[position..];
        let fits = |&len: &usize| reach(&rest[..len]).len() <= 2 * width;
        let members = &rest[..(1..=rest.len().min(width / inner)).rfind(fits).unwrap_or(1)];
        let start = reach(members).start;
        let of_element = |index: usize| members[index / inner % members.len()];
        let source = |index| {
            (of_element(index).first as usize * inner + index % inner).saturating_sub(start)
        };
        bundles.push(Bundle {
            written: Piece { start: position * inner, count: members.len() * inner },
            start,
            most_taps: members.iter().map(|taps| taps.count as usize).fold(0, usize::max),
            sources: std::array::from_fn(|index| (source(index) % (2 * width)) as u32),
            counts: std::array::from_fn(|index| of_element(index).count as f32),
            numbers: std::array::from_fn(|index| f32::from_bits(of_element(index).number)),
            divisors: std::array::from_fn(|index| of_element(index).divisor),
        });
        position += members.len();
    }
    bundles
}
