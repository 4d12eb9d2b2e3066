//! Concat, stack and split. A problem's dims are those of the joined tensor.

use std::iter::zip;

use onednn::Pass::{Backward, Forward};
use onednn::{Concat, Context, Split};

use crate::array::{resolve, stride, volume, with_dim, without};
use crate::name::*;
use crate::{
    Arrays, Class, Description, Made, Op, Operand, Problem, Random, Settings, Signature, Views,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Joining {
    Concat,
    Stack,
    Split,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConcatOp {
    pub joining: Joining,
    pub axis: isize,
    /// The share of the axis that each part has. A stack ignores them, and has a part for each position.
    pub shares: Vec<usize>,
}

/// `concat`, `stack` and `split` take `axis`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let (joining, parts) = match name {
        "concat" => (Joining::Concat, settings.dims_of_each(X)?),
        "stack" => (Joining::Stack, settings.dims_of_each(X)?),
        "split" => (Joining::Split, settings.dims_of_each(Y).or(settings.dims_of_each(DY))?),
        _ => return None,
    };
    let (axis, mut dims, mut shares) = (settings.axis(), parts[0].to_vec(), Vec::new());
    if joining == Joining::Stack {
        dims.insert(axis.rem_euclid(dims.len() as isize + 1) as usize, parts.len());
    } else {
        shares.extend(parts.iter().map(|part| part[resolve(axis, part)]));
        dims = with_dim(&dims, resolve(axis, &dims), shares.iter().sum());
    }
    Some(Problem { op: Op::Concat(ConcatOp { joining, axis, shares }), dims })
}

pub(crate) fn random(random: &mut Random, joining: Joining, axis: usize) -> Op {
    let shares = (0..=random.below(5)).map(|part| random.below(4).max(usize::from(part == 0)));
    Op::joining(joining, axis, &Vec::from_iter(shares))
}

impl Op {
    pub fn joining(joining: Joining, axis: usize, shares: &[usize]) -> Self {
        Self::Concat(ConcatOp { joining, axis: axis as isize, shares: shares.to_vec() })
    }

    pub fn concat(axis: usize, shares: &[usize]) -> Self {
        Self::joining(Joining::Concat, axis, shares)
    }

    pub fn stack(axis: usize) -> Self {
        Self::joining(Joining::Stack, axis, &[])
    }
}

impl ConcatOp {
    /// Where each part starts along the axis, and where the last one ends.
    fn bounds(&self, dims: &[usize]) -> Vec<usize> {
        let len = dims[resolve(self.axis, dims)];
        if self.joining == Joining::Stack {
            return (0..=len).collect();
        }
        let (total, mut so_far) = (self.shares.iter().sum::<usize>().max(1), 0);
        let end = |share: &usize| {
            so_far += share;
            len * so_far / total
        };
        [0].iter().chain(&self.shares).map(end).collect()
    }
}

impl Description for ConcatOp {
    fn family(&self) -> &'static str {
        match self.joining {
            Joining::Concat => "concat",
            Joining::Stack => "stack",
            Joining::Split => "split",
        }
    }

    fn class(&self) -> Class {
        Class::Copy
    }

    fn signatures(&self) -> &'static [Signature] {
        const { &[Signature::new(Forward, &[X], &[Y]), Signature::new(Backward, &[DY], &[DX])] }
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let (axis, bounds) = (resolve(self.axis, dims), self.bounds(dims));
        let (parts, joined) = if self.joining == Joining::Split { (Y, X) } else { (X, Y) };
        let part = |(name, ends): (Name, &[usize])| match self.joining {
            Joining::Stack => Operand::data(name, &without(dims, axis)),
            _ => Operand::data(name, &with_dim(dims, axis, ends[1] - ends[0])),
        };
        let parts = zip(parts.each(bounds.len() - 1), bounds.windows(2)).map(part);
        parts.chain([Operand::data(joined, dims)]).collect()
    }

    fn operator<'a>(&self, _: &Views<'a>, context: &'a Context) -> Made<'a> {
        Some(match self.joining {
            Joining::Concat => Box::new(Concat::new(self.axis).context(context)),
            Joining::Stack => Box::new(Concat::stack(self.axis).context(context)),
            Joining::Split => Box::new(Split::new(self.axis).context(context)),
        })
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let (axis, bounds) = (resolve(self.axis, dims), self.bounds(dims));
        let (rows, inner) = (volume(&dims[..axis]), stride(dims, axis));
        let (source, mut values) = (if output.is_gradient { DY } else { X }, Vec::new());
        if output.is_gradient == (self.joining == Joining::Split) {
            let parts = Vec::from_iter(source.each(bounds.len() - 1).map(|name| &inputs[&name]));
            for row in 0..rows {
                for part in &parts {
                    let len = part.values.len() / rows;
                    values.extend(&part.values[row * len..][..len]);
                }
            }
        } else {
            let (joined, part) = (&inputs[&source].values, output.number.unwrap_or(0));
            for row in (0..rows).map(|row| &joined[row * dims[axis] * inner..]) {
                values.extend(&row[bounds[part] * inner..bounds[part + 1] * inner]);
            }
        }
        values
    }
}
