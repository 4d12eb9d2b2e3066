//! Resizing the last one to three axes of x.

use std::iter::zip;

use onednn::Pass;

use crate::blend::{self, Blend, Tap};
use crate::name::*;
use crate::{
    Arrays, Class, Description, Op, Operand, Problem, Settings, Signature, Sizes, Spelling,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    Nearest,
    NearestExact,
    Linear,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResizeOp {
    pub interpolation: Interpolation,
    pub aligns_corners: bool,
    pub size: Vec<usize>,
}

const NAMES: [&str; 4] =
    ["resize_nearest", "resize_nearest_exact", "resize_linear", "resize_linear_aligned"];

impl ResizeOp {
    fn named(name: &str, size: &[usize]) -> Option<Self> {
        let interpolation = match name {
            "resize_nearest" => Interpolation::Nearest,
            "resize_nearest_exact" => Interpolation::NearestExact,
            "resize_linear" | "resize_linear_aligned" => Interpolation::Linear,
            _ => return None,
        };
        Some(Self { interpolation, aligns_corners: name.ends_with("aligned"), size: size.to_vec() })
    }

    fn on(self, x: &[usize]) -> Problem {
        Problem::new(Op::Resize(self), x)
    }

    /// The taps of position `i` of `new`, along an axis that had `old` positions. Neither is above 2²⁰.
    fn taps(&self, i: usize, old: usize, new: usize) -> Vec<Tap> {
        // The definition is PyTorch's, whose rounding in f32 decides a position that falls on a border.
        let nearest =
            |at: f32| vec![Tap::whole(((at * (old as f32 / new as f32)) as usize).min(old - 1))];
        let (numerator, denominator) = match (self.interpolation, self.aligns_corners) {
            (Interpolation::Nearest, _) => return nearest(i as f32),
            (Interpolation::NearestExact, _) => return nearest(i as f32 + 0.5),
            (Interpolation::Linear, true) => (i * (old - 1), (new - 1).max(1)),
            (Interpolation::Linear, false) => (((2 * i + 1) * old).saturating_sub(new), 2 * new),
        };
        let (position, rest) = (numerator / denominator, numerator % denominator);
        if rest == 0 || position == old - 1 {
            return vec![Tap::whole(position)];
        }
        let weight = rest as f64 / denominator as f64;
        vec![Tap { position, weight: 1.0 - weight }, Tap { position: position + 1, weight }]
    }
}

/// Each of `NAMES` takes the list `size`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    Some(ResizeOp::named(name, &settings.counts("size")?)?.on(settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let spatial = sizes.spatial();
    let (x, size) = ([sizes.leading(), spatial.clone()].concat(), sizes.resized(&spatial));
    ResizeOp::named(sizes.random.pick(&NAMES), &size).expect("the name is listed").on(&x)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let (image, pixel) = ([x[2], x[3]], [x[0], x[1], 1, 1]);
    let changes = [(x, image.map(|len| 2 * len)), (x, [x[2] + 2, x[3] / 2]), (pixel, image)];
    let each_change =
        |name| changes.iter().filter_map(move |(x, size)| Some(ResizeOp::named(name, size)?.on(x)));
    NAMES.into_iter().flat_map(each_change).collect()
}

impl Description for ResizeOp {
    fn family(&self) -> &'static str {
        "resize"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        blend::SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        let kind = match self.interpolation {
            Interpolation::Nearest => "RESIZE_NEAREST",
            Interpolation::NearestExact => "RESIZE_NEAREST_EXACT",
            Interpolation::Linear => "RESIZE_LINEAR",
        };
        Spelling::of(kind)
            .integers(c"size", &self.size)
            .integer(c"align_corners", self.aligns_corners)
    }

    fn flawed(&self, _: &[usize]) -> Vec<Op> {
        let sizes = [vec![], vec![0; self.size.len()], vec![2; 4], vec![usize::MAX; 2]];
        let aligned =
            Self { interpolation: Interpolation::Nearest, aligns_corners: true, ..self.clone() };
        sizes
            .into_iter()
            .map(|size| Self { size, ..*self })
            .chain([aligned])
            .map(Op::Resize)
            .collect()
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let y = [&x[..x.len() - self.size.len()], &self.size].concat();
        vec![Operand::data(X, x), Operand::data(Y, &y)]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        use onednn::Resize;

        let resize = match self.interpolation {
            Interpolation::Nearest => Resize::nearest(&self.size),
            Interpolation::NearestExact => Resize::nearest_exact(&self.size),
            Interpolation::Linear => Resize::linear(&self.size),
        };
        Some(Box::new(
            if self.aligns_corners { resize.align_corners() } else { resize }.context(context),
        ))
    }

    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let blends = zip(x.len() - self.size.len().., &self.size).map(|(axis, &new)| {
            let taps = (0..new).map(|i| self.taps(i, x[axis], new)).collect();
            Blend { axis, len: x[axis], taps }
        });
        blend::reference(blends.collect(), 0.0, output, inputs)
    }

    /// oneDNN has it only for some modes and sizes.
    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
