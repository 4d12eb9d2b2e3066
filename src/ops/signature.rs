//! The passes of an operator and the names of their tensors, for our checks and the C ABI's.

use std::borrow::Cow;

use super::Pass;

/// What one pass takes.
pub struct Signature {
    /// Not in place.
    pub pass: Pass,
    /// Those that the operator holds, such as a mask, are left out.
    pub inputs: Names,
    /// The results.
    pub outputs: Names,
    /// The input that the first output replaces, if the pass can also run in place.
    pub replaced: Option<usize>,
}

/// The tensors on one side of a pass.
#[derive(Clone, Copy)]
pub enum Names {
    /// One of each.
    These(&'static [&'static str]),
    /// One or more of a kind.
    Numbered(&'static str),
}

impl Signature {
    pub(super) const fn new(pass: Pass, inputs: Names, outputs: Names) -> Self {
        Self { pass, inputs, outputs, replaced: None }
    }

    pub(super) const fn replacing(self, input: usize) -> Self {
        Self { replaced: Some(input), ..self }
    }

    pub(super) fn passes(&self) -> impl Iterator<Item = Pass> {
        [self.pass].into_iter().chain(self.replaced.map(|_| self.pass.in_place()))
    }
}

impl Names {
    /// Whether so many tensors are right.
    #[inline]
    pub fn fits(self, count: usize) -> bool {
        if let Self::These(names) = self { names.len() == count } else { count > 0 }
    }

    /// The name of one of as many as fit.
    pub fn name(self, index: usize) -> Cow<'static, str> {
        match self {
            Self::These(names) => names[index].into(),
            Self::Numbered(kind) => format!("{kind} {index}").into(),
        }
    }
}
