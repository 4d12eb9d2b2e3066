//! Padding and cropping the last axes of x.

use std::iter::zip;

use onednn::Pass;

use crate::blend::{self, Blend, Tap};
use crate::name::*;
use crate::{
    Arrays, Class, Description, Op, Operand, Problem, Settings, Signature, Sizes, Spelling,
};

/// What lies beyond the ends of x.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Border {
    Constant(f64),
    Reflect,
    Replicate,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PadOp {
    pub border: Border,
    /// Before and after the last axis, then the one before it, and so on.
    pub amounts: Vec<isize>,
}

/// `pad_constant`, `pad_reflect` and `pad_replicate` take the list `amounts`, and the first takes `value`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let border = match name {
        "pad_constant" => Border::Constant(settings.number("value").unwrap_or(0.0)),
        "pad_reflect" => Border::Reflect,
        "pad_replicate" => Border::Replicate,
        _ => return None,
    };
    Some(Problem::pad(border, settings.dims_of(X)?, &settings.integers("amounts")?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let mut x = match sizes.random.one_in(3) {
        true => sizes.tensor(),
        false => [sizes.leading(), sizes.spatial()].concat(),
    };
    let random = &mut sizes.random;
    let value = random.pick(&[0.0, 0.0, -1.5, f64::NEG_INFINITY]);
    let border = random.pick(&[Border::Constant(value), Border::Reflect, Border::Replicate]);
    let any = 1 + random.below(6);
    let (axes, crops) = (random.pick(&[1, 2, 2, 3, any]), random.one_in(3));
    let mut amounts = Vec::new();
    for len in x.iter_mut().rev().take(axes) {
        *len = (*len).max(usize::from(!matches!(border, Border::Constant(_))));
        let len = *len as isize;
        let most = if border == Border::Reflect { len - 1 } else { len + 20 };
        let mut amount = |least: isize| {
            let any = least + random.below((most - least + 1) as usize) as isize;
            random.pick(&[0, 1, 1, 3, any, any]).clamp(least, most)
        };
        // A crop may take all of x, and even some of the padding at the other end.
        let first = amount(if crops { -len - most } else { 0 });
        let mut pair = [first, amount(if crops { (-len - first).max(-len - most) } else { 0 })];
        random.shuffle(&mut pair);
        amounts.extend(pair);
    }
    Problem::pad(border, &x, &amounts)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let each =
        |border| [&[2, 1, 1, 2][..], &[-1, 3, 2, -1, 1, 1]].map(|it| Problem::pad(border, &x, it));
    [Border::Constant(0.5), Border::Constant(-2.0), Border::Reflect, Border::Replicate]
        .into_iter()
        .flat_map(each)
        .collect()
}

impl Problem {
    pub fn pad(border: Border, x: &[usize], amounts: &[isize]) -> Self {
        Self::new(Op::Pad(PadOp { border, amounts: amounts.to_vec() }), x)
    }
}

impl PadOp {
    fn blends(&self, x: &[usize]) -> Vec<Blend> {
        let blend = |(axis, pair): (usize, &[isize])| {
            let last = x[axis] as isize - 1;
            let source = |at: isize| match self.border {
                Border::Constant(_) => (0..=last).contains(&at).then_some(at),
                Border::Reflect => Some(last - (last - at.abs()).abs()),
                Border::Replicate => Some(at.clamp(0, last)),
            };
            let taps =
                |at| Vec::from_iter(source(at).map(|position| Tap::whole(position as usize)));
            Blend { axis, len: x[axis], taps: (-pair[0]..=last + pair[1]).map(taps).collect() }
        };
        zip((0..x.len()).rev(), self.amounts.chunks(2)).map(blend).collect()
    }
}

impl Description for PadOp {
    fn family(&self) -> &'static str {
        "pad"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        blend::SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        let pad = match self.border {
            Border::Constant(value) => Spelling::of("PAD_CONSTANT").real(c"value", value),
            Border::Reflect => Spelling::of("PAD_REFLECT"),
            Border::Replicate => Spelling::of("PAD_REPLICATE"),
        };
        pad.integers(c"amounts", &self.amounts)
    }

    fn flawed(&self, x: &[usize]) -> Vec<Op> {
        let len = x[x.len() - 1] as isize;
        let odd = self.amounts[1..].to_vec();
        let lists = [
            odd,
            vec![0; 2 * x.len() + 2],
            vec![-len, -1],
            vec![isize::MAX; 2],
            vec![isize::MIN; 2],
        ];
        // These amounts give y the same dims.
        let mut far = self.amounts.clone();
        (far[0], far[1]) = (len, far[0] + far[1] - len);
        let reflected_twice = Self { border: Border::Reflect, amounts: far };
        let pads = lists.into_iter().map(|amounts| Self { amounts, ..*self });
        pads.chain([reflected_twice]).map(Op::Pad).collect()
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let mut y = x.to_vec();
        for (len, pair) in zip(y.iter_mut().rev(), self.amounts.chunks(2)) {
            *len = len.saturating_add_signed(pair[0] + pair[1]);
        }
        vec![Operand::data(X, x), Operand::data(Y, &y)]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        use onednn::Pad;

        let pad = match self.border {
            Border::Constant(value) => Pad::constant(&self.amounts, value),
            Border::Reflect => Pad::reflect(&self.amounts),
            Border::Replicate => Pad::replicate(&self.amounts),
        };
        Some(Box::new(pad.context(context)))
    }

    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let fill = if let Border::Constant(value) = self.border { value } else { 0.0 };
        blend::reference(self.blends(x), fill, output, inputs)
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
