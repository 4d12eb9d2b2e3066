//! The kernels' unit of work.
#![allow(unsafe_code)]

use std::ops::{Add, Div, Mul, Sub};

use super::{Floats, Indices, Vector};

/// An array of the body for each of the indices. `array::from_fn` cannot be forced inline.
macro_rules! unrolled {
    (|$index:pat_param| $body:expr, for $($value:literal)*) => {
        [$({
            let $index = $value;
            $body
        }),*]
    };
}

/// An array over the vectors of a quad.
macro_rules! four {
    (|$index:pat_param| $body:expr) => {
        $crate::kernel::vector::unrolled!(|$index| $body, for 0 1 2 3)
    };
}

pub(in crate::kernel) use {four, unrolled};

/// Four independent vectors: enough to hide the latency of arithmetic, and the cost of a branch.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct Quad<V>(pub(in crate::kernel) [V; 4]);

impl<V: Vector> Quad<V> {
    #[inline(always)]
    pub(in crate::kernel) fn as_slice(&self) -> &[f32] {
        // SAFETY: a vector is its elements, in order, and is aligned for them.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), 4 * V::WIDTH) }
    }

    #[inline(always)]
    pub(in crate::kernel) fn as_mut_slice(&mut self) -> &mut [f32] {
        // SAFETY: as for `as_slice`, and any bits are a vector.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), 4 * V::WIDTH) }
    }
}

impl<V: Vector> From<f32> for Quad<V> {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([V::from(value); 4])
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<V: Vector, R: Into<Self>> $operator<R> for Quad<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: R) -> Self {
                let other = other.into();
                Self(four!(|i| self.0[i].$method(other.0[i])))
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

/// Methods that apply the vector's own to each of the four.
macro_rules! on_each_vector {
    ($($method:ident($($argument:ident),*) -> $result:ty = $wrap:path;)*) => {$(
        #[inline(always)]
        fn $method(self, $($argument: impl Into<Self>),*) -> $result {
            $(let $argument = $argument.into();)*
            $wrap(four!(|i| self.0[i].$method($($argument.0[i]),*)))
        }
    )*};
}

impl<V: Vector> Floats for Quad<V> {
    type Mask = Quad<V::Mask>;

    const FUSES: bool = V::FUSES;
    const SCALES_FREELY: bool = V::SCALES_FREELY;

    on_each_vector! {
        mul_add(factor, addend) -> Self = Quad;
        at_least(low) -> Self = Quad;
        at_most(high) -> Self = Quad;
        is_below(other) -> Self::Mask = Quad;
        is_above(other) -> Self::Mask = Quad;
        is_at_most(other) -> Self::Mask = Quad;
        equals(other) -> Self::Mask = Quad;
        and_bits(bits) -> Self = Quad;
        add_bits(bits) -> Self = Quad;
    }

    #[cfg(feature = "layers")]
    on_each_vector! {
        sqrt() -> Self = Quad;
    }

    #[inline(always)]
    fn select(mask: Self::Mask, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let (then, otherwise) = (then.into(), otherwise.into());
        Self(four!(|i| V::select(mask.0[i], then.0[i], otherwise.0[i])))
    }

    #[inline(always)]
    fn shift_left(self, count: i32) -> Self {
        Self(four!(|i| self.0[i].shift_left(count)))
    }

    #[inline(always)]
    fn shift_right(self, count: i32) -> Self {
        Self(four!(|i| self.0[i].shift_right(count)))
    }

    #[inline(always)]
    fn permute(self, indices: &Indices) -> Self {
        Self(four!(|i| self.0[i].permute(indices)))
    }

    #[inline(always)]
    fn scale(self, n: Self, biased: Self) -> Self {
        Self(four!(|i| self.0[i].scale(n.0[i], biased.0[i])))
    }
}
