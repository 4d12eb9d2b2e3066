//! Arithmetic on many f32s at once.

use std::ops::{Add, Div, Mul, Sub};

use super::MAX_WIDTH;

pub(in crate::kernel) type Indices = [u32; MAX_WIDTH];

/// A vector, or several: formulas are written once over this. An f32 converts by repeating itself.
pub(crate) trait Floats:
    Copy
    + From<f32>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f32, Output = Self>
    + Sub<f32, Output = Self>
    + Mul<f32, Output = Self>
{
    /// A truth value for each element.
    type Mask: Copy;

    /// Whether [`mul_add`](Self::mul_add) rounds once.
    const FUSES: bool;
    /// Whether [`scale`](Self::scale) also takes lower exponents. It then gives 0 from -126 down.
    const SCALES_FREELY: bool = false;

    fn mul_add(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self;

    #[cfg(feature = "layers")]
    fn sqrt(self) -> Self;

    /// The larger of the two. A NaN in `self` stays.
    fn at_least(self, low: impl Into<Self>) -> Self;
    /// The smaller of the two. A NaN in `self` stays.
    fn at_most(self, high: impl Into<Self>) -> Self;

    // A comparison with NaN is false.
    fn is_below(self, other: impl Into<Self>) -> Self::Mask;
    fn is_above(self, other: impl Into<Self>) -> Self::Mask;
    fn is_at_most(self, other: impl Into<Self>) -> Self::Mask;
    fn equals(self, other: impl Into<Self>) -> Self::Mask;

    fn select(mask: Self::Mask, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self;

    // These four treat each element's bits as a u32.
    fn and_bits(self, bits: impl Into<Self>) -> Self;
    fn add_bits(self, bits: impl Into<Self>) -> Self;
    fn shift_left(self, count: i32) -> Self;
    fn shift_right(self, count: i32) -> Self;

    /// Element `i` of each vector becomes its element `indices[i]`, modulo its width.
    fn permute(self, indices: &Indices) -> Self;

    /// `self`·2ⁿ for a whole n from -127, which gives 0, to 128. The low bits of `biased` hold n + 127.
    #[inline(always)]
    fn scale(self, _n: Self, biased: Self) -> Self {
        self * biased.shift_left(23)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.and_bits(f32::from_bits(0x7fff_ffff))
    }

    /// Evaluates a polynomial whose highest power comes first.
    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let (mut sum, mut index) = (Self::from(coefficients[0]), 1);
        while index < N {
            sum = sum.mul_add(self, coefficients[index]);
            index += 1;
        }
        sum
    }
}
