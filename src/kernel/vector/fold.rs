//! Sums and maxima, also of the elements within a vector.

use std::ops::Range;

use super::{Floats, Indices, MAX_WIDTH, Quad, Vector};

pub(in crate::kernel) trait Fold {
    fn combine<F: Floats>(a: F, b: F) -> F;

    #[inline(always)]
    fn of_four<V: Vector>(Quad([a, b, c, d]): Quad<V>) -> V {
        Self::combine(Self::combine(a, b), Self::combine(c, d))
    }

    /// Combines each element with the one at each power of two among the distances, in turn.
    /// They end at the vector's width or before.
    #[inline(always)]
    fn across<F: Floats>(mut value: F, distances: Range<usize>) -> F {
        macro_rules! combine_at {
            ($($distance:literal)*) => {$(
                if distances.start <= $distance && $distance < distances.end {
                    value = Self::combine(value, value.permute(const { &flipping($distance) }));
                }
            )*};
        }
        combine_at!(8 4 2 1);
        value
    }

    /// Combines the elements of each vector, and returns the results as the first four elements.
    #[cfg(feature = "layers")]
    #[inline(always)]
    fn across_four<V: Vector>([a, b, c, d]: [V; 4]) -> V {
        macro_rules! merged {
            ($low:expr, $high:expr, $distance:literal, $lows:literal) => {{
                let (low, high, is_low) = ($low, $high, V::mask_of($lows));
                let others = V::select(is_low, high, low).permute(const { &flipping($distance) });
                Self::combine(V::select(is_low, low, high), others)
            }};
        }
        Self::across(
            merged!(merged!(a, b, 1, 0x5555), merged!(c, d, 1, 0x5555), 2, 0x3333),
            4..V::WIDTH,
        )
    }
}

pub(in crate::kernel) struct Addition;

impl Fold for Addition {
    #[inline(always)]
    fn combine<F: Floats>(a: F, b: F) -> F {
        a + b
    }
}

/// It may or may not keep a NaN.
pub(in crate::kernel) struct Maximum;

impl Fold for Maximum {
    #[inline(always)]
    fn combine<F: Floats>(a: F, b: F) -> F {
        b.at_least(a)
    }
}

/// The permutation that flips these bits of each index.
pub(in crate::kernel) const fn flipping(bits: u32) -> Indices {
    let (mut indices, mut index) = ([0; MAX_WIDTH], 0);
    while index < MAX_WIDTH {
        indices[index] = index as u32 ^ bits;
        index += 1;
    }
    indices
}
