//! Mends oneDNN's activations where x is NaN, or outside the range in which its code can be trusted.
//!
//! [`Find`] runs before the primitive, which may overwrite x, and lists the right results.
//! [`Mend`] writes them afterwards. Both work on a contiguous tile of f32.

use std::ops::RangeInclusive;

use fearless_simd::prelude::*;

use super::exact::{Arguments, Map};
use super::vector::{Fill, Port, QUAD, VectorKernel, quad};
use super::{Addresses, Kernel};

/// A position and its result. The list starts with an entry whose position is their count.
type Entry = (u32, f32);

/// The size of the list for a tile of `len` elements.
pub(crate) fn list_size(len: usize) -> usize {
    (len + 1) * size_of::<Entry>()
}

/// Operands: the list, then the formula's arguments, x first.
pub(crate) struct Find<F> {
    pub(crate) exact: Map<F>,
    /// The values of x that are left to the primitive.
    pub(crate) trusted: RangeInclusive<f32>,
}

impl<F: Fn(Arguments) -> f64> Find<F> {
    /// # Safety
    ///
    /// As for [`Kernel::run`]; the quad at `start` lies in the tile and has not been listed yet.
    #[cold]
    unsafe fn list_quad(&self, at: &Addresses, start: usize) {
        let list = at[0].cast::<Entry>();
        for position in start..self.exact.dims[1].min(start + QUAD) {
            // SAFETY: the position lies in the tile, and the list has room for each position once.
            unsafe {
                let x = at[1].cast::<f32>().add(position).read();
                if !self.trusted.contains(&x) {
                    (*list).0 += 1;
                    list.add((*list).0 as usize)
                        .write((position as u32, self.exact.evaluate(at, 0, position) as f32));
                }
            }
        }
    }
}

impl<F: Fn(Arguments) -> f64 + Send + Sync> VectorKernel for Find<F> {
    fn name(&self) -> &'static str {
        "native:special_values"
    }

    #[inline(always)]
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, _: f64) {
        let (len, x) = (self.exact.dims[1], self.exact.operands[1]);

        let (low, high) = (*self.trusted.start(), *self.trusted.end());
        // SAFETY: the list has room for its count, and `fill` ends with the tile.
        unsafe {
            at[0].cast::<Entry>().write((0, 0.0));
            for start in (0..len).step_by(QUAD) {
                let value =
                    Port::F32.load(simd, x.element(at[1], 0, start), Fill::contiguous(len - start));
                let [a, b, c, d] = quad!(|i| value[i].simd_ge(low) & value[i].simd_le(high));
                if (a & b & c & d).any_false() {
                    self.list_quad(at, start);
                }
            }
        }
    }
}

/// Operands: the output, and the list that [`Find`] made.
pub(crate) struct Mend;

impl Kernel for Mend {
    fn name(&self) -> &'static str {
        "native:special_values"
    }

    unsafe fn run(&self, at: &Addresses, _: f64) {
        let list = at[1].cast::<Entry>();
        // SAFETY: `Find` wrote the count and as many entries, with positions inside this tile.
        unsafe {
            for &(position, result) in std::slice::from_raw_parts(list.add(1), (*list).0 as usize) {
                at[0].cast::<f32>().add(position as usize).write(result);
            }
        }
    }
}
