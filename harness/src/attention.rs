//! The notation for a softmax's forms of attention: `causal+bias+temperatures`.

use std::fmt;
use std::iter::zip;
use std::str::FromStr;

use anyhow::{Context as _, Error, Result};

const NAMES: [&str; 3] = ["causal", "bias", "temperatures"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attention {
    pub is_causal: bool,
    pub has_bias: bool,
    pub has_temperatures: bool,
}

impl FromStr for Attention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut found = [false; NAMES.len()];
        for word in text.split('+').filter(|_| !text.eq_ignore_ascii_case("none")) {
            let index = NAMES.iter().position(|name| name.eq_ignore_ascii_case(word.trim()));
            found[index.with_context(|| {
                format!(
                    "expected none, or any of {} joined by +, but found {text:?}",
                    NAMES.join(", ")
                )
            })?] = true;
        }
        let [is_causal, has_bias, has_temperatures] = found;
        Ok(Self { is_causal, has_bias, has_temperatures })
    }
}

impl fmt::Display for Attention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = zip(NAMES, [self.is_causal, self.has_bias, self.has_temperatures]);
        f.write_str(&Vec::from_iter(names.filter_map(|(name, has)| has.then_some(name))).join("+"))
    }
}
