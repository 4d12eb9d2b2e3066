//! Chooses whose code runs a call. Each operator states its rules, and the choice is a function of the plan's
//! key and the CPU: nothing is timed.
//!
//! `docs/performance.md` gives the measurements behind the rules that claim speed.

use std::fmt::Display;

use super::backend::Backend;
use super::place::Place;
use crate::runtime::cpu::CacheHabits;
use crate::{DataType, Error, Result};

pub(super) const NOTHING_TO_DO: &str = "there is nothing to compute";
pub(super) const ASKED_FOR_ONEDNN: &str = "the backend asks for oneDNN";
pub(super) const ASKED_FOR_KERNELS: &str = "the backend asks for our kernels";
pub(super) const NOTHING_IS_FASTER: &str = "nothing was measured to be clearly faster than oneDNN";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    /// oneDNN's primitives.
    OneDnn,
    /// Our vector kernels.
    Vector,
    /// Our scalar f64 formulas.
    Exact,
}

/// Why `Backend::Auto` keeps a call from oneDNN. The text is the plan's reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Objection {
    /// oneDNN cannot do `what` at all.
    Lacks { what: &'static str, reason: &'static str },
    /// oneDNN would break a promise of the manual on some CPU. This objection may not depend on the instruction
    /// set or the size, so that those change a result by rounding only.
    Wrong(&'static str),
    /// Our kernel was measured to be over 15% faster. A CPU below AVX2 takes the rules of AVX2.
    Slower(&'static str),
}

impl Objection {
    /// The objections that hold for every operator. `suits_onednn` means that the tensors are dense f32 in one
    /// format, and that the output is overwritten.
    pub(crate) fn to_overhead(elements: usize, suits_onednn: bool) -> Option<Self> {
        /// Below this many elements, oneDNN's cost per call is over 15% of the whole.
        const SMALL: usize = 32 * 1024;
        if !suits_onednn {
            return Some(Self::Slower("oneDNN would need a copy for this type, layout or request"));
        }
        (elements < SMALL).then_some(Self::Slower("oneDNN's cost per call would dominate"))
    }
}

/// What an operator says about one call.
pub(crate) struct Rules {
    pub(crate) objection: Option<Objection>,
    /// Whether an operand is f64, or a parameter lies outside the range of f32.
    pub(crate) needs_f64: bool,
    /// Waking a thread costs about as much as this many elements.
    pub(crate) elements_per_thread: usize,
    /// Whether the operator's copies become reorder primitives when oneDNN is chosen.
    pub(crate) is_made_of_copies: bool,
}

impl Rules {
    /// The rules of an operator that only moves elements, of any type.
    pub(crate) fn of_copy(objection: Option<Objection>) -> Self {
        Self {
            objection,
            needs_f64: false,
            elements_per_thread: 16 * 1024,
            is_made_of_copies: true,
        }
    }

    /// The rules of an operator that takes a few instructions for each element.
    pub(crate) fn of_light(places: &[Place], objection: Option<Objection>) -> Self {
        let needs_f64 = places.iter().any(|place| place.data_type == DataType::F64);
        Self { needs_f64, is_made_of_copies: false, ..Self::of_copy(objection) }
    }

    /// The rules of an operator that takes an exponential of each element.
    pub(crate) fn of_heavy(places: &[Place], objection: Option<Objection>) -> Self {
        Self { elements_per_thread: 8 * 1024, ..Self::of_light(places, objection) }
    }

    /// Returns the runner, and the reason for choosing it.
    pub(super) fn choose(
        &self,
        backend: Backend,
        onednn_is_slow: bool,
    ) -> Result<(Runner, &'static str)> {
        use Objection::{Lacks, Slower, Wrong};
        Ok(match (backend, self.objection) {
            (Backend::OneDnn, _) if self.needs_f64 => {
                return Err(not_on_onednn("f64, or a parameter outside the range of f32,"));
            }
            (Backend::OneDnn, Some(Lacks { what, .. })) => return Err(not_on_onednn(what)),
            (Backend::OneDnn, _) => (Runner::OneDnn, ASKED_FOR_ONEDNN),
            _ if self.needs_f64 => (Runner::Exact, "oneDNN has no f64 arithmetic"),
            (Backend::Native, _) => (Runner::Vector, ASKED_FOR_KERNELS),
            (_, Some(Lacks { reason, .. } | Wrong(reason))) => (Runner::Vector, reason),
            _ if onednn_is_slow => (Runner::Vector, "oneDNN has no tuned code for it on this CPU"),
            (_, Some(Slower(reason))) => (Runner::Vector, reason),
            (_, None) => (Runner::OneDnn, NOTHING_IS_FASTER),
        })
    }
}

/// The error for a combination that oneDNN lacks.
pub(crate) fn not_on_onednn(what: impl Display) -> Error {
    Error::unsupported(format_args!("on `Backend::OneDnn`, {what}"), "`Backend::Auto` runs it")
}

/// How far from the cores a call's tensors lie, and what our kernels do about it.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// Whether the tensors exceed the caches of the cores, so that the kernels prefetch.
    pub(super) is_far: bool,
    /// Whether the kernels write with non-temporal stores, which bypass the cache.
    pub(super) streams: bool,
}

impl Reach {
    /// The reach of a call that touches `size` bytes.
    pub(super) fn of(size: usize, threads: usize, habits: CacheHabits) -> Self {
        const CORE_CACHE_SIZE: usize = 2 << 20;
        const SHARED_CACHE_SIZE: usize = 32 << 20;
        // So few cores cannot use up a server's memory bandwidth, which is what streaming saves.
        const FEW_THREADS: usize = 8;
        let streams =
            size >= SHARED_CACHE_SIZE && !(habits.streams_slowly && threads <= FEW_THREADS);
        let is_far = match habits.prefetches_ahead {
            true => size >= SHARED_CACHE_SIZE,
            false => streams || size / threads >= CORE_CACHE_SIZE,
        };
        Self { is_far, streams }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_that_streams_slowly_does_so_only_with_many_threads() {
        let streams = |size: usize, threads, streams_slowly| {
            Reach::of(size << 20, threads, CacheHabits { streams_slowly, ..Default::default() })
                .streams
        };
        assert!(streams(64, 2, false) && streams(64, 24, true));
        assert!(!streams(64, 2, true) && !streams(16, 2, false));
    }
}
