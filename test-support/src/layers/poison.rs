//! One NaN or infinity among a layer's inputs. It shows each term that is read only to be multiplied by 0.

use onednn::primitive::Role::{self, DiffDst, DiffWeights};

use super::problem::{Inputs, Layer, Problem};
use crate::random::Random;

#[derive(Clone, Copy, Debug)]
pub struct Poison {
    pub role: Role,
    /// In row-major order.
    pub position: usize,
    pub value: f64,
}

impl Poison {
    /// In one of these inputs, unless it is empty. The ends of an axis are where kernels overstep.
    pub fn random(problem: &Problem, roles: &[Role], random: &mut Random) -> Option<Self> {
        let (role, value) = (random.pick(roles), random.pick(&[f64::NAN, f64::INFINITY]));
        let position = problem.dims(role).into_iter().try_fold(0, |position, dim| {
            let (last, anywhere) = (dim.checked_sub(1)?, random.below(dim));
            Some(position * dim + random.pick(&[0, last, anywhere, anywhere]))
        })?;
        Some(Self { role, position, value })
    }

    pub fn put_into(self, inputs: &mut Inputs) {
        inputs.get_mut(&self.role).unwrap().values[self.position] = self.value;
    }

    /// Whether a NaN in dw is that of dy times a zero of the padding, which a convolution may or may not skip.
    pub fn meets_padding(self, problem: &Problem, role: Role, index: &[usize], found: f64) -> bool {
        let Layer::Convolution { slides, .. } = &problem.layer else { return false };
        if !found.is_nan() || (self.role, role) != (DiffDst, DiffWeights) {
            return false;
        }
        let (mut rest, mut is_outside) = (self.position, false);
        for (axis, slide) in slides.iter().enumerate().rev() {
            let (axis, window) = (2 + axis, rest % problem.y[2 + axis]);
            let at = window * slide.stride + index[axis] * slide.dilation;
            is_outside |= !(slide.before..slide.before + problem.x[axis]).contains(&at);
            rest /= problem.y[axis];
        }
        is_outside && rest % problem.y[1] == index[0]
    }
}

/// Equality, under which a NaN is any NaN.
pub fn is_same(found: f64, expected: f64) -> bool {
    found == expected || (found.is_nan() && expected.is_nan())
}
