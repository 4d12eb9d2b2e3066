//! A softmax's forms of attention, such as `causal+bias+temperatures`, and the scores that they act on.

use std::fmt;
use std::iter::zip;
use std::str::FromStr;

use anyhow::{Context as _, Error, Result};
use onednn_catalog::array::without;
use onednn_catalog::name::{BIAS, LENGTHS, MASK, TEMPERATURES};

use crate::case::Case;
use crate::choices::Mask;
use crate::operators::Input;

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

/// What a softmax normalises, alone or within attention.
pub struct Scores {
    pub dims: Vec<usize>,
    /// The axis along which the keys lie.
    pub key_axis: usize,
    /// The dims of the lengths, and of the temperatures.
    lanes: Vec<usize>,
}

impl Scores {
    pub fn of_x(case: &Case) -> Self {
        let x = case.x_dims();
        Self { dims: x.to_vec(), key_axis: case.axis, lanes: without(x, case.axis) }
    }

    /// The scores are `[N, H, Lq, Lk]`, with a length for each of N.
    pub fn of_queries_and_keys(case: &Case) -> Self {
        let (q, k) = (case.x_dims(), &case.parts()[1]);
        Self { dims: vec![q[0], q[1], q[2], k[2]], key_axis: 3, lanes: vec![q[0]] }
    }
}

impl Case {
    pub fn scores(&self) -> Option<Scores> {
        self.op.row().scores.map(|scores| scores(self))
    }

    pub fn has_mask_or_attention(&self) -> bool {
        (self.mask, self.attention) != (Mask::None, Attention::default())
    }

    /// In a causal case so many keys come before the first query's own, so that the last query sees them all.
    pub fn cached_keys(&self) -> Option<usize> {
        let Scores { dims, key_axis, .. } = self.scores().filter(|_| self.attention.is_causal)?;
        Some(dims[key_axis].saturating_sub(dims[key_axis - 1]))
    }

    /// A bias is shared along the first axis of the scores, and a broadcast mask along all but that of the keys.
    pub fn inputs_of_scores(&self) -> Vec<Input> {
        let Some(Scores { dims, key_axis, lanes }) = self.scores() else { return Vec::new() };
        let shared_below = |end: usize| {
            let own = |axis| if axis < end && axis != key_axis { 1 } else { dims[axis] };
            Vec::from_iter((0..dims.len()).map(own))
        };
        let limit = match self.mask {
            Mask::None => None,
            Mask::Full => Some(Input::new(MASK, &dims)),
            Mask::Broadcast => Some(Input::new(MASK, &shared_below(dims.len()))),
            Mask::Lengths => Some(Input::new(LENGTHS, &lanes)),
        };
        let bias = self.attention.has_bias.then(|| Input::new(BIAS, &shared_below(1)));
        let temperatures =
            self.attention.has_temperatures.then(|| Input::new(TEMPERATURES, &lanes));
        [limit, bias, temperatures].into_iter().flatten().collect()
    }
}
