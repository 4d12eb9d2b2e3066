//! Concat, stack and split. A problem's dims are those of the joined tensor.

use std::ops::Range;

use onednn::Pass::{Backward, Forward};
use onednn::{Concat, Context, Split};

use crate::array::{resolve, stride, volume, with_dim, without};
use crate::name::*;
use crate::{
    Arrays, Class, Description, Made, Op, Operand, Problem, Random, Settings, Signature, Spelling,
    Views,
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
    /// The running sum of the parts' shares of the axis, from 0. A stack has a part for each position instead.
    cuts: Vec<usize>,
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
    Some(Problem { op: Op::Concat(ConcatOp::new(joining, axis, &shares)), dims })
}

pub(crate) fn random(random: &mut Random, joining: Joining, axis: usize) -> Op {
    let shares = (0..=random.below(5)).map(|part| random.below(4).max(usize::from(part == 0)));
    Op::joining(joining, axis, &Vec::from_iter(shares))
}

impl Op {
    pub fn joining(joining: Joining, axis: usize, shares: &[usize]) -> Self {
        Self::Concat(ConcatOp::new(joining, axis as isize, shares))
    }

    pub fn concat(axis: usize, shares: &[usize]) -> Self {
        Self::joining(Joining::Concat, axis, shares)
    }

    pub fn stack(axis: usize) -> Self {
        Self::joining(Joining::Stack, axis, &[])
    }
}

impl ConcatOp {
    fn new(joining: Joining, axis: isize, shares: &[usize]) -> Self {
        let mut cuts = vec![0];
        shares.iter().for_each(|share| cuts.push(cuts[cuts.len() - 1] + share));
        Self { joining, axis, cuts }
    }

    fn count(&self, len: usize) -> usize {
        if self.joining == Joining::Stack { len } else { self.cuts.len() - 1 }
    }

    /// The positions that a part has on an axis of this length.
    fn range(&self, part: usize, len: usize) -> Range<usize> {
        let at = |cut: usize| len * self.cuts[cut] / self.cuts[self.cuts.len() - 1].max(1);
        if self.joining == Joining::Stack { part..part + 1 } else { at(part)..at(part + 1) }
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

    fn spelling(&self) -> Spelling {
        let kind = match self.joining {
            Joining::Concat => "CONCAT",
            Joining::Split => "SPLIT",
            Joining::Stack => "STACK",
        };
        Spelling::of(kind).integer(c"axis", self.axis)
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let axis = resolve(self.axis, dims);
        let (parts, joined) = if self.joining == Joining::Split { (Y, X) } else { (X, Y) };
        let part = |(number, name)| match self.joining {
            Joining::Stack => Operand::data(name, &without(dims, axis)),
            _ => Operand::data(name, &with_dim(dims, axis, self.range(number, dims[axis]).len())),
        };
        let parts = parts.each(self.count(dims[axis])).enumerate().map(part);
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
        let axis = resolve(self.axis, dims);
        let (rows, inner) = (volume(&dims[..axis]), stride(dims, axis));
        let (source, mut values) = (if output.is_gradient { DY } else { X }, Vec::new());
        if output.is_gradient == (self.joining == Joining::Split) {
            let parts =
                Vec::from_iter(source.each(self.count(dims[axis])).map(|name| &inputs[&name]));
            for row in 0..rows {
                for part in &parts {
                    let len = part.values.len() / rows;
                    values.extend(&part.values[row * len..][..len]);
                }
            }
        } else {
            let (joined, part) =
                (&inputs[&source].values, self.range(output.number.unwrap_or(0), dims[axis]));
            for row in (0..rows).map(|row| &joined[row * dims[axis] * inner..]) {
                values.extend(&row[part.start * inner..part.end * inner]);
            }
        }
        values
    }
}
