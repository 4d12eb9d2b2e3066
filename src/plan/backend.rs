//! Whose code a context prefers.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// Who runs an operator. The choice changes a result by rounding only, but for the special values
/// that the manual lists for `OneDnn`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Our kernels where oneDNN gets a value wrong on some CPU, has no tuned code, or was measured to
    /// be clearly slower, and oneDNN elsewhere. [`Plan::reason`](crate::Plan::reason) tells which.
    #[default]
    Auto,
    /// oneDNN's primitives, even for copies. What they cannot do is [`Error::Unsupported`], except for a
    /// few steps of the layers, such as the gradient of a mean, which `docs/onednn-faults.md` lists.
    OneDnn,
    /// Our kernels wherever one exists; for tests and benchmarks.
    Native,
}

impl Backend {
    pub(crate) const NAMES: &str = "auto, onednn or native";
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::OneDnn => "onednn",
            Self::Native => "native",
        })
    }
}

impl FromStr for Backend {
    type Err = Error;

    /// Reads `auto`, `onednn` or `native`, in any letter case.
    fn from_str(name: &str) -> Result<Self> {
        [Self::Auto, Self::OneDnn, Self::Native]
            .into_iter()
            .find(|backend| backend.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::invalid("backend", Self::NAMES, format_args!("{name:?}")))
    }
}
