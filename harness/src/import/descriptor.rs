//! benchdnn's descriptors of problems, such as `mb2_ic3oc64_ih224kh7sh2ph3`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context as _, Error, Result, bail, ensure};

use crate::case::Case;
use crate::choices::Op;
use crate::layer::{Sizes, Window};
use crate::operators::Part;
use crate::shapes::Shapes;

const DEFAULT_BATCH: usize = 2;

/// The spatial axes. An entry's name is the letter of one of the `SIZES`, and then that of its axis.
const AXES: [char; 3] = ['d', 'h', 'w'];
const SIZES: [char; 6] = ['i', 'o', 'k', 's', 'p', 'd'];

pub struct Descriptor {
    /// They have 32 bits, so that no product of two overflows.
    entries: BTreeMap<String, i32>,
}

/// A window along one axis of x.
struct Axis {
    input: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    after: usize,
    /// The output-padding of a transposed convolution.
    added: usize,
}

/// Whether a shape is meant as a descriptor, and not as dims.
pub fn is_descriptor(text: &str) -> bool {
    text.trim_start().starts_with(|c: char| c.is_ascii_alphabetic() && !"xX".contains(c))
}

/// Parts dims or a descriptor from the name that may end them, as in `8x64_n"head"`.
pub fn split_name(text: &str) -> (&str, Option<&str>) {
    match text.split_once('n') {
        Some((problem, name)) => (problem.trim_end_matches('_'), Some(name.trim_matches('"'))),
        None => (text, None),
    }
}

/// Reads `2x3:3x4`, in which a dim may be 0.
pub fn dims(text: &str) -> Result<Vec<Vec<usize>>> {
    let part = |part: &str| part.split('x').map(|dim| dim.parse().ok()).collect();
    let parts: Option<_> = text.split(':').map(part).collect();
    parts.with_context(|| format!("expected dims such as 2x16x3, but found {text:?}"))
}

impl FromStr for Descriptor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower_case = text.trim().to_lowercase();
        let (mut rest, mut entries) = (split_name(&lower_case).0, BTreeMap::new());
        while !rest.is_empty() {
            let (name, tail) = split_while(rest, |c| c.is_ascii_alphabetic());
            // A batch norm's ε does not change its work.
            let is_epsilon = name == "eps";
            let (digits, tail) = split_while(tail, |c| {
                c.is_ascii_digit() || c == '-' || (is_epsilon && ".e+".contains(c))
            });
            rest = tail.trim_start_matches('_');
            if is_epsilon {
                continue;
            }
            let is_known = ["g", "mb", "ic", "oc"].contains(&name)
                || name.strip_prefix(SIZES).is_some_and(|axis| axis.strip_prefix(AXES) == Some(""));
            let value = digits.parse().ok().filter(|_| is_known).with_context(|| {
                format!(
                    "descriptor {text:?}: expected entries as in mb2_ic3oc64_ih224kh7sh2ph3, but \
                     found {:?}",
                    format!("{name}{digits}{tail}")
                )
            })?;
            let is_new = entries.insert(name.to_owned(), value).is_none_or(|old| old == value);
            ensure!(is_new, "descriptor {text:?} gives {name} twice");
        }
        Ok(Self { entries })
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

impl Descriptor {
    /// A forward case with the default settings. `batch_size` takes the place of `mb`.
    pub fn case(&self, op: Op, batch_size: Option<usize>) -> Result<Case> {
        let has_window = op.row().window.contains(&"stride");
        let is_resize = op.has_part(Part::Numbers("size"));
        ensure!(
            has_window
                || is_resize
                || matches!(op, Op::Linear | Op::BatchNorm | Op::GroupNorm | Op::GlobalAveragePool),
            "{op} takes dims such as 128x1000: only the convolutions, linear, batch_norm, group_norm, \
             the poolings and the resizes take a descriptor"
        );
        for name in self.entries.keys() {
            let takes_it = match name.as_str() {
                "g" => matches!(op, Op::Convolution | Op::TransposedConvolution | Op::GroupNorm),
                "oc" => op.has_weights(),
                output if output.starts_with('o') => has_window || is_resize,
                _ => has_window || name == "mb" || name.starts_with('i'),
            };
            ensure!(takes_it, "the descriptor of {op} takes no {name}");
        }
        let batch = batch_size.map_or_else(|| self.count("mb", Some(DEFAULT_BATCH)), Ok)?;
        let channels = self.count("ic", None)?;
        let letters = self.spatial_axes()?;
        let axes = letters.iter().map(|&letter| self.axis(letter, op));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        let each = |size: fn(&Axis) -> usize| Vec::from_iter(axes.iter().map(size));
        let x = [vec![batch, channels], each(|axis| axis.input)].concat();
        let groups = self.count("g", Some(1))?;
        ensure!(channels.is_multiple_of(groups) && groups > 0, "the groups do not divide ic");

        let shapes = match op {
            Op::Convolution => {
                let filters = vec![self.count("oc", None)?, channels / groups];
                Shapes::new(&[&x, &[filters, each(|axis| axis.kernel)].concat()])
            }
            Op::TransposedConvolution => {
                let outputs = self.count("oc", None)?;
                ensure!(outputs.is_multiple_of(groups), "the groups do not divide oc");
                let w = [vec![channels, outputs / groups], each(|axis| axis.kernel)].concat();
                if groups > 1 { Shapes::new(&[&x, &w, &[groups]]) } else { Shapes::new(&[&x, &w]) }
            }
            Op::GroupNorm => Shapes::new(&[&x, &[groups]]),
            _ if is_resize => {
                ensure!(
                    !letters.is_empty(),
                    "the descriptor of {op} lacks a spatial axis, such as ih4oh8"
                );
                let size = letters.iter().map(|letter| self.count(&format!("o{letter}"), None));
                Shapes::new(&[&x, &size.collect::<Result<Vec<_>>>()?])
            }
            Op::Linear => {
                let terms = x[1..].iter().fold(1_usize, |terms, &dim| terms.saturating_mul(dim));
                Shapes::new(&[&[batch, terms], &[self.count("oc", None)?, terms]])
            }
            _ => Shapes::new(&[&x]),
        };
        let mut case = Case::new(op, shapes?, -1)?;
        if has_window {
            // Defaults are left out, so that the case has the name that its flags would give it.
            let unless = |usual: fn(&Axis) -> usize, size: fn(&Axis) -> usize| {
                (each(size) != each(usual)).then(|| Sizes::of_each_axis(each(size))).transpose()
            };
            let is_pooling = op.has_kernel();
            case.window = Window {
                kernel: if is_pooling { unless(|_| 0, |axis| axis.kernel)? } else { None },
                stride: unless(if is_pooling { |axis| axis.kernel } else { |_| 1 }, |axis| {
                    axis.stride
                })?,
                padding: unless(|_| 0, |axis| axis.before)?,
                end_padding: unless(|axis| axis.before, |axis| axis.after)?,
                dilation: unless(|_| 1, |axis| axis.dilation)?,
                output_padding: unless(|_| 0, |axis| axis.added)?,
            };
        }
        Ok(case)
    }

    fn count(&self, name: &str, default: Option<usize>) -> Result<usize> {
        match self.entries.get(name) {
            Some(&value) => value.try_into().with_context(|| format!("{name} is below 0")),
            None => default.with_context(|| format!("the descriptor lacks {name}")),
        }
    }

    /// For each spatial axis, the letter of its entries. One axis alone stands for those after it too.
    fn spatial_axes(&self) -> Result<Vec<char>> {
        let is_given = |axis| {
            let differs = |size, usual: i32| {
                self.entries.get(&format!("{size}{axis}")).is_some_and(|&it| it != usual)
            };
            SIZES.into_iter().any(|size| differs(size, (size == 's').into()))
        };
        Ok(match AXES.map(is_given) {
            [false, false, false] => vec![],
            [false, false, true] => vec!['w'],
            [false, true, false] => vec!['h'; 2],
            [false, true, true] => vec!['h', 'w'],
            [true, false, false] => vec!['d'; 3],
            [true, true, true] => AXES.into(),
            [true, ..] => {
                bail!("a descriptor with a depth needs both a height and a width, or neither")
            }
        })
    }

    /// As in benchdnn, the output follows from the padding, or the padding from the output.
    fn axis(&self, letter: char, op: Op) -> Result<Axis> {
        let has_window = op.row().window.contains(&"stride");
        let name = |size: char| format!("{size}{letter}");
        let input = self.count(&name('i'), None)?;
        let kernel = self.count(&name('k'), (!has_window).then_some(1))?;
        let stride = self.count(&name('s'), Some(1))?;
        // oneDNN counts the gaps between the taps.
        let dilation = self.count(&name('d'), Some(0))? + 1;
        ensure!(kernel > 0 && stride > 0, "the kernel and the stride must be above 0");
        let span = (kernel - 1) * dilation + 1;

        let mut added = 0;
        let (before, after) = match self.count(&name('o'), Some(0))? {
            output if output == 0 || !has_window => (self.count(&name('p'), Some(0))?, None),
            output if op == Op::TransposedConvolution => {
                let reach = input.saturating_sub(1) * stride + span;
                let before = self.count(&name('p'), Some(reach.saturating_sub(output) / 2))?;
                // As in PyTorch, both ends lose as much if an output-padding can make up for it.
                let is_even = (reach..reach + stride).contains(&(output + 2 * before));
                let after = if is_even { before } else { reach.saturating_sub(before + output) };
                added = before + output + after - reach;
                (before, Some(after))
            }
            output => {
                let reach = (output - 1) * stride + span;
                let before = self.count(&name('p'), Some(reach.saturating_sub(input) / 2))?;
                let gives_output =
                    |after| (reach..reach + stride).contains(&(before + input + after));
                let ends = [before, reach.saturating_sub(before + input)];
                let after = ends.into_iter().find(|&after| gives_output(after));
                (before, Some(after.context("the windows leave the end of x out")?))
            }
        };
        Ok(Axis { input, kernel, stride, dilation, before, after: after.unwrap_or(before), added })
    }
}
