//! The tensors that a pass takes, by the names that messages use.

use std::fmt;

use crate::status::{Failure, Result};

pub(crate) struct Signature {
    pub(crate) inputs: Names,
    pub(crate) outputs: Names,
    /// The input that the first output may replace.
    pub(crate) replaced: Option<usize>,
}

pub(crate) enum Names {
    These(&'static [&'static str]),
    /// One or more of a kind.
    Numbered(&'static str),
}

impl Names {
    #[inline]
    pub(crate) fn check_count(&self, what: &str, count: usize) -> Result<()> {
        match *self {
            Self::These(names) if names.len() == count => Ok(()),
            Self::Numbered(_) if count > 0 => Ok(()),
            _ => Err(Failure::invalid(what, self, count)),
        }
    }

    #[cold]
    pub(crate) fn name(&self, index: usize) -> String {
        match self {
            Self::These(names) => names[index].to_owned(),
            Self::Numbered(kind) => format!("{kind} {index}"),
        }
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::These(names) => write!(f, "{} ({})", names.len(), names.join(", ")),
            Self::Numbered(kind) => write!(f, "at least one {kind}"),
        }
    }
}
