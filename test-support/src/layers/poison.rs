//! One NaN or infinity among a layer's inputs. It shows each term that is read only to be multiplied by 0.

use onednn_catalog::name::{DW, DY, Y};
use onednn_catalog::{Arrays, Name, Op, Problem, Random};

#[derive(Clone, Copy, Debug)]
pub struct Poison {
    pub input: Name,
    /// In row-major order.
    pub position: usize,
    pub value: f64,
}

impl Poison {
    /// In one of these inputs, unless it is empty. The ends of an axis are where kernels overstep.
    pub fn random(problem: &Problem, inputs: &[Name], random: &mut Random) -> Option<Self> {
        let (input, value) = (random.pick(inputs), random.pick(&[f64::NAN, f64::INFINITY]));
        let position = problem.tensor(input)?.dims.into_iter().try_fold(0, |position, dim| {
            let (last, anywhere) = (dim.checked_sub(1)?, random.below(dim));
            Some(position * dim + random.pick(&[0, last, anywhere, anywhere]))
        })?;
        Some(Self { input, position, value })
    }

    pub fn put_into(self, inputs: &mut Arrays) {
        inputs.get_mut(&self.input).unwrap().values[self.position] = self.value;
    }

    /// Whether a NaN in dw is that of dy times a zero of the padding, which a convolution may or may not skip.
    pub fn meets_padding(
        self,
        problem: &Problem,
        output: Name,
        index: &[usize],
        found: f64,
    ) -> bool {
        let is_convolution = matches!(problem.op, Op::Convolution(_));
        if !is_convolution || !found.is_nan() || (self.input, output) != (DY, DW) {
            return false;
        }
        let (y, mut rest, mut is_outside) = (problem.tensor(Y).unwrap().dims, self.position, false);
        for (axis, slide) in problem.op.slides().iter().enumerate().rev() {
            let (axis, window) = (2 + axis, rest % y[2 + axis]);
            is_outside |= slide.position(window, index[axis], problem.dims[axis]).is_none();
            rest /= y[axis];
        }
        is_outside && rest % y[1] == index[0]
    }
}
