use std::fmt::Display;

use crate::DataType;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Checks come before the first write, so the outputs are untouched after any
/// error but [`Library`](Self::Library).
///
/// Messages and `String` fields are for people, and their text may change. A case that is
/// [`Invalid`](Self::Invalid) or [`Unsupported`](Self::Unsupported) may succeed in a later version,
/// or get a variant of its own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An axis lies outside the tensor.
    #[error("axis {axis} is out of range for rank {rank}")]
    #[non_exhaustive]
    Axis {
        /// The axis that was given.
        axis: isize,
        /// The rank that it was counted in.
        rank: usize,
    },

    /// A tensor has too many dimensions.
    #[error("rank {rank} is above the limit of {limit}")]
    #[non_exhaustive]
    Rank {
        /// The rank that was given.
        rank: usize,
        /// The highest rank that works.
        limit: usize,
    },

    /// An argument's dims do not fit those of the others.
    #[error("shape mismatch: {argument} has dims {found:?}, expected {expected:?}")]
    #[non_exhaustive]
    Shape {
        /// The argument's name.
        argument: String,
        /// Dims that would fit.
        expected: Vec<usize>,
        /// The dims that came.
        found: Vec<usize>,
    },

    /// An argument has an element type that the operator does not take there.
    #[error("{argument} has element type {found}, expected {expected}")]
    #[non_exhaustive]
    DataType {
        /// The argument's name.
        argument: String,
        /// The types that would work.
        expected: String,
        /// The type that came.
        found: DataType,
    },

    /// A buffer ends before the last element of its layout.
    #[error("buffer too short: the layout needs {needed} elements, the buffer holds {found}")]
    #[non_exhaustive]
    ShortBuffer {
        /// The length that the layout needs, in elements.
        needed: usize,
        /// The buffer's length, in elements.
        found: usize,
    },

    /// A tensor's size does not fit the address space.
    #[error("the size of a tensor with dims {dims:?} overflows the address space")]
    #[non_exhaustive]
    Overflow {
        /// The dims that were given.
        dims: Vec<usize>,
    },

    /// Two elements of a writable tensor may share an address.
    #[error("an output's elements may not overlap, but dims {dims:?} have strides {strides:?}")]
    #[non_exhaustive]
    Overlap {
        /// The dims that were given.
        dims: Vec<usize>,
        /// The strides that were given.
        strides: Vec<usize>,
    },

    /// Any other argument, or an environment variable, has a value that makes no sense.
    #[error("invalid {argument}: expected {expected}, got {found}")]
    #[non_exhaustive]
    Invalid {
        /// The name of the argument or variable.
        argument: String,
        /// What would be valid.
        expected: String,
        /// What came.
        found: String,
    },

    /// The call makes sense, but cannot be run this way.
    #[error("{what} is unsupported; {instead}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        what: String,
        /// What would work.
        instead: String,
    },

    /// A tensor or scratch memory could not be allocated.
    #[error("out of memory: {bytes} bytes could not be allocated")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
    },

    /// The loader has picked a shared oneDNN that cannot replace the one that was linked.
    #[error(
        "oneDNN {loaded} is loaded, but this program needs {linked}, or a later minor version \
         with that runtime; check its rpath and LD_LIBRARY_PATH"
    )]
    #[non_exhaustive]
    WrongLibrary {
        /// The version and the thread runtime that the program was built for.
        linked: String,
        /// Those of the library in this process.
        loaded: String,
    },

    /// oneDNN failed for a reason that no check of ours foresaw. The outputs may be partly written.
    ///
    /// A failed allocation of oneDNN's own arrives as this, not as [`OutOfMemory`](Self::OutOfMemory).
    #[error("oneDNN could not {action}: {status}")]
    #[non_exhaustive]
    Library {
        /// What the library was asked to do.
        action: String,
        /// The name of the status that it returned.
        status: String,
    },
}

impl Error {
    #[cold]
    pub(crate) fn shape(argument: impl Display, expected: &[usize], found: &[usize]) -> Self {
        Self::Shape {
            argument: argument.to_string(),
            expected: expected.to_vec(),
            found: found.to_vec(),
        }
    }

    #[cold]
    pub(crate) fn data_type(
        argument: impl Display,
        expected: impl Display,
        found: DataType,
    ) -> Self {
        Self::DataType { argument: argument.to_string(), expected: expected.to_string(), found }
    }

    #[cold]
    pub(crate) fn invalid(
        argument: impl Display,
        expected: impl Display,
        found: impl Display,
    ) -> Self {
        Self::Invalid {
            argument: argument.to_string(),
            expected: expected.to_string(),
            found: found.to_string(),
        }
    }

    #[cold]
    pub(crate) fn unsupported(what: impl Display, instead: impl Display) -> Self {
        Self::Unsupported { what: what.to_string(), instead: instead.to_string() }
    }
}
