//! Which elements of a quad belong to one lane, and how to reduce them.
#![allow(unsafe_code)]

use crate::kernel::vector::{
    Floats, Fold, Indices, MAX_WIDTH, Partial, Quad, Vector, flipping, four,
};

/// What the elements of a quad are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pattern {
    /// One position of neighbouring lanes.
    Columns,
    /// Several positions of `lanes` interleaved lanes. With one lane, a piece of a row.
    Interleaved { lanes: usize },
    /// A vector of each of four rows.
    Rows,
    /// `len` positions of each of many rows, two or more to a vector.
    ShortRows { len: usize },
}

/// For each length of short rows, every element's next neighbour in its row, cyclically.
static NEXT_IN_ROW: [Indices; MAX_WIDTH / 2] = {
    let (mut tables, mut entry) = ([flipping(0); MAX_WIDTH / 2], MAX_WIDTH);
    while entry < MAX_WIDTH / 2 * MAX_WIDTH {
        let (len, index) = (entry / MAX_WIDTH, entry % MAX_WIDTH);
        tables[len][index] = (index / len * len + (index + 1) % len) as u32;
        entry += 1;
    }
    tables
};

/// What to make of a lane's reduction.
pub(super) trait Statistic {
    type Fold: Fold;

    fn finish<F: Floats>(reduced: F) -> F;
}

impl<R: Fold> Statistic for R {
    type Fold = R;

    #[inline(always)]
    fn finish<F: Floats>(reduced: F) -> F {
        reduced
    }
}

/// Each method takes the width of the vectors.
impl Pattern {
    /// One row alone.
    pub(super) const ROW: Self = Self::Interleaved { lanes: 1 };

    pub(super) fn positions_per_step(self, width: usize) -> usize {
        match self {
            Self::Columns => 1,
            Self::Interleaved { lanes } => 4 * width / lanes,
            Self::Rows => width,
            Self::ShortRows { len } => len,
        }
    }

    pub(super) fn rows_per_group(self, width: usize) -> usize {
        match self {
            Self::Columns | Self::Interleaved { .. } => 1,
            Self::Rows => 4,
            Self::ShortRows { len } => 4 * (width / len),
        }
    }

    /// The elements of a step that holds only so many positions.
    pub(super) fn fill_of_positions(self, positions: usize, width: usize) -> Partial {
        match self {
            Self::Columns | Self::ShortRows { .. } => Partial::full(width),
            Self::Interleaved { lanes } => Partial::packed(positions * lanes, width),
            Self::Rows => Partial::packed(4 * positions, positions),
        }
    }

    /// The elements of a group that holds only so many rows.
    pub(super) fn fill_of_rows(self, rows: usize, width: usize) -> Partial {
        match self {
            Self::Columns | Self::Interleaved { .. } => Partial::full(width),
            Self::Rows => Partial::packed(rows * width, width),
            Self::ShortRows { len } => Partial::packed(rows * len, width / len * len),
        }
    }

    /// The row and the column, within its group, of the lane that an element of the quad belongs to.
    pub(super) fn lane_of(self, index: usize, width: usize) -> [usize; 2] {
        match self {
            Self::Columns => [0, index],
            Self::Interleaved { lanes } => [0, index % lanes],
            Self::Rows => [index / width, 0],
            Self::ShortRows { len } => [index / width * (width / len) + index % width / len, 0],
        }
    }

    /// Gives each element the statistic of its lane, finishing as few vectors as hold the results.
    #[cfg_attr(not(unoptimised), inline(always))]
    pub(super) fn fold<V: Vector, S: Statistic>(self, quad: Quad<V>) -> Quad<V> {
        let folded = match self {
            Self::Columns => quad,
            Self::Rows => {
                let rows = S::finish(fold_four_rows::<V, S::Fold>(quad));
                return Quad(four!(|row| rows.permute(&[row; MAX_WIDTH])));
            }
            Self::Interleaved { lanes } if lanes <= V::WIDTH && lanes.is_power_of_two() => {
                let all = S::Fold::across(S::Fold::of_four(quad), lanes..V::WIDTH);
                return Quad([S::finish(all); 4]);
            }
            Self::Interleaved { lanes } => fold_by_rotating::<V, S::Fold>(quad, lanes),
            Self::ShortRows { len: 2 } => S::Fold::across(quad, 1..2),
            Self::ShortRows { len } if len.is_power_of_two() => {
                S::Fold::across(quad, 1..len.min(V::WIDTH / 2))
            }
            Self::ShortRows { len } => {
                let (mut folded, mut neighbour) = (quad, quad);
                for _ in 1..len {
                    neighbour = neighbour.permute(&NEXT_IN_ROW[len]);
                    folded = S::Fold::combine(folded, neighbour);
                }
                folded
            }
        };
        S::finish(folded)
    }
}

/// A vector whose element `i` is the reduction of vector `i % 4`.
#[inline(always)]
fn fold_four_rows<V: Vector, R: Fold>(Quad([a, b, c, d]): Quad<V>) -> V {
    // One step for two vectors at once, whose results take turns every `$distance` elements.
    macro_rules! merge {
        ($a:expr, $b:expr, $distance:literal, $of_a:literal) => {{
            let (a, b, is_of_a) = ($a, $b, V::mask_of($of_a));
            let crossed = V::select(is_of_a, b, a).permute(const { &flipping($distance) });
            R::combine(V::select(is_of_a, a, b), crossed)
        }};
    }
    R::across(merge!(merge!(a, b, 1, 0x5555), merge!(c, d, 1, 0x5555), 2, 0x3333), 4..V::WIDTH)
}

#[inline(always)]
fn fold_by_rotating<V: Vector, R: Fold>(quad: Quad<V>, lanes: usize) -> Quad<V> {
    // Two copies end to end, so that a load from the middle is a rotation.
    let mut ring = [quad; 2];
    let (ring, len) = (ring.as_mut_ptr().cast::<f32>(), 4 * V::WIDTH / lanes * lanes);
    let (mut folded, mut start) = (quad, lanes);
    // SAFETY: `len` is at most a quad, so a quad from there or before lies in the ring.
    unsafe {
        ring.add(len).cast::<Quad<V>>().write_unaligned(quad);
        while start < len {
            folded = R::combine(folded, ring.add(start).cast::<Quad<V>>().read_unaligned());
            start += lanes;
        }
    }
    folded
}
