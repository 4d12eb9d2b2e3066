//! An operator's settings by name, as a golden file or a suite holds them.

use std::collections::BTreeMap;

use crate::Name;

/// What [`Problem::named`](crate::Problem::named) reads. It ignores what it does not need, and the
/// `named` function in each operator's file says what that is.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Each setting is a number or a list. A flag is set by being here.
    pub values: BTreeMap<String, Vec<f64>>,
    /// The dims of the forward pass's inputs, held ones included. A split needs those of each y or dy.
    pub dims: BTreeMap<String, Vec<usize>>,
}

impl Settings {
    pub(crate) fn has(&self, flag: &str) -> bool {
        self.values.contains_key(flag)
    }

    pub(crate) fn number(&self, setting: &str) -> Option<f64> {
        self.values.get(setting)?.first().copied()
    }

    pub(crate) fn count(&self, setting: &str) -> Option<usize> {
        self.number(setting).map(|count| count as usize)
    }

    pub(crate) fn counts(&self, setting: &str) -> Option<Vec<usize>> {
        Some(self.values.get(setting)?.iter().map(|&count| count as usize).collect())
    }

    pub(crate) fn integers(&self, setting: &str) -> Option<Vec<isize>> {
        Some(self.values.get(setting)?.iter().map(|&integer| integer as isize).collect())
    }

    /// The setting `axis`, or else the last.
    pub(crate) fn axis(&self) -> isize {
        self.number("axis").map_or(-1, |axis| axis as isize)
    }

    pub(crate) fn dims_of(&self, tensor: Name) -> Option<&[usize]> {
        self.dims.get(&tensor.to_string()).map(Vec::as_slice)
    }

    /// The dims of each tensor of a kind, if there is any.
    pub(crate) fn dims_of_each(&self, kind: Name) -> Option<Vec<&[usize]>> {
        let numbered = (0..).map_while(|number| self.dims_of(kind.nth(number)));
        let all = Vec::from_iter(self.dims_of(kind).into_iter().chain(numbered));
        (!all.is_empty()).then_some(all)
    }
}
