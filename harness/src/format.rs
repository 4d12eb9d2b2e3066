//! How a tensor lies in memory: a named format, or an order of its axes such as `acb`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context as _, Error, Result, ensure};
use onednn::{Layout, MAX_RANK};
use serde::{Serialize, Serializer};

use crate::choices::letters;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Plain,
    ChannelsLast,
    Blocked8,
    Blocked16,
    Permuted(Order),
}

/// Each axis once, from the outermost in memory to the innermost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    axes: [u8; MAX_RANK],
    rank: u8,
}

impl Order {
    fn axes(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.axes[..self.rank.into()].iter().map(|&axis| axis.into())
    }

    /// Those of a dense tensor with as many dims as the order has axes.
    pub fn strides(&self, dims: &[usize]) -> Vec<usize> {
        let (mut strides, mut stride) = (vec![0; dims.len()], 1);
        for axis in self.axes().rev() {
            strides[axis] = stride;
            stride *= dims[axis];
        }
        strides
    }
}

impl Format {
    const NAMED: [Self; 4] = [Self::Plain, Self::ChannelsLast, Self::Blocked8, Self::Blocked16];

    /// Returns `None` unless the list holds each axis of a tensor once.
    pub fn permuted(axes: &[usize]) -> Option<Self> {
        let rank = axes.len();
        if !(1..=MAX_RANK).contains(&rank) || !(0..rank).all(|axis| axes.contains(&axis)) {
            return None;
        }
        let mut order = Order { axes: [0; MAX_RANK], rank: rank as u8 };
        std::iter::zip(&mut order.axes, axes).for_each(|(own, &axis)| *own = axis as u8);
        Some(if axes.is_sorted() { Self::Plain } else { Self::Permuted(order) })
    }

    pub fn is_permuted(self) -> bool {
        matches!(self, Self::Permuted(_))
    }

    /// Whether both put the elements of such a tensor at the same places, as they may where dims are 1.
    pub fn is_like(self, other: Self, dims: &[usize]) -> bool {
        let (Ok(own), Ok(other)) = (self.layout(dims), other.layout(dims)) else { return false };
        let agree = |axis: usize| dims[axis] == 1 || own.strides()[axis] == other.strides()[axis];
        own.blocks() == other.blocks() && (0..dims.len()).all(agree)
    }

    pub fn layout(self, dims: &[usize]) -> Result<Layout> {
        let named = match self {
            Self::Plain => onednn::Format::Plain,
            Self::ChannelsLast => onednn::Format::ChannelsLast,
            Self::Blocked8 => onednn::Format::Blocked8,
            Self::Blocked16 => onednn::Format::Blocked16,
            Self::Permuted(order) => {
                let rank = dims.len();
                ensure!(usize::from(order.rank) == rank, "the format {self} is not of rank {rank}");
                return Ok(Layout::strided(dims, &order.strides(dims))?);
            }
        };
        Ok(Layout::new(dims, named)?)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = letters(text);
        let named = Self::NAMED.into_iter().find(|format| letters(&format.to_string()) == word);
        let axes = Vec::from_iter(word.bytes().map(|letter| letter.wrapping_sub(b'a').into()));
        named.or_else(|| Self::permuted(&axes)).with_context(|| {
            format!(
                "expected one of {}, or an order of axes such as acb, but found {text:?}",
                Self::NAMED.map(|format| format.to_string()).join(", ")
            )
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.pad("plain"),
            Self::ChannelsLast => f.pad("channels-last"),
            Self::Blocked8 => f.pad("blocked8"),
            Self::Blocked16 => f.pad("blocked16"),
            Self::Permuted(order) => {
                f.pad(&String::from_iter(order.axes().map(|axis| char::from(b'a' + axis as u8))))
            }
        }
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
