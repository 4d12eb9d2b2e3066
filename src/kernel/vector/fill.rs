//! Which elements of a quad exist.

use super::{Floats, Quad, Vector, four};

/// A type for whole quads and one for the rest, so that a loop over whole quads has no checks.
pub(in crate::kernel) trait Fill: Copy {
    const IS_FULL: bool;

    fn counts<V: Vector>(self) -> Partial;

    /// `value`, but `absent` for the elements that do not exist.
    #[inline(always)]
    fn pad<V: Vector>(self, value: Quad<V>, absent: f32) -> Quad<V> {
        if const { Self::IS_FULL } {
            return value;
        }
        Quad::select(Quad(four!(|i| V::first(self.counts::<V>().count(i)))), value, absent)
    }
}

#[derive(Clone, Copy)]
pub(in crate::kernel) struct Full;

impl Fill for Full {
    const IS_FULL: bool = true;

    #[inline(always)]
    fn counts<V: Vector>(self) -> Partial {
        Partial::full(V::WIDTH)
    }
}

/// How many leading elements of each vector exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::kernel) struct Partial([u8; 4]);

impl Fill for Partial {
    const IS_FULL: bool = false;

    #[inline(always)]
    fn counts<V: Vector>(self) -> Partial {
        self
    }
}

impl Partial {
    #[inline(always)]
    pub(in crate::kernel) const fn full(width: usize) -> Self {
        Self([width as u8; 4])
    }

    /// Up to `count` elements, in vectors that hold `width` each.
    #[inline(always)]
    pub(in crate::kernel) fn packed(count: usize, width: usize) -> Self {
        Self(four!(|i| count.saturating_sub(i * width).min(width) as u8))
    }

    /// Up to so many elements of each vector.
    #[inline(always)]
    pub(in crate::kernel) fn each(counts: [usize; 4], width: usize) -> Self {
        Self(four!(|i| counts[i].min(width) as u8))
    }

    /// The elements that exist in both.
    #[inline(always)]
    pub(in crate::kernel) fn and(self, other: Self) -> Self {
        Self(four!(|i| self.0[i].min(other.0[i])))
    }

    #[inline(always)]
    pub(in crate::kernel) fn count(self, vector: usize) -> usize {
        self.0[vector].into()
    }
}
