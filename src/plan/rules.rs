//! Who runs a case. The choice is a function of the plan's key and the CPU: nothing is timed.
//!
//! `docs/performance.md` gives the measurements behind the rules that claim speed.

use super::library::not_on_library;
use super::nest::Nest;
use crate::context::cpu::InstructionSet;
use crate::{Backend, DataType, Result};

pub(super) const NOTHING_TO_DO: &str = "there is nothing to compute";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    /// oneDNN's primitives.
    Library,
    /// Our vector kernels.
    Vector,
    /// Our scalar f64 formulas.
    Exact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Softmax {
        is_masked: bool,
    },
    Rectifier {
        is_backward: bool,
    },
    Prelu,
    /// The activations outside the relu family.
    Smooth,
    /// With the contiguous runs of each part, and the elements in the shortest.
    Concat {
        rows: usize,
        run: usize,
    },
    Split,
    Reorder,
    Sum,
}

impl Family {
    /// Waking a thread costs about as much as this many elements.
    pub(super) fn elements_per_thread(self) -> usize {
        match self {
            Self::Smooth | Self::Softmax { .. } => 8 * 1024,
            _ => 16 * 1024,
        }
    }

    pub(super) fn is_made_of_copies(self) -> bool {
        matches!(self, Self::Concat { .. } | Self::Split | Self::Reorder | Self::Sum)
    }
}

pub(crate) struct Case {
    pub(crate) family: Family,
    pub(crate) elements: usize,
    /// An operand is f64, or a parameter lies outside the range of f32.
    pub(crate) needs_f64: bool,
    /// Dense f32 in one format, overwritten: what a primitive takes with no copy.
    pub(crate) suits_library: bool,
    pub(crate) mixes_formats: bool,
}

impl Case {
    /// The facts about an operator's tensors.
    pub(crate) fn of(family: Family, nest: &Nest) -> Self {
        let mut padded = nest.clone();
        padded.cover_padding();
        Self {
            family,
            elements: nest.volume(),
            needs_f64: nest.places.iter().any(|place| place.data_type == DataType::F64),
            suits_library: padded.boxes().iter().all(Nest::suits_library),
            mixes_formats: nest.volume() > 0 && nest.mixes_formats(),
        }
    }
}

/// How far from the cores a call's tensors lie, and what our kernels do about it.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// They prefetch.
    pub(super) is_far: bool,
    /// They write past the cache.
    pub(super) streams: bool,
}

impl Reach {
    /// For a call that touches so many bytes.
    pub(super) fn of(size: usize, threads: usize, cpu_streams_slowly: bool) -> Self {
        const CORE_CACHE_SIZE: usize = 2 << 20;
        const SHARED_CACHE_SIZE: usize = 32 << 20;
        // So few cores cannot use up a server's memory bandwidth, which is what streaming saves.
        const FEW_THREADS: usize = 8;
        let streams = size >= SHARED_CACHE_SIZE && !(cpu_streams_slowly && threads <= FEW_THREADS);
        Self { is_far: streams || size / threads >= CORE_CACHE_SIZE, streams }
    }
}

/// Below this, oneDNN's cost per call is over 15% of the whole.
const SMALL: usize = 32 * 1024;
/// Below this, oneDNN's cost per copied run is over 15% of the whole.
const SHORT_RUN: usize = 512;

/// Below this, our concat was measured to be over 15% faster.
const MANY_ROWS: usize = 16;
/// From here on, our concat was measured to be over 15% faster.
const LARGE: usize = 3_000_000;

/// The runner, and the reason for it.
pub(super) fn choose(
    backend: Backend,
    case: &Case,
    set: InstructionSet,
    library_is_slow: bool,
) -> Result<(Runner, &'static str)> {
    if backend == Backend::OneDnn {
        return match case.family {
            _ if case.needs_f64 => {
                Err(not_on_library("f64, or a parameter outside the range of f32,"))
            }
            Family::Softmax { is_masked: true } => {
                Err(not_on_library("a softmax with a mask or lengths"))
            }
            _ => Ok((Runner::Library, "the backend asks for oneDNN")),
        };
    }
    if case.needs_f64 {
        return Ok((Runner::Exact, "oneDNN has no f64 arithmetic"));
    }
    let reason = (backend == Backend::Native)
        .then_some("the backend asks for our kernels")
        .or(fault_of_library(case.family))
        .or(library_is_slow.then_some("oneDNN has no tuned code for it on this CPU"))
        .or(slowness_of_library(case, set));
    Ok(match reason {
        Some(reason) => (Runner::Vector, reason),
        None => (Runner::Library, "nothing was measured to be clearly faster than oneDNN"),
    })
}

/// Where oneDNN would break a promise of the manual on some CPU. These rules know no instruction set or
/// size, so that those change a result by rounding only.
fn fault_of_library(family: Family) -> Option<&'static str> {
    use Family::{Concat, Prelu, Rectifier, Reorder, Smooth, Softmax, Split, Sum};
    match family {
        Softmax { is_masked: true } => Some("oneDNN has no mask"),
        Softmax { is_masked: false } => {
            Some("oneDNN's sums drift, and it mishandles NaN and infinity")
        }
        Rectifier { is_backward: true } | Prelu | Smooth => {
            Some("oneDNN mishandles NaN and infinity")
        }
        Rectifier { is_backward: false } | Concat { .. } | Split | Reorder | Sum => None,
    }
}

/// Where ours was measured to be over 15% faster. A CPU below AVX2 takes the rules of AVX2.
fn slowness_of_library(case: &Case, set: InstructionSet) -> Option<&'static str> {
    use Family::{Concat, Rectifier, Split, Sum};
    Some(match case.family {
        _ if !case.suits_library => "oneDNN would need a copy for this type, layout or request",
        _ if case.elements < SMALL => "oneDNN's cost per call would dominate",
        Rectifier { .. } => "our rectifier is faster",
        Sum => "our sum is faster",
        Concat { run, .. } if run < SHORT_RUN => "oneDNN's cost per run would dominate",
        Concat { rows, .. } if rows < MANY_ROWS => {
            "our copy shares few long runs better among threads"
        }
        Concat { .. } if case.elements >= LARGE => "our copy is faster at this size",
        Concat { .. } if set == InstructionSet::Avx512 => "our copy is faster with AVX-512",
        Split => "one pass is faster than a reorder for each part",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runner(family: Family, elements: usize, set: InstructionSet) -> Runner {
        let case =
            Case { family, elements, needs_f64: false, suits_library: true, mixes_formats: false };
        choose(Backend::Auto, &case, set, false).unwrap().0
    }

    #[test]
    fn no_instruction_set_or_size_lets_onednn_run_what_it_gets_wrong() {
        let families = [
            Family::Softmax { is_masked: false },
            Family::Softmax { is_masked: true },
            Family::Rectifier { is_backward: true },
            Family::Prelu,
            Family::Smooth,
        ];
        for set in InstructionSet::ALL {
            for (family, bits) in
                families.into_iter().flat_map(|family| (0..40).map(move |bits| (family, bits)))
            {
                assert_eq!(runner(family, 1 << bits, set), Runner::Vector, "{family:?} on {set:?}");
            }
        }
    }

    #[test]
    fn each_instruction_set_leaves_to_onednn_what_it_does_as_fast() {
        for set in InstructionSet::ALL {
            let concat = |rows, run| runner(Family::Concat { rows, run }, 2 * rows * run, set);
            assert_eq!(
                concat(64, 1024) == Runner::Library,
                set < InstructionSet::Avx512,
                "{set:?}"
            );
            assert_eq!(
                [concat(2048, 16), concat(1, 100_000), concat(64, 100_000)],
                [Runner::Vector; 3]
            );
            assert_eq!(runner(Family::Reorder, 1 << 20, set), Runner::Library, "{set:?}");
            assert_eq!(runner(Family::Reorder, 100, set), Runner::Vector, "{set:?}");
        }
    }

    #[test]
    fn a_cpu_that_streams_slowly_does_so_only_with_many_threads() {
        let streams =
            |size: usize, threads, is_slow| Reach::of(size << 20, threads, is_slow).streams;
        assert!(streams(64, 2, false) && streams(64, 24, true));
        assert!(!streams(64, 2, true) && !streams(16, 2, false));
    }
}
