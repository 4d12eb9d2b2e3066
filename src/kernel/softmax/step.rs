//! One quad of a group, and all the accesses to its memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::slots::{AHEAD, BUFFER, Cursors, MASK, OUTPUT};
use crate::kernel::vector::{F32, Fill, Floats, Full, Port, Quad, Storage, Vector, prefetch_quad};

/// A group's statistics between passes: its maxima, what comes of its sums, and with a temperature
/// for each lane, the reciprocals of those.
pub(super) type Statistics<V> = [MaybeUninit<Quad<V>>; STATISTICS];

pub(super) const STATISTICS: usize = 3;
pub(super) const MAXIMUM: usize = 0;
pub(super) const SUM: usize = 1;
pub(super) const SCALES: usize = 2;

/// What the compiler knows of a kernel's tensors.
pub(super) trait Specialisation: 'static {
    type Storage: Storage;
    const IS_MASKED: bool;
    const IS_PLAIN: bool = false;
}

/// f32, overwritten in the cache, with no mask, temperature or bias.
pub(super) struct Plain;

impl Specialisation for Plain {
    type Storage = F32;
    const IS_MASKED: bool = false;
    const IS_PLAIN: bool = true;
}

pub(super) struct Typed<T, const IS_MASKED: bool>(PhantomData<T>);

impl<T: Storage, const IS_MASKED: bool> Specialisation for Typed<T, IS_MASKED> {
    type Storage = T;
    const IS_MASKED: bool = IS_MASKED;
}

/// What all the steps of a kernel share.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) ports: [Port; MASK + 1],
    /// If not, the buffer is scratch with a whole quad for each step.
    pub(super) buffers_in_output: bool,
    /// What a masked place receives.
    pub(super) masked: f32,
    /// 1/T, which each call sets.
    pub(super) scale: f32,
    pub(super) has_temperatures: bool,
    pub(super) logits: Logits,
    pub(super) prefetches: bool,
}

/// What becomes of x before the maximum is subtracted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Logits {
    Raw,
    /// Nothing yet: the difference is scaled, which loses no digit.
    Scaled,
    /// It is scaled, and the bias added.
    Biased,
}

impl Settings {
    /// For contiguous tensors of the kind [`Plain`].
    #[inline(always)]
    pub(super) fn of_f32<V: Vector>() -> Self {
        let ports = [Port::of_f32::<V>(); _];
        Self {
            ports,
            buffers_in_output: false,
            masked: 0.0,
            scale: 1.0,
            has_temperatures: false,
            logits: Logits::Raw,
            prefetches: false,
        }
    }
}

pub(super) struct QuadStep<'a, V, K, F> {
    pub(super) settings: &'a Settings,
    at: Cursors,
    fill: F,
    statistics: &'a Statistics<V>,
    kind: PhantomData<K>,
}

impl<'a, V: Vector, K: Specialisation, F: Fill> QuadStep<'a, V, K, F> {
    /// # Safety
    ///
    /// `at` and `fill` name a step of a walk with these settings, over tensors of this kind. What the
    /// pass reads of the statistics and the buffer, an earlier one has written.
    #[inline(always)]
    pub(super) unsafe fn new(
        settings: &'a Settings,
        at: Cursors,
        fill: F,
        statistics: &'a Statistics<V>,
    ) -> Self {
        Self { settings, at, fill, statistics, kind: PhantomData }
    }

    /// Reads a tensor, masked places too. Absent elements read as 0.
    #[inline(always)]
    pub(super) fn load(&self, slot: usize) -> Quad<V> {
        // SAFETY: `new`'s caller vouches for the step.
        unsafe { self.settings.ports[slot].load::<V, K::Storage>(self.at[slot], self.fill) }
    }

    /// `value`, but `absent` for masked and absent elements.
    #[inline(always)]
    pub(super) fn where_present(&self, value: Quad<V>, absent: f32) -> Quad<V> {
        if const { K::IS_MASKED } {
            self.unless_masked(value, absent)
        } else {
            self.fill.pad(value, absent)
        }
    }

    /// `value`, but `otherwise` in the masked places.
    #[inline(always)]
    pub(super) fn unless_masked(&self, value: Quad<V>, otherwise: impl Into<Quad<V>>) -> Quad<V> {
        if const { !K::IS_MASKED } {
            return value;
        }
        // SAFETY: `new`'s caller vouches for the step.
        let is_kept =
            unsafe { self.settings.ports[MASK].load_mask::<V, F>(self.at[MASK], self.fill) };
        Quad::select(is_kept, value, otherwise)
    }

    /// Writes the result, and what masked places receive.
    #[inline(always)]
    pub(super) fn store(&self, value: Quad<V>) {
        self.store_masked_too(self.unless_masked(value, self.settings.masked));
    }

    #[inline(always)]
    pub(super) fn store_masked_too(&self, value: Quad<V>) {
        let port = self.settings.ports[OUTPUT].storing_exact(false).assuming_plain(K::IS_PLAIN);
        // SAFETY: `new`'s caller vouches for the step.
        unsafe { port.store::<V, K::Storage>(self.at[OUTPUT], self.fill, value) };
    }

    #[inline(always)]
    pub(super) fn logits(&self) -> Logits {
        if K::IS_PLAIN { Logits::Raw } else { self.settings.logits }
    }

    /// 1/T.
    #[inline(always)]
    pub(super) fn scale(&self) -> Quad<V> {
        if self.settings.has_temperatures {
            self.statistic(SCALES)
        } else {
            self.settings.scale.into()
        }
    }

    /// Fetches a quad of what a later pass will need of a tensor.
    #[inline(always)]
    pub(super) fn prefetch(&self, slot: usize) {
        if self.settings.prefetches {
            prefetch_quad::<V, K::Storage>(self.at[AHEAD + slot]);
        }
    }

    /// Keeps a quad in the buffer.
    #[inline(always)]
    pub(super) fn keep(&self, value: Quad<V>) {
        let (port, at) = (Port::of_f32::<V>(), self.at[BUFFER]);
        // SAFETY: scratch has a whole quad for each step, and an output that buffers is contiguous f32.
        unsafe {
            if const { !F::IS_FULL } && self.settings.buffers_in_output {
                port.store::<V, F32>(at, self.fill, value);
            } else {
                port.store::<V, F32>(at, Full, value);
            }
        }
    }

    #[inline(always)]
    pub(super) fn recall(&self) -> Quad<V> {
        // SAFETY: as for `keep`, which an earlier pass has called for these elements.
        unsafe { Port::of_f32::<V>().load::<V, F32>(self.at[BUFFER], self.fill) }
    }

    #[inline(always)]
    pub(super) fn statistic(&self, which: usize) -> Quad<V> {
        // SAFETY: `new`'s caller vouches that an earlier pass wrote it.
        unsafe { self.statistics[which].assume_init() }
    }
}
