//! One quad of a group, and all the accesses to its memory.
//!
//! Only a `Batch` and its `Row`s make steps, in loops that stay inside the lanes. So these are safe to call.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, mask32x8};

use super::slots::{AHEAD, BUFFER, Cursors, MASK, OUTPUT, STATISTICS};
use crate::kernel::vector::{Fill, LINE, Port, Quad, WIDTH, prefetch, quad};

pub(super) type Stored = [[f32; WIDTH]; 4];

/// The two quads that each group keeps between passes.
pub(super) const FIRST: usize = 0;
pub(super) const SECOND: usize = 1;

#[derive(Clone, Copy)]
pub(super) struct Step<S> {
    pub(super) simd: S,
    pub(super) at: Cursors,
    pub(super) fill: Fill,
    pub(super) ports: [Port; MASK + 1],
    pub(super) is_masked: bool,
}

impl<S: Simd> Step<S> {
    /// Reads a tensor. Masked and absent elements read as `absent`.
    #[inline(always)]
    pub(super) fn load(&self, slot: usize, absent: f32) -> Quad<S> {
        self.where_present(self.load_unmasked(slot), absent)
    }

    /// `value`, but `absent` for masked and absent elements.
    #[inline(always)]
    pub(super) fn where_present(&self, value: Quad<S>, absent: f32) -> Quad<S> {
        let kept = match self.kept() {
            Some(kept) => kept,
            None if self.fill == Fill::FULL => return value,
            None => quad!(|i| self.fill.mask(self.simd, i)),
        };
        quad!(|i| kept[i].select(value[i], f32x8::splat(self.simd, absent)))
    }

    /// Reads a tensor for a result that will be masked anyway. Absent elements read as 0.
    #[inline(always)]
    pub(super) fn load_unmasked(&self, slot: usize) -> Quad<S> {
        // SAFETY: a step names elements of the batch's lanes alone.
        unsafe { self.ports[slot].load(self.simd, self.at[slot], self.fill) }
    }

    /// `value`, but `otherwise` in the masked places.
    #[inline(always)]
    pub(super) fn unless_masked(&self, value: Quad<S>, otherwise: Quad<S>) -> Quad<S> {
        match self.kept() {
            Some(kept) => quad!(|i| kept[i].select(value[i], otherwise[i])),
            None => value,
        }
    }

    /// Writes the result, and `masked` in the masked places.
    #[inline(always)]
    pub(super) fn store(&self, value: Quad<S>, masked: f32) {
        let value = self.unless_masked(value, [f32x8::splat(self.simd, masked); 4]);
        // SAFETY: a step names elements of the batch's lanes alone.
        unsafe { self.ports[OUTPUT].store(self.simd, self.at[OUTPUT], self.fill, value) };
    }

    #[inline(always)]
    fn kept(&self) -> Option<[mask32x8<S>; 4]> {
        if !self.is_masked {
            return None;
        }
        // SAFETY: a step names elements of the batch's lanes alone.
        Some(unsafe { self.ports[MASK].load_mask(self.simd, self.at[MASK], self.fill) })
    }

    /// Fetches a quad of what a later pass will need of a tensor.
    #[inline(always)]
    pub(super) fn prefetch(&self, slot: usize) {
        prefetch(self.at[AHEAD + slot]);
        prefetch(self.at[AHEAD + slot].wrapping_add(LINE));
    }

    /// Keeps a quad in a forward kernel's buffer.
    #[inline(always)]
    pub(super) fn keep(&self, value: Quad<S>) {
        // SAFETY: the buffer has a quad for each step of a batch.
        unsafe { Port::F32.store(self.simd, self.at[BUFFER], Fill::FULL, value) };
    }

    #[inline(always)]
    pub(super) fn recall(&self) -> Quad<S> {
        // SAFETY: as for `keep`, which an earlier pass has called for these elements.
        unsafe { Port::F32.load(self.simd, self.at[BUFFER], self.fill) }
    }

    #[inline(always)]
    pub(super) fn statistic(&self, which: usize) -> Quad<S> {
        // SAFETY: each group has two quads, and passes read only those that earlier ones wrote.
        widen(self.simd, unsafe { self.at[STATISTICS].cast::<Stored>().add(which).read() })
    }

    #[inline(always)]
    pub(super) fn statistics(&self) -> [Quad<S>; 2] {
        [self.statistic(FIRST), self.statistic(SECOND)]
    }

    #[inline(always)]
    pub(super) fn set_statistic(&self, which: usize, value: Quad<S>) {
        // SAFETY: each group has two quads.
        unsafe { self.at[STATISTICS].cast::<Stored>().add(which).write(quad!(|i| *value[i])) };
    }
}

#[inline(always)]
pub(super) fn widen<S: Simd>(simd: S, stored: Stored) -> Quad<S> {
    quad!(|i| stored[i].simd_into(simd))
}
