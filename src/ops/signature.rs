//! The passes of an operator, and the names of their tensors.

use std::borrow::Cow;

use super::Pass;
use crate::{Error, Result};

/// What one pass of an [`Operator`](crate::Operator) takes.
#[derive(Debug)]
pub struct Signature {
    /// The pass, in its form that is not in place.
    pub pass: Pass,
    /// The inputs, without the tensors that the operator holds, such as a mask.
    pub inputs: Names,
    /// The outputs.
    pub outputs: Names,
    /// The input that the first output replaces, if the pass can also run in place.
    pub replaced: Option<usize>,
    pub(super) held: &'static [&'static str],
}

/// The tensors on one side of a pass, by the names that errors use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    /// One tensor for each of these names.
    These(&'static [&'static str]),
    /// One or more tensors of a kind, which errors tell apart by their numbers.
    Numbered(&'static str),
}

impl Signature {
    pub(super) const fn new(pass: Pass, inputs: Names, outputs: Names) -> Self {
        Self { pass, inputs, outputs, replaced: None, held: &[] }
    }

    pub(super) const fn replacing(self, input: usize) -> Self {
        Self { replaced: Some(input), ..self }
    }

    /// Names the tensors that the operator can hold.
    pub(super) const fn holding(self, held: &'static [&'static str]) -> Self {
        assert!(held.len() <= super::call::MAX_HELD);
        Self { held, ..self }
    }

    /// The pass, and its form in place if it has one.
    pub fn passes(&self) -> impl Iterator<Item = Pass> + use<> {
        [self.pass].into_iter().chain(self.replaced.map(|_| self.pass.in_place()))
    }

    #[inline]
    pub(super) fn find(signatures: &[Self], pass: Pass) -> Result<&Self> {
        let is_called = |own: &&Self| {
            own.pass == pass || (own.replaced.is_some() && own.pass.in_place() == pass)
        };
        signatures.iter().find(is_called).ok_or_else(|| Self::lacking(signatures, pass))
    }

    #[cold]
    fn lacking(signatures: &[Self], pass: Pass) -> Error {
        let passes = Vec::from_iter(signatures.iter().flat_map(Self::passes));
        Error::unsupported(
            format_args!("the pass {pass:?}"),
            format_args!("this operator has {passes:?}"),
        )
    }
}

impl Names {
    /// How many tensors there are, if that is fixed.
    #[inline]
    pub fn count(self) -> Option<usize> {
        if let Self::These(names) = self { Some(names.len()) } else { None }
    }

    /// Whether `count` is a valid number of tensors.
    #[inline]
    pub fn fits(self, count: usize) -> bool {
        self.count().map_or(count > 0, |fixed| fixed == count)
    }

    /// The name of a tensor.
    ///
    /// # Panics
    ///
    /// If the names are fixed, and `index` lies beyond them.
    pub fn name(self, index: usize) -> Cow<'static, str> {
        match self {
            Self::These(names) => names[index].into(),
            Self::Numbered(kind) => format!("{kind} {index}").into(),
        }
    }

    #[inline]
    pub(super) fn check_count(self, side: &str, count: usize) -> Result<()> {
        Err(match self {
            _ if self.fits(count) => return Ok(()),
            Self::These(names) => {
                Error::invalid(side, names.join(", "), format!("{count} tensors"))
            }
            Self::Numbered(kind) => Error::invalid(side, format!("at least one {kind}"), "none"),
        })
    }
}
