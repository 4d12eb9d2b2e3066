//! How a program in C names an operator and its settings.

use std::ffi::CStr;

/// A kind, and those of its settings that are no tensors.
#[derive(Clone, Debug)]
pub struct Spelling {
    /// The name of its constant in the header, after `ONEDNN_RS_`.
    pub kind: &'static str,
    pub settings: Vec<SpeltSetting>,
}

#[derive(Clone, Debug)]
pub struct SpeltSetting {
    pub name: &'static CStr,
    pub value: SpeltValue,
}

#[derive(Clone, Debug)]
pub enum SpeltValue {
    Integer(i64),
    Real(f64),
    Integers(Vec<i64>),
    /// The name of an integer in the header, after `ONEDNN_RS_`.
    Constant(&'static str),
}

fn widened(integer: impl TryInto<i64>) -> i64 {
    integer.try_into().ok().expect("an integer setting fits i64")
}

impl Spelling {
    pub(crate) fn of(kind: &'static str) -> Self {
        Self { kind, settings: Vec::new() }
    }

    fn set(mut self, name: &'static CStr, value: SpeltValue) -> Self {
        self.settings.push(SpeltSetting { name, value });
        self
    }

    /// A flag is an integer too.
    pub(crate) fn integer(self, name: &'static CStr, integer: impl TryInto<i64>) -> Self {
        self.set(name, SpeltValue::Integer(widened(integer)))
    }

    pub(crate) fn real(self, name: &'static CStr, real: f64) -> Self {
        self.set(name, SpeltValue::Real(real))
    }

    pub(crate) fn integers(self, name: &'static CStr, list: &[impl TryInto<i64> + Copy]) -> Self {
        self.set(name, SpeltValue::Integers(list.iter().copied().map(widened).collect()))
    }

    pub(crate) fn constant(self, name: &'static CStr, constant: &'static str) -> Self {
        self.set(name, SpeltValue::Constant(constant))
    }

    /// A number of cached keys that i64 does not hold would keep no more places.
    pub(crate) fn causal(self, cached: Option<usize>) -> Self {
        cached.into_iter().fold(self, |it, keys| it.integer(c"causal", keys.min(i64::MAX as usize)))
    }
}
