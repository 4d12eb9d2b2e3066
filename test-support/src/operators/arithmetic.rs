//! Arithmetic with broadcasting, and its gradients as their definitions state them, in f64.

use fastrand::Rng;
use onednn::Arithmetic;

use super::dims::broadcast;
use crate::array::Array;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
}

impl Function {
    pub const ALL: [Self; 6] =
        [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Min, Self::Max];

    pub fn operator<'a>(self) -> Arithmetic<'a> {
        match self {
            Self::Add => Arithmetic::add(),
            Self::Subtract => Arithmetic::subtract(),
            Self::Multiply => Arithmetic::multiply(),
            Self::Divide => Arithmetic::divide(),
            Self::Min => Arithmetic::min(),
            Self::Max => Arithmetic::max(),
        }
    }

    /// The value, and the derivatives by a and by b.
    fn at(self, a: f64, b: f64) -> [f64; 3] {
        match self {
            Self::Add => [a + b, 1.0, 1.0],
            Self::Subtract => [a - b, 1.0, -1.0],
            Self::Multiply => [a * b, b, a],
            Self::Divide => [a / b, 1.0 / b, -a / (b * b)],
            _ if a == b => [a, 0.5, 0.5],
            _ if (a < b) == (self == Self::Min) => [a, 1.0, 0.0],
            _ => [b, 0.0, 1.0],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArithmeticOp {
    pub function: Function,
    /// For a and for b, the bits name the dims that are 1. Where both name one, a keeps it.
    pub ones: [u32; 2],
    /// Whether those of them that come first are left out.
    pub drops_ones: bool,
}

impl ArithmeticOp {
    /// Only b broadcasts.
    pub const fn new(function: Function, ones: u32) -> Self {
        Self { function, ones: [0, ones], drops_ones: true }
    }

    pub(super) fn is_linear_or_smooth(&self) -> bool {
        !matches!(self.function, Function::Min | Function::Max)
    }

    pub(super) fn inputs(&self, is_forward: bool, dims: &[usize], rng: &mut Rng) -> Vec<Array> {
        let operand = |ones: u32| {
            let dropped = if self.drops_ones { ones.trailing_ones() as usize } else { 0 };
            // No divisor is near 0, and the few values of a comparison often tie.
            Array::from_fn(&broadcast(dims, ones)[dropped.min(dims.len())..], |_| {
                let size = if self.is_linear_or_smooth() { rng.f64() } else { rng.u8(..3).into() };
                (0.5 + size) * if rng.bool() { 2.0 } else { -1.0 }
            })
        };
        let mut inputs = [self.ones[0] & !self.ones[1], self.ones[1]].map(operand).to_vec();
        inputs.extend((!is_forward).then(|| Array::from_fn(dims, |_| 2.0 * rng.f64() - 1.0)));
        inputs
    }

    pub(super) fn expected(&self, dims: &[usize], inputs: &[Array]) -> Vec<Array> {
        let aligned =
            |array: &Array| [&vec![1; dims.len() - array.dims.len()], &array.dims[..]].concat();
        let [a, b] =
            [&inputs[0], &inputs[1]].map(|own| own.reshaped(&aligned(own)).stretched(dims));
        let part = |index: usize| a.zip(&b, |a, b| self.function.at(a, b)[index]);
        let Some(dy) = inputs.get(2) else { return vec![part(0)] };
        let gradient = |input: usize| {
            let terms = part(1 + input).zip(dy, |slope, dy| slope * dy);
            terms.sum_to(&aligned(&inputs[input])).reshaped(&inputs[input].dims)
        };
        vec![gradient(0), gradient(1)]
    }
}
