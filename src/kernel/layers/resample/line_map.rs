//! A map along a line. Each stretch of the line runs as spans or as gathers, whichever is quicker there.

use std::ops::Range;

use super::gathers::Gathers;
use super::map::AxisMap;
use super::spans::Spans;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::row::Sheet;
use crate::kernel::vector::{Vector, WideVector, with_vector};

/// A copy of fewer vectors does not repay a stretch of its own.
const MIN_INTERIOR: usize = 4;

enum LineMethod {
    Spans(Spans),
    Gathers(Gathers),
}

struct LineStretch {
    /// Its elements in a line of the output.
    columns: Range<usize>,
    method: LineMethod,
}

pub(super) struct LineMap(Vec<LineStretch>);

impl LineMap {
    /// Takes a map of pixels of `inner` elements.
    pub(super) fn new(map: &AxisMap, inner: usize, fill: f32) -> Self {
        let (width, interior) = (with_vector!(V => V::WIDTH), map.longest_copy());
        let stretch = |map: &AxisMap, pixels: Range<usize>| {
            let spans = Spans::new(map, inner);
            let gathers = Gathers::new(map, inner, width, fill, (spans.cost(width) - 1) / 2);
            let method = gathers.map_or(LineMethod::Spans(spans), LineMethod::Gathers);
            LineStretch { columns: pixels.start * inner..pixels.end * inner, method }
        };
        if interior.len() * inner < MIN_INTERIOR * width || 4 * interior.len() < map.outputs() {
            return Self(vec![stretch(map, 0..map.outputs())]);
        }
        // The interior of a padded image goes first, so that its margins find their lines in the cache.
        let parts = [interior.clone(), 0..interior.start, interior.end..map.outputs()];
        let parts = parts.into_iter().filter(|pixels| !pixels.is_empty());
        Self(parts.map(|pixels| stretch(&map.narrow(pixels.clone()), pixels)).collect())
    }

    pub(super) fn gathers(&self) -> bool {
        self.0.iter().any(|stretch| matches!(stretch.method, LineMethod::Gathers(_)))
    }

    #[inline(always)]
    pub(super) fn apply<V: WideVector>(&self, to: Sheet<'_, true>, from: Sheet<'_>, fill: f32) {
        for LineStretch { columns, method } in &self.0 {
            let to = to.narrow_columns(columns.start, columns.len());
            match method {
                LineMethod::Spans(spans) => spans.apply::<V>(to, from, fill),
                LineMethod::Gathers(gathers) => gathers.apply::<V>(to, from),
            }
        }
    }

    /// Applies a map that [only copies](AxisMap::only_copies) and has no [gathers](Self::gathers), to numbers of any type.
    #[inline(always)]
    pub(super) fn copy<V: WideVector, T: Float>(
        &self,
        to: Sheet<'_, true, T>,
        from: Sheet<'_, false, T>,
        fill: f32,
    ) {
        for LineStretch { columns, method } in &self.0 {
            let LineMethod::Spans(spans) = method else { unreachable!("it has no gathers") };
            spans.copy::<V, T>(to.narrow_columns(columns.start, columns.len()), from, fill);
        }
    }

    pub(super) fn footprint(&self) -> usize {
        let of = |stretch: &LineStretch| match &stretch.method {
            LineMethod::Spans(spans) => spans.footprint(),
            LineMethod::Gathers(gathers) => gathers.footprint(),
        };
        size_of_val(&self.0[..]) + self.0.iter().map(of).sum::<usize>()
    }
}
