//! The operators that C can name. Each family has its kinds, and makes the crate's operator from a kind and its settings.
//!
//! An operator takes each of its settings by name, as the type that its setter has. The call then
//! refuses any setting that was not taken, so no list of names is kept anywhere else.
//!
//! The casts of the kinds reach the header, where they give each constant a type of its own in C++.

mod base;
#[cfg(feature = "layers")]
mod layers;

pub use base::*;
#[cfg(feature = "layers")]
pub use layers::*;
use onednn::{Context, Operator, TensorRef};

use crate::op::onednn_rs_op;
use crate::settings::{FromValue, Settings};
use crate::status::{Failure, Result};

/// Which operator to run. `cbindgen.toml` declares it for the header.
pub type onednn_rs_kind = i32;

/// The kinds that need the feature `layers`.
const LAYER_KINDS: std::ops::Range<onednn_rs_kind> = 400..1000;

/// What is done with the operator. It is lent rather than returned, since it would have to be boxed.
type Work<'w> = &'w mut dyn FnMut(&dyn Operator) -> Result<()>;

/// Hands `work` the operator that `op` describes.
#[inline(always)]
pub(crate) fn lend(
    op: &onednn_rs_op,
    settings: &Settings<'_>,
    context: &Context,
    work: Work<'_>,
) -> Result<()> {
    let given = &Given { op, settings, context };
    match op.kind {
        #[cfg(feature = "layers")]
        kind if LAYER_KINDS.contains(&kind) => layers::lend(given, work),
        #[cfg(not(feature = "layers"))]
        kind if LAYER_KINDS.contains(&kind) => Err(Failure::without_layers("a layer")),
        _ => base::lend(given, work),
    }
}

#[cold]
fn unknown(kind: onednn_rs_kind) -> Failure {
    Failure::invalid("kind", "one that onednn_rs.h names", kind)
}

/// What an operator is made from.
struct Given<'a> {
    op: &'a onednn_rs_op,
    settings: &'a Settings<'a>,
    context: &'a Context,
}

impl<'a> Given<'a> {
    #[inline]
    fn or<T: FromValue<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.settings.get(name)?.unwrap_or(default))
    }

    #[inline]
    fn axis(&self) -> Result<isize> {
        Ok(self.or("axis", self.op.axis)? as isize)
    }

    /// The number of cached keys, if the operator is causal.
    #[inline]
    fn causal(&self) -> Result<Option<usize>> {
        match (self.settings.get("causal")?, self.op.is_causal, self.op.causal_offset) {
            (Some(cached), ..) => Ok(Some(cached)),
            (None, 0, 0) => Ok(None),
            (None, 0, offset) => {
                Err(Failure::invalid("causal_offset", "0, unless is_causal is set", offset))
            }
            (None, _, offset) => Ok(Some(offset)),
        }
    }
}

/// Each method calls a setter of the operator, if the setting of that name was given.
trait With: Sized {
    #[inline(always)]
    fn with<'a, T: FromValue<'a>>(
        self,
        given: &Given<'a>,
        name: &str,
        set: impl FnOnce(Self, T) -> Self,
    ) -> Result<Self> {
        Ok(match given.settings.get(name)? {
            Some(value) => set(self, value),
            None => self,
        })
    }

    /// A setter of a tensor is generic, so this says which type it gets.
    #[inline(always)]
    fn with_tensor<'a>(
        self,
        given: &Given<'a>,
        name: &str,
        set: impl FnOnce(Self, &'a TensorRef<'a>) -> Self,
    ) -> Result<Self> {
        self.with(given, name, set)
    }

    #[cfg(feature = "layers")]
    #[inline(always)]
    fn with_flag(
        self,
        given: &Given<'_>,
        name: &str,
        set: impl FnOnce(Self) -> Self,
    ) -> Result<Self> {
        Ok(if given.or(name, false)? { set(self) } else { self })
    }
}

impl<T: Operator> With for T {}
