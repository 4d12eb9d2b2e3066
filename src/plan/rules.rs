//! Who runs a case. The choice is a function of the plan's key and the CPU: nothing is timed.
//!
//! `docs/performance.md` gives the measurements behind the rules that claim speed.

use super::library::not_on_library;
use super::nest::Nest;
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
        has_temperature: bool,
    },
    Rectifier {
        is_backward: bool,
    },
    Prelu,
    /// The activations that we have no vector kernel for.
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
            Self::Smooth => 4 * 1024,
            Self::Softmax { .. } => 8 * 1024,
            _ => 16 * 1024,
        }
    }

    pub(super) fn only_copies(self) -> bool {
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
    library_is_slow: bool,
) -> Result<(Runner, &'static str)> {
    use Family::{Concat, Prelu, Rectifier, Smooth, Softmax, Split};
    use Runner::{Exact, Library, Vector};

    let unsupported = |what: &str| Err(not_on_library(what));
    if backend == Backend::OneDnn {
        return match case.family {
            _ if case.needs_f64 => unsupported("f64, or a parameter outside the range of f32,"),
            Softmax { is_masked: true, .. } => unsupported("a softmax with a mask or lengths"),
            _ => Ok((Library, "the backend asks for oneDNN")),
        };
    }

    Ok(match case.family {
        _ if case.needs_f64 => (Exact, "oneDNN has no f64 arithmetic"),
        _ if backend == Backend::Native => (Vector, "the backend asks for our kernels"),
        _ if library_is_slow => (Vector, "oneDNN has no tuned code for it on this CPU"),

        Softmax { is_masked: true, .. } => (Vector, "oneDNN has no mask"),
        Softmax { has_temperature: true, .. } => {
            (Vector, "oneDNN would divide before subtracting the maximum")
        }
        Rectifier { is_backward: true } | Prelu | Smooth => {
            (Vector, "oneDNN mishandles NaN and infinity")
        }
        _ if !case.suits_library => {
            (Vector, "oneDNN would need a copy for this type, layout or request")
        }

        Softmax { .. } => (Vector, "our softmax is faster"),
        _ if case.elements < SMALL => (Vector, "oneDNN's cost per call would dominate"),
        Rectifier { .. } => (Vector, "our rectifier is faster"),
        Concat { run, .. } if run < SHORT_RUN => (Vector, "oneDNN's cost per run would dominate"),
        Concat { rows, .. } if rows < MANY_ROWS => {
            (Vector, "our copy shares few long runs better among threads")
        }
        Concat { .. } if case.elements >= LARGE => (Vector, "our copy is faster at this size"),
        Split => (Vector, "one pass is faster than a reorder for each part"),
        _ => (Library, "nothing was measured to be clearly faster than oneDNN"),
    })
}
