//! Arithmetic on two tensors that broadcast, which are `x0` and `x1`.

use std::iter::zip;

use onednn::Pass::{self, Backward, Forward};
use onednn::{Arithmetic, Context};

use crate::array::{broadcast, ones_of, sum_to, volume, with_ones};
use crate::name::*;
use crate::{
    Arrays, Contents, Description, Made, Op, Operand, Problem, Random, Settings, Signature,
    Spelling, Views,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArithmeticOp {
    pub function: Function,
    /// For each operand, the bits name the dims that are 1. Where both name one, the first keeps it.
    pub ones: [u32; 2],
    /// For each operand, the most that it leaves out of those that come first.
    pub dropped: [usize; 2],
}

/// The names are those of the functions, in lower case.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let is_named = |function: &Function| format!("{function:?}").to_lowercase() == name;
    let function = Function::ALL.into_iter().find(is_named)?;
    let operands = [settings.dims_of(X.nth(0))?, settings.dims_of(X.nth(1))?];
    let dims = broadcast(operands[0], operands[1]);
    let ones = operands.map(|own| ones_of(own, &dims));
    let dropped = operands.map(|own| dims.len() - own.len());
    Some(Problem { op: Op::Arithmetic(ArithmeticOp { function, ones, dropped }), dims })
}

pub(crate) fn random(random: &mut Random) -> Op {
    Op::Arithmetic(ArithmeticOp {
        function: random.pick(&Function::ALL),
        ones: [if random.one_in(2) { 0 } else { random.bits() }, random.bits()],
        dropped: [random.pick(&[0, usize::MAX]); 2],
    })
}

impl Op {
    /// Each operand leaves out the ones that come first.
    pub const fn arithmetic(function: Function, ones: [u32; 2]) -> Self {
        Self::Arithmetic(ArithmeticOp { function, ones, dropped: [usize::MAX; 2] })
    }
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
    fn at(self, a: f64, b: f64) -> (f64, [f64; 2]) {
        match self {
            Self::Add => (a + b, [1.0, 1.0]),
            Self::Subtract => (a - b, [1.0, -1.0]),
            Self::Multiply => (a * b, [b, a]),
            Self::Divide => (a / b, [1.0 / b, -a / (b * b)]),
            _ if a.is_nan() || b.is_nan() => (f64::NAN, [1.0, 1.0]),
            _ if a == b => (a, [0.5, 0.5]),
            _ if (a < b) == (self == Self::Min) => (a, [1.0, 0.0]),
            _ => (b, [0.0, 1.0]),
        }
    }
}

const FORWARD: Signature = Signature::new(Forward, &[X], &[Y]);
const BACKWARD: Signature = Signature::new(Backward, &[X, DY], &[DX]);

impl Description for ArithmeticOp {
    fn family(&self) -> &'static str {
        "arithmetic"
    }

    /// In place, the first operand must have the dims of the result.
    fn signatures(&self) -> &'static [Signature] {
        match self.ones[0] {
            0 => const { &[FORWARD.replacing(0), BACKWARD.replacing(2)] },
            _ => &[FORWARD, BACKWARD],
        }
    }

    fn spelling(&self) -> Spelling {
        Spelling::of(match self.function {
            Function::Add => "ADD",
            Function::Subtract => "SUBTRACT",
            Function::Multiply => "MULTIPLY",
            Function::Divide => "DIVIDE",
            Function::Min => "MIN",
            Function::Max => "MAX",
        })
    }

    fn tensors(&self, dims: &[usize]) -> Vec<Operand> {
        let operand = |number: usize, ones: u32, contents| {
            let dropped = self.dropped[number].min(ones.trailing_ones() as usize).min(dims.len());
            Operand::new(X.nth(number), &with_ones(dims, ones)[dropped..], contents)
        };
        let divides = self.function == Function::Divide;
        vec![
            operand(0, self.ones[0] & !self.ones[1], Contents::Data),
            operand(1, self.ones[1], if divides { Contents::Divisors } else { Contents::Ordinary }),
            Operand::data(Y, dims),
        ]
    }

    fn operator<'a>(&self, _: &Views<'a>, context: &'a Context) -> Made<'a> {
        Some(Box::new(self.function.operator().context(context)))
    }

    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let [a, b] = [0, 1].map(|number| inputs[&X.nth(number)].spread(dims));
        let results = zip(a, b).map(|(a, b)| self.function.at(a, b));
        let Some(number) = output.number else { return results.map(|(y, _)| y).collect() };
        let terms = zip(results, inputs[&DY].iter()).map(|((_, slopes), dy)| slopes[number] * dy);
        sum_to(&inputs[&output.primal()].dims, dims, terms)
    }

    /// No divisor is near 0, and the few values of a comparison often tie.
    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        let size = match self.function {
            _ if input.name == DY => return random.between(-1.0, 1.0),
            Function::Min | Function::Max => random.pick(&[0.5, 1.5, 2.5]),
            _ => random.between(0.5, 1.5),
        };
        size * random.pick(&[2.0, -1.0])
    }

    fn is_in_onednn(&self, pass: Pass) -> bool {
        !pass.is_backward()
    }

    fn size_of_terms(&self, dims: &[usize], pass: Pass) -> f64 {
        3.0 + if pass.is_backward() { (volume(dims) as f64).sqrt() } else { 0.0 }
    }
}
