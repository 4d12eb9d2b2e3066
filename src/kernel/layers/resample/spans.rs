//! A map along a row, as weighted sums of stretches of it.

use std::iter::zip;

use super::map::{AxisMap, Tap};
use super::weigh::{copy_or_fill, weigh};
use crate::kernel::layers::number::Float;
use crate::kernel::layers::row::Sheet;
use crate::kernel::vector::WideVector;

/// Neighbouring pixels whose taps are neighbours too, and have the same weights.
#[derive(Clone, Copy)]
struct Span {
    first: u32,
    pixels: u32,
    /// Its first tap, and their number.
    first_tap: usize,
    taps: u32,
}

pub(super) struct Spans {
    spans: Vec<Span>,
    /// The taps of each span's first pixel.
    taps: Vec<Tap>,
    /// The elements in a pixel.
    inner: usize,
}

impl Spans {
    pub(super) fn new(map: &AxisMap, inner: usize) -> Self {
        let mut all = Self { spans: Vec::new(), taps: Vec::new(), inner };
        let follows = |(before, own): (&Tap, &Tap)| {
            before.source + 1 == own.source && before.weight == own.weight
        };
        for output in 0..map.outputs() {
            let taps = map.taps(output);
            match all.spans.last_mut() {
                Some(span)
                    if span.taps as usize == taps.len()
                        && zip(map.taps(output - 1), taps).all(follows) =>
                {
                    span.pixels += 1
                }
                _ => {
                    all.spans.push(Span {
                        first: output as u32,
                        pixels: 1,
                        first_tap: all.taps.len(),
                        taps: taps.len() as u32,
                    });
                    all.taps.extend_from_slice(taps);
                }
            }
        }
        all
    }

    /// The time of a row, in vectors that could be copied in it. Starting a span counts as one.
    pub(super) fn cost(&self, width: usize) -> usize {
        let of = |span: &Span| {
            1 + span.taps.max(1) as usize * (span.pixels as usize * self.inner).div_ceil(width)
        };
        self.spans.iter().map(of).sum()
    }

    #[inline(always)]
    pub(super) fn apply<V: WideVector>(&self, to: Sheet<'_, true>, from: Sheet<'_>, fill: f32) {
        for span in &self.spans {
            let (len, taps) = (
                span.pixels as usize * self.inner,
                &self.taps[span.first_tap..][..span.taps as usize],
            );
            let to = to.narrow_columns(span.first as usize * self.inner, len);
            // A margin of one element is not worth a partial vector.
            if len == 1 && taps.len() <= 1 {
                for row in 0..to.rows() {
                    let copy = |tap: &Tap| from.row(row).get(tap.source as usize) * tap.weight;
                    to.row(row).set(0, taps.first().map_or(fill, copy));
                }
                continue;
            }
            weigh::<V, f32>(
                to,
                taps,
                fill,
                #[inline(always)]
                |source| from.narrow_columns(source * self.inner, len),
            );
        }
    }

    /// Applies a map that [only copies](AxisMap::only_copies), to numbers of any type.
    #[inline(always)]
    pub(super) fn copy<V: WideVector, T: Float>(
        &self,
        to: Sheet<'_, true, T>,
        from: Sheet<'_, false, T>,
        fill: f32,
    ) {
        for span in &self.spans {
            let len = span.pixels as usize * self.inner;
            let source = (span.taps > 0).then(|| self.taps[span.first_tap].source as usize);
            let from = source.map(|source| from.narrow_columns(source * self.inner, len));
            copy_or_fill::<V, T>(
                to.narrow_columns(span.first as usize * self.inner, len),
                from,
                fill,
            );
        }
    }

    pub(super) fn footprint(&self) -> usize {
        size_of_val(&self.spans[..]) + size_of_val(&self.taps[..])
    }
}
