//! The notation for shapes: `128x1000`, `2x16x3:2x8x3`, `26*2048x16`.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result, ensure};
use onednn::MAX_RANK;
use onednn_catalog::array::{volume, with_rank};

const MAX_PARTS: usize = 10_000;

/// More than any machine holds, and few enough that no size in bytes overflows.
const MAX_PART_ELEMENTS: usize = 1 << 40;

/// What may stand between two dims.
pub const TIMES: [char; 3] = ['x', 'X', '×'];

pub fn spell(dims: &[usize]) -> String {
    Vec::from_iter(dims.iter().map(usize::to_string)).join("x")
}

pub fn is_too_large(dims: &[usize]) -> bool {
    volume(dims) > MAX_PART_ELEMENTS
}

/// The dims of one or more tensors, none of them empty. All the cases of a row share them.
#[derive(Clone, Debug, PartialEq)]
pub struct Shapes(Arc<Vec<Vec<usize>>>);

impl Shapes {
    /// Holds the parts to the same limits as those that are typed.
    pub fn new(parts: &[&[usize]]) -> Result<Self> {
        ensure!(!parts.iter().any(|dims| dims.contains(&0)), "a tensor has no elements");
        Vec::from_iter(parts.iter().map(|dims| spell(dims))).join(":").parse()
    }

    pub fn parts(&self) -> &[Vec<usize>] {
        &self.0
    }

    /// The dims that all parts broadcast to, if they do.
    pub fn broadcast(&self) -> Option<Vec<usize>> {
        let joint = |(a, b): (usize, usize)| (a == b || a.min(b) == 1).then_some(a.max(b));
        self.parts().iter().try_fold(Vec::new(), |a, b| {
            let rank = a.len().max(b.len());
            std::iter::zip(with_rank(&a, rank), with_rank(b, rank)).map(joint).collect()
        })
    }
}

impl FromStr for Shapes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |digits: &str| {
            let number = digits.trim().parse().ok().filter(|&n: &usize| n > 0);
            number.with_context(|| {
                format!(
                    "shape {text:?}: expected numbers above 0, as in 128x1000, 2x16:2x8 or \
                     26*2048x16, but found {digits:?}"
                )
            })
        };
        let mut parts = Vec::new();
        for part in text.split(':') {
            let (count, dims) = part.split_once('*').unwrap_or(("1", part));
            let count = number(count)?;
            let dims: Vec<_> = dims.split(TIMES).map(number).collect::<Result<_>>()?;
            ensure!(dims.len() <= MAX_RANK, "shape {text:?} has more than {MAX_RANK} dims");
            ensure!(!is_too_large(&dims), "shape {text:?} is too large");
            ensure!(
                count <= MAX_PARTS - parts.len(),
                "shape {text:?} has more than {MAX_PARTS} parts"
            );
            parts.extend(std::iter::repeat_n(dims, count));
        }
        Ok(Self(Arc::new(parts)))
    }
}

impl fmt::Display for Shapes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell_run = |run: &[Vec<usize>]| match run.len() {
            1 => spell(&run[0]),
            count => format!("{count}*{}", spell(&run[0])),
        };
        let runs: Vec<_> = self.0.chunk_by(PartialEq::eq).map(spell_run).collect();
        f.write_str(&runs.join(":"))
    }
}
