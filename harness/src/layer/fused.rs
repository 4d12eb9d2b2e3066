//! The notation for what follows a layer's product: `bias+residual+relu`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use clap::ValueEnum;

use crate::choices::Op;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fused {
    pub has_bias: bool,
    pub has_residual: bool,
    pub activation: Option<Op>,
}

impl FromStr for Fused {
    type Err = Error;

    /// Any other order is refused, since it would read as another computation.
    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self::default());
        }
        let mut words = text.split('+').map(str::trim).peekable();
        let mut take = |name: &str| words.next_if(|word| word.eq_ignore_ascii_case(name)).is_some();
        let (has_bias, has_residual) = (take("bias"), take("residual"));
        let activation = Op::value_variants()
            .iter()
            .copied()
            .find(|op| op.row().is_activation && take(&op.to_string()));
        ensure!(
            words.next().is_none(),
            "expected none, or any of bias, residual and one of relu, gelu and the other activations, in \
             that order and joined by +, but found {text:?}"
        );
        Ok(Self { has_bias, has_residual, activation })
    }
}

impl fmt::Display for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            self.has_bias.then(|| "bias".to_owned()),
            self.has_residual.then(|| "residual".to_owned()),
            self.activation.map(|op| op.to_string()),
        ];
        f.write_str(&Vec::from_iter(words.into_iter().flatten()).join("+"))
    }
}
