//! How a convolution's or a pooling's kernel moves over x.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context as _, Error, Result, ensure};
use clap::Args;

use crate::shapes::TIMES;

/// Small enough that no window's extent overflows.
const MAX_SIZE: usize = 1_000_000;

/// One number for all spatial axes, or one for each: `3`, `7x1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(pub(crate) Vec<usize>);

impl Sizes {
    /// Takes a size for each spatial axis, and keeps just one if all are equal.
    pub fn of_each_axis(mut sizes: Vec<usize>) -> Result<Self> {
        ensure!(sizes.iter().all(|&size| size <= MAX_SIZE), "a window's size is above {MAX_SIZE}");
        if sizes.iter().all(|&size| size == sizes[0]) {
            sizes.truncate(1);
        }
        Ok(Self(sizes))
    }

    /// The size along each spatial axis of x.
    pub fn spread(&self, x: &[usize]) -> impl Iterator<Item = usize> {
        (0..x.len() - 2).map(|axis| self.along(axis))
    }

    pub fn along(&self, axis: usize) -> usize {
        *self.0.get(axis).unwrap_or(&self.0[0])
    }
}

impl FromStr for Sizes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Spreadsheets may write `2.0`.
        let size = |word: &str| {
            let is_size =
                |size: &f64| size.fract() == 0.0 && (0.0..=MAX_SIZE as f64).contains(size);
            word.trim().parse().ok().filter(is_size).map(|size| size as usize)
        };
        text.split(TIMES).map(size).collect::<Option<_>>().map(Self).with_context(|| {
            format!(
                "expected a whole number from 0 to {MAX_SIZE}, or one for each spatial axis as in \
                 2x1, but found {text:?}"
            )
        })
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(usize::to_string)).join("x"))
    }
}

#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Window of the single case (one number, or one for each axis: 2x1)")]
pub struct Window {
    /// Size of a pooling's window
    #[arg(long, requires = "op", value_name = "SIZES", allow_negative_numbers = true)]
    pub kernel: Option<Sizes>,
    /// Distance between two windows [default: 1, or a pooling's kernel]
    #[arg(long, requires = "op", value_name = "SIZES", allow_negative_numbers = true)]
    pub stride: Option<Sizes>,
    /// Positions added on both sides of x [default: 0]
    #[arg(long, requires = "op", value_name = "SIZES", allow_negative_numbers = true)]
    pub padding: Option<Sizes>,
    /// Positions added after x, if they differ from those before it
    #[arg(long, requires = "op", value_name = "SIZES", allow_negative_numbers = true)]
    pub end_padding: Option<Sizes>,
    /// Distance between the taps of a window [default: 1]
    #[arg(long, requires = "op", value_name = "SIZES", allow_negative_numbers = true)]
    pub dilation: Option<Sizes>,
    /// Positions added after a transposed convolution's y [default: 0]
    #[arg(long, requires = "op", value_name = "SIZES", allow_negative_numbers = true)]
    pub output_padding: Option<Sizes>,
}

impl Window {
    pub const COLUMNS: [&str; 6] =
        ["kernel", "stride", "padding", "end-padding", "dilation", "output-padding"];

    /// The settings that were given, each with its name.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &Sizes)> {
        let settings = [
            &self.kernel,
            &self.stride,
            &self.padding,
            &self.end_padding,
            &self.dilation,
            &self.output_padding,
        ];
        let named = Self::COLUMNS.into_iter().zip(settings);
        named.filter_map(|(name, sizes)| Some((name, sizes.as_ref()?)))
    }

    /// What a padding adds before and after each spatial axis of x, from the last axis back.
    pub fn amounts(&self, x: &[usize]) -> impl Iterator<Item = usize> {
        let before = self.padding.as_ref();
        let ends = [before, self.end_padding.as_ref().or(before)];
        let amounts = move |axis| ends.map(|sizes| sizes.map_or(0, |sizes| sizes.along(axis)));
        (0..x.len() - 2).rev().flat_map(amounts)
    }
}
