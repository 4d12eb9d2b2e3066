//! Rotary embeddings, which turn pairs of elements by the angles of two tables.

use onednn::Pass::{self, Backward, Forward};

use crate::array::with_ones;
use crate::name::*;
use crate::{
    Arrays, Class, Contents, Description, Op, Operand, Problem, Settings, Signature, Sizes,
    Spelling,
};

#[derive(Clone, Debug, PartialEq)]
pub struct RotaryOp {
    /// Whether a pair is two neighbours, and not an element of each half.
    pub is_interleaved: bool,
    /// The dims of the cosines, and of the sines. The last counts the pairs.
    pub tables: Vec<usize>,
}

/// `rotary` pairs the halves, and `rotary_interleaved` neighbours.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let is_interleaved = match name {
        "rotary" => false,
        "rotary_interleaved" => true,
        _ => return None,
    };
    let rotary = RotaryOp { is_interleaved, tables: settings.dims_of(COS)?.to_vec() };
    Some(Problem::new(Op::Rotary(rotary), settings.dims_of(X)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let [leading, _] = sizes.batches();
    let (positions, pairs) = (sizes.dim(&[1, 1, 2, 7, 33], 300), sizes.channels());
    let random = &mut sizes.random;
    let x = [&leading[..], &[positions, 2 * pairs + random.pick(&[0, 0, 0, 1, 6, 32])]].concat();
    let mut tables = if random.one_in(2) { with_ones(&leading, random.bits()) } else { Vec::new() };
    tables.extend([positions, pairs]);
    Problem::new(Op::Rotary(RotaryOp { is_interleaved: random.one_in(2), tables }), &x)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let rotary = RotaryOp { is_interleaved: false, tables: vec![x[2], x[3] / 2] };
    vec![Problem::new(Op::Rotary(rotary), &x)]
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X, COS, SIN], &[Y]).replacing(0),
    Signature::new(Backward, &[DY, COS, SIN], &[DX]).replacing(0),
];

impl Description for RotaryOp {
    fn family(&self) -> &'static str {
        "rotary"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("ROTARY").integer(c"interleaved", self.is_interleaved)
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let table = |name| Operand::new(name, &self.tables, Contents::Small);
        vec![Operand::data(X, x), table(COS), table(SIN), Operand::data(Y, x)]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        use onednn::Rotary;

        let rotary = if self.is_interleaved { Rotary::interleaved() } else { Rotary::halves() };
        Some(Box::new(rotary.context(context)))
    }

    /// The gradient turns the other way.
    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let (source, direction) = if output == Y { (X, 1.0) } else { (DY, -1.0) };
        let (dim, pairs) = (x[x.len() - 1], self.tables[self.tables.len() - 1]);
        let each_pair = [&x[..x.len() - 1], &[pairs]].concat();
        let angles = inputs[&COS].spread(&each_pair).zip(inputs[&SIN].spread(&each_pair));
        let mut turned = inputs[&source].values.clone();
        for (number, (cos, sin)) in angles.enumerate() {
            let (row, pair) = (&mut turned[number / pairs * dim..], number % pairs);
            let (first, second) =
                if self.is_interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pairs + pair) };
            let (a, b, sin) = (row[first], row[second], direction * sin);
            (row[first], row[second]) = (a * cos - b * sin, b * cos + a * sin);
        }
        turned
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
