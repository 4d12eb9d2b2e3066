//! The gradient of a tensor that was broadcast: the sum of its terms.
#![allow(unsafe_code)]

use super::vector::{
    Addition, Any, Fill, Floats, Fold, Full, Partial, Port, Quad, Vector, with_vector,
};
use super::{Addresses, Kernel, MAX_TERMS, Strided};

/// Adds elements to f64 totals, whose stride is 0 along the dims that are summed.
///
/// Operands: totals, x, and for prelu's slopes dy: it then adds dy·x over x ≤ 0. Rows are contiguous.
pub(crate) struct Sums {
    dims: [usize; 2],
    totals: Strided<2>,
    x: Strided<2>,
    dy: Option<Strided<2>>,
}

impl Sums {
    pub(crate) fn new(dims: [usize; 2], operands: &[Strided<2>]) -> Self {
        Self { dims, totals: operands[0], x: operands[1], dy: operands.get(2).copied() }
    }
}

/// The methods are safe as [`Kernel::run`] is, for positions inside `dims`.
impl Sums {
    #[inline(always)]
    unsafe fn add_quad<V: Vector>(
        &self,
        at: &Addresses,
        [row, column]: [usize; 2],
        fill: impl Fill,
        sum: Quad<V>,
    ) -> Quad<V> {
        let port = |operand: &Strided<2>| Port::new(operand, V::WIDTH * operand.data_type.size());
        // SAFETY: `fill` ends with the row.
        unsafe {
            let x = port(&self.x).load::<V, Any>(self.x.element(at[1], row, column), fill);
            let Some(dy) = &self.dy else { return sum + x };
            let dy = port(dy).load::<V, Any>(dy.element(at[2], row, column), fill);
            Quad::select(x.is_above(0.0), sum, x.mul_add(dy, sum))
        }
    }

    /// Adds the terms of the quad that starts at a position.
    #[inline(always)]
    unsafe fn add_terms<V: Vector>(
        &self,
        at: &Addresses,
        position: [usize; 2],
        sum: Quad<V>,
    ) -> Quad<V> {
        let left = self.dims[1] - position[1];
        // SAFETY: the fill ends with the row.
        unsafe {
            if left >= 4 * V::WIDTH {
                self.add_quad(at, position, Full, sum)
            } else {
                self.add_quad(at, position, Partial::packed(left, V::WIDTH), sum)
            }
        }
    }

    /// One total for each row, or for all.
    #[inline(always)]
    unsafe fn sum_along_rows<V: Vector>(&self, at: &Addresses) {
        let ([rows, columns], quad) = (self.dims, 4 * V::WIDTH);
        for row in 0..rows {
            for start in (0..columns).step_by(MAX_TERMS * quad) {
                let mut sum = Quad::<V>::from(0.0);
                for column in (start..columns.min(start + MAX_TERMS * quad)).step_by(quad) {
                    // SAFETY: the position lies inside `dims`.
                    sum = unsafe { self.add_terms(at, [row, column], sum) };
                }
                let sum = Addition::across(Addition::of_four(sum), 1..V::WIDTH).elements()[0];
                // SAFETY: the totals are f64, and the row lies inside `dims`.
                unsafe { *self.totals.element(at[0], row, 0).cast::<f64>() += f64::from(sum) };
            }
        }
    }

    /// One total for each column, or for each element.
    #[inline(always)]
    unsafe fn sum_down_columns<V: Vector>(&self, at: &Addresses) {
        let ([rows, columns], totals, quad) = (self.dims, self.totals, 4 * V::WIDTH);
        let rows_per_sum = if totals.strides[0] == 0 { MAX_TERMS } else { 1 };
        for first in (0..rows).step_by(rows_per_sum) {
            for column in (0..columns).step_by(quad) {
                let mut sum = Quad::<V>::from(0.0);
                for row in first..rows.min(first + rows_per_sum) {
                    // SAFETY: the position lies inside `dims`.
                    sum = unsafe { self.add_terms(at, [row, column], sum) };
                }
                for (column, &sum) in (column..columns).zip(sum.as_slice()) {
                    // SAFETY: the totals are f64, and the position lies inside `dims`.
                    unsafe {
                        *totals.element(at[0], first, column).cast::<f64>() += f64::from(sum)
                    };
                }
            }
        }
    }
}

impl Kernel for Sums {
    fn name(&self) -> &'static str {
        if self.dy.is_some() { "native:rectifier" } else { "native:arithmetic" }
    }

    unsafe fn run(&self, at: &Addresses) {
        with_vector!(V => V::enter(
            #[inline(always)]
            // SAFETY: the caller's promise carries over.
            || unsafe {
                match self.totals.strides[1] {
                    0 => self.sum_along_rows::<V>(at),
                    _ => self.sum_down_columns::<V>(at),
                }
            },
        ));
    }
}
