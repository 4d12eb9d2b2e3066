//! Which elements of a quad belong to one lane, and how to reduce them.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8};

use crate::kernel::vector::{Fill, QUAD, Quad, WIDTH, permute, quad};

/// What the 32 elements of a quad are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pattern {
    /// One position of 32 neighbouring lanes.
    Columns,
    /// Several positions of `lanes` interleaved lanes. With one lane, a piece of a row.
    Interleaved { lanes: usize },
    /// Eight positions of each of four rows.
    Rows,
    /// Sixteen positions of each of two rows, which lie end to end.
    WideRows,
    /// Whole rows of `len` elements, two or more to a vector.
    TinyRows { len: usize },
}

const INDICES: [i32; WIDTH] = [0, 1, 2, 3, 4, 5, 6, 7];
/// Every element's next neighbour in its row of three, cyclically.
const NEXT_OF_THREE: [i32; WIDTH] = [1, 2, 0, 4, 5, 3, 6, 7];

impl Pattern {
    /// One row alone.
    pub(super) const ROW: Self = Self::Interleaved { lanes: 1 };

    pub(super) fn positions_per_step(self) -> usize {
        match self {
            Self::Columns => 1,
            Self::Interleaved { lanes } => QUAD / lanes,
            Self::Rows => WIDTH,
            Self::WideRows => 2 * WIDTH,
            Self::TinyRows { len } => len,
        }
    }

    pub(super) fn rows_per_group(self) -> usize {
        match self {
            Self::Columns | Self::Interleaved { .. } => 1,
            Self::Rows => 4,
            Self::WideRows => 2,
            Self::TinyRows { len } => 4 * (WIDTH / len),
        }
    }

    /// The elements of a step that holds only so many positions.
    pub(super) fn fill_of_positions(self, positions: usize) -> Fill {
        match self {
            Self::Columns | Self::TinyRows { .. } => Fill::FULL,
            Self::Interleaved { lanes } => Fill::contiguous(positions * lanes),
            Self::Rows => Fill::packed(4 * positions, positions),
            Self::WideRows => Fill::twice(positions),
        }
    }

    /// The elements of a group that holds only so many rows.
    pub(super) fn fill_of_rows(self, rows: usize) -> Fill {
        match self {
            Self::Columns | Self::Interleaved { .. } => Fill::FULL,
            Self::Rows | Self::WideRows => Fill::contiguous(rows * self.positions_per_step()),
            Self::TinyRows { len } => Fill::packed(rows * len, WIDTH / len * len),
        }
    }

    /// The row and the column, within its group, of the lane that an element belongs to.
    pub(super) fn lane_of(self, vector: usize, element: usize) -> (usize, usize) {
        match self {
            Self::Columns => (0, vector * WIDTH + element),
            Self::Interleaved { lanes } => (0, (vector * WIDTH + element) % lanes),
            Self::Rows => (vector, 0),
            Self::WideRows => (vector / 2, 0),
            Self::TinyRows { len } => (vector * (WIDTH / len) + element / len, 0),
        }
    }

    /// Gives each element the reduction over all the elements of its lane.
    #[inline(always)]
    pub(super) fn fold<S: Simd>(
        self,
        simd: S,
        q: Quad<S>,
        op: impl Fn(f32x8<S>, f32x8<S>) -> f32x8<S>,
    ) -> Quad<S> {
        self.fold_and(
            simd,
            q,
            op,
            #[inline(always)]
            |folded| folded,
        )
    }

    /// As [`fold`](Self::fold), and then applies `finish`, to as few vectors as hold the results.
    #[cfg_attr(not(unoptimised), inline(always))]
    pub(super) fn fold_and<S: Simd>(
        self,
        simd: S,
        q: Quad<S>,
        op: impl Fn(f32x8<S>, f32x8<S>) -> f32x8<S>,
        finish: impl Fn(f32x8<S>) -> f32x8<S>,
    ) -> Quad<S> {
        let indices = i32x8::simd_from(simd, INDICES);
        // Combines each element with those at the given distances, one after another.
        macro_rules! butterfly {
            ($value:expr, $($distance:literal),*) => {{
                let mut value = $value;
                $(value = op(value, permute(simd, value, indices ^ $distance));)*
                value
            }};
        }
        // A butterfly step for two vectors at once, whose results take turns every `$distance`.
        macro_rules! merge {
            ($a:expr, $b:expr, $distance:literal) => {{
                let (a, b, is_of_a) = ($a, $b, (indices & $distance).simd_eq(0));
                op(is_of_a.select(a, b), permute(simd, is_of_a.select(b, a), indices ^ $distance))
            }};
        }
        let all = op(op(q[0], q[1]), op(q[2], q[3]));
        let folded = match self {
            Self::Rows => {
                let rows = merge!(merge!(q[0], q[1], 1), merge!(q[2], q[3], 1), 2);
                let rows = finish(butterfly!(rows, 4));
                return quad!(|i| permute(simd, rows, (indices & 4) + i));
            }
            Self::WideRows => {
                let upper = finish(butterfly!(op(q[0], q[1]), 4, 2, 1));
                let lower = finish(butterfly!(op(q[2], q[3]), 4, 2, 1));
                return [upper, upper, lower, lower];
            }
            Self::Interleaved { lanes: 1 } => return [finish(butterfly!(all, 4, 2, 1)); 4],
            Self::Interleaved { lanes: 2 } => return [finish(butterfly!(all, 4, 2)); 4],
            Self::Interleaved { lanes: 4 } => return [finish(butterfly!(all, 4)); 4],
            Self::Interleaved { lanes: 8 } => return [finish(all); 4],
            Self::Interleaved { lanes: 16 } => quad!(|i| op(q[i % 2], q[i % 2 + 2])),
            Self::Interleaved { lanes } => {
                // Two copies end to end, so that a load from the middle is a rotation.
                let width = QUAD / lanes * lanes;
                let mut ring = [0.0; 2 * QUAD];
                for start in [0, width] {
                    quad!(|i| q[i].store_slice(&mut ring[start + i * WIDTH..][..WIDTH]));
                }
                let mut folded = q;
                for start in (lanes..width).step_by(lanes) {
                    folded = quad!(|i| op(
                        folded[i],
                        f32x8::from_slice(simd, &ring[start + i * WIDTH..][..WIDTH])
                    ));
                }
                folded
            }
            Self::TinyRows { len: 2 } => quad!(|i| butterfly!(q[i], 1)),
            Self::TinyRows { len: 4 } => quad!(|i| butterfly!(q[i], 2, 1)),
            Self::TinyRows { len: 3 } => quad!(|i| {
                let next = permute(simd, q[i], NEXT_OF_THREE.simd_into(simd));
                op(op(q[i], next), permute(simd, next, NEXT_OF_THREE.simd_into(simd)))
            }),
            Self::Columns | Self::TinyRows { .. } => q,
        };
        quad!(|i| finish(folded[i]))
    }
}

#[inline(always)]
pub(super) fn add<S: Simd>(a: f32x8<S>, b: f32x8<S>) -> f32x8<S> {
    a + b
}

#[inline(always)]
pub(super) fn max<S: Simd>(a: f32x8<S>, b: f32x8<S>) -> f32x8<S> {
    a.max(b)
}
