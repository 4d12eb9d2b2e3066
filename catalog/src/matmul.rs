//! Products of matrices in batches, as `torch.matmul` has them. The factors are x and w.

use onednn::Pass::{Backward, Forward};

use crate::array::{broadcast, with_rank};
use crate::name::*;
use crate::product::{Axis, Extent, sums};
use crate::{
    Arrays, Class, Contents, Description, Elements, Op, Operand, Problem, Settings, Signature,
    Sizes, Spelling,
};

#[derive(Clone, Debug, PartialEq)]
pub struct MatmulOp {
    /// The dims of the second factor.
    pub w: Vec<usize>,
}

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    (name == "matmul").then_some(Problem::matmul(settings.dims_of(X)?, settings.dims_of(W)?))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let ([mut x, mut w], mut sides) = (sizes.batches(), [(); 3].map(|()| sizes.channels()));
    if sizes.random.one_in(4) {
        let side = sizes.random.pick(&[0, 1, 1, 2]);
        sides[side] = sizes.random.pick(&[128, 256, 512, 1024, 2048]) + sizes.random.below(4);
    }
    let [rows, terms, columns] = sides;
    x.extend([rows, terms]);
    w.extend([terms, columns]);
    Problem::matmul(&x, &w)
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    vec![Problem::matmul(&x, &[x[1], x[3], 2])]
}

impl Problem {
    pub fn matmul(x: &[usize], w: &[usize]) -> Self {
        Self::new(Op::Matmul(MatmulOp { w: w.to_vec() }), x)
    }
}

/// The dims of x, w and y as matrices of one rank. A vector x is a row, and a vector w a column.
fn matrices(x: &[usize], w: &[usize]) -> [Vec<usize>; 3] {
    let rank = x.len().max(w.len()).max(2);
    let (x, w) = (with_rank(x, rank), if let [terms] = *w { &[terms, 1] } else { w });
    let w = with_rank(w, rank);
    let mut y = broadcast(&x[..rank - 2], &w[..rank - 2]);
    y.extend([x[rank - 2], w[rank - 1]]);
    [x, w, y]
}

impl Description for MatmulOp {
    fn family(&self) -> &'static str {
        "matmul"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        const FORWARD: Signature = Signature::new(Forward, &[X, W], &[Y]);
        const { &[FORWARD, Signature::new(Backward, &[X, W, DY], &[DX, DW])] }
    }

    fn spelling(&self) -> Spelling {
        Spelling::of("MATMUL")
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let [.., mut y] = matrices(x, &self.w);
        if x.len() == 1 {
            y.remove(y.len() - 2);
        }
        if self.w.len() == 1 {
            y.pop();
        }
        let w = Operand::new(W, &self.w, Contents::Weights { terms: x[x.len() - 1] });
        vec![Operand::data(X, x), w, Operand::data(Y, &y)]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        use onednn::Matmul;

        Some(Box::new(Matmul::new().context(context)))
    }

    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        self.elements(x, output, inputs).expect("every output is a product").all()
    }

    fn elements<'a>(&self, x: &[usize], output: Name, inputs: &'a Arrays) -> Option<Elements<'a>> {
        let ([x, w, y], of, none) = (matrices(x, &self.w), Extent::of, Extent::NONE);
        let (rows, columns) = (x.len() - 2, x.len() - 1);
        let batches = (0..rows).map(|axis| [of(&x, axis), of(&w, axis), of(&y, axis)]);
        let axes = batches.chain([
            [of(&x, rows), none, of(&y, rows)],
            [of(&x, columns), of(&w, rows), none],
            [none, of(&w, columns), of(&y, columns)],
        ]);
        Some(sums(axes.map(Axis::shared).collect(), output, inputs))
    }
}
