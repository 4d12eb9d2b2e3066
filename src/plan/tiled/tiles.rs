//! Cuts a nest into tiles: the unit of work for a thread, and the size of its scratch.

use std::mem;

use smallvec::smallvec;

use super::nest::Nest;
use crate::plan::place::Few;

/// A tile spans at least this many positions of each place's fastest dim, so that it uses whole cache lines.
const MIN_RUN: usize = 64;
/// Kernels take short rows four at a time, so a tile holds a multiple of four. Long rows are not rounded so,
/// since that would only unbalance the threads.
const ROW_GROUP: usize = 4;
const LONG_ROW: usize = 1024;

impl Nest {
    /// Cuts this simplified nest into nests of about `budget` elements, whose loops cover it. There is more
    /// than one where the tiles do not divide a dim. If anything was cut, each passes through `finish`.
    pub(super) fn tiles(self, budget: usize, finish: fn(Self) -> Self) -> Few<Self, 2> {
        if self.volume() <= budget {
            return smallvec![self];
        }
        let extents = self.tile_extents(budget);
        let tile_dims: Few<_> = (0..self.dims.len()).map(Some).collect();
        let mut tiles: Few<_, 2> = smallvec![self];
        for (axis, &extent) in extents.iter().enumerate() {
            for index in (0..tiles.len()).rev() {
                if let Some(rest) = tiles[index].cut(axis, extent) {
                    tiles.insert(index + 1, rest);
                }
            }
        }
        tiles.iter_mut().for_each(|nest| *nest = finish(mem::take(nest).keep(&tile_dims)));
        tiles
    }

    /// Cuts an axis into pieces of `extent` positions, which a new last dim counts, and returns any remainder.
    pub(crate) fn cut(&mut self, axis: usize, extent: usize) -> Option<Self> {
        let dim = self.dims[axis];
        if extent >= dim {
            return None;
        }
        let rest = dim % extent;
        let last = (rest > 0).then(|| self.narrow(axis, dim - rest, rest).repeat(axis, extent, 1));
        self.dims[axis] = extent;
        *self = mem::take(self).repeat(axis, extent, dim / extent);
        last
    }

    fn tile_extents(&self, budget: usize) -> Few<usize> {
        let mut extents: Few<_> = smallvec![1; self.dims.len()];
        if let Some(lane) = self.lane {
            extents[lane] = self.dims[lane];
        }
        let mut fastest: Few<_> = self
            .places
            .iter()
            .filter(|place| !self.repeats(place, None))
            .filter_map(|place| self.fastest_dim(place))
            .collect();
        fastest.dedup();
        for &axis in fastest.iter().take(2) {
            extents[axis] = extents[axis].max(self.dims[axis].min(MIN_RUN));
        }
        for (axis, &dim) in self.dims.iter().enumerate().rev() {
            let others = extents.iter().product::<usize>() / extents[axis];
            let room = (budget / others).max(extents[axis]);
            let even = dim.div_ceil(dim.div_ceil(room));
            let granule = match fastest.contains(&axis) {
                true => MIN_RUN,
                false if others < LONG_ROW => ROW_GROUP,
                false => 1,
            };
            extents[axis] =
                if room >= granule { even.next_multiple_of(granule).min(dim) } else { even };
        }
        extents
    }
}

#[cfg(test)]
mod tests {
    use crate::DataType::F32;
    use crate::plan::{Base, Nest, Place};

    #[test]
    fn a_few_long_rows_are_cut_evenly_and_short_ones_in_fours() {
        let rows_of_halves = |dims: [usize; 2]| {
            let nest = Nest::new(&dims, [Place::dense(Base::Local, 0, F32, &dims)]).along(1);
            let tiles = nest.tiles(dims[0] * dims[1] / 2, Nest::simplified);
            Vec::from_iter(tiles.iter().map(|tile| tile.dims[0]))
        };
        assert_eq!(rows_of_halves([10, 3000]), [5]);
        assert_eq!(rows_of_halves([10, 100]), [8, 2]);
    }
}
