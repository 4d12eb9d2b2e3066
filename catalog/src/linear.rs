//! The fully connected layer.

use crate::array::volume;
use crate::name::*;
use crate::product::{Axis, Extent, bias_gradient};
use crate::{
    Arrays, Class, Contents, Description, Elements, Fused, Op, Operand, Problem, Settings,
    Signature, Sizes, Spelling, matmul,
};

#[derive(Clone, Debug, PartialEq)]
pub struct LinearOp {
    /// The dims `[out, in]`, or `[in]` for one row.
    pub w: Vec<usize>,
    /// The dims `[out]`, or none for a scalar.
    pub bias: Vec<usize>,
    pub fused: Fused,
}

pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let (fused, w) = (Fused::read("linear", name, settings)?, settings.dims_of(W)?);
    let bias = settings.dims_of(BIAS).unwrap_or(&w[..w.len() - 1]).to_vec();
    Some(Problem::new(Op::Linear(LinearOp { w: w.to_vec(), bias, fused }), settings.dims_of(X)?))
}

/// A primitive is always a matmul, and a call is one as often as not.
pub(crate) fn random_or_matmul(sizes: &mut Sizes) -> Problem {
    if sizes.is_for_call() && sizes.random.one_in(2) {
        random(sizes)
    } else {
        matmul::random(sizes)
    }
}

fn random(sizes: &mut Sizes) -> Problem {
    let ([mut x, _], [rows, terms, columns]) =
        (sizes.batches(), [(); 3].map(|()| sizes.channels()));
    x.extend(sizes.random.one_in(2).then_some(rows));
    // A few rows have kernels of their own, which share large weights among the threads.
    let (terms, columns) = match sizes.random.one_in(3) {
        true => {
            x = vec![1 + sizes.random.below(4)];
            (terms + sizes.random.below(600), columns + sizes.random.below(600))
        }
        false => (terms, columns),
    };
    x.push(terms);
    Problem::linear(&x, columns).fusing(Fused::random(sizes.random))
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    vec![Problem::linear(&x, 3).fusing(Fused::BIASED)]
}

impl Problem {
    pub fn linear(x: &[usize], outputs: usize) -> Self {
        let (w, bias) = (vec![outputs, x[x.len() - 1]], vec![outputs]);
        Self::new(Op::Linear(LinearOp { w, bias, fused: Fused::default() }), x)
    }

    /// Changes only a linear layer or a convolution.
    pub fn fusing(mut self, fused: Fused) -> Self {
        match &mut self.op {
            Op::Linear(layer) => layer.fused = fused,
            Op::Convolution(layer) => layer.fused = fused,
            Op::Transposed(transposed) => transposed.layer.fused = fused,
            _ => {}
        }
        self
    }
}

impl LinearOp {
    #[cfg(feature = "layers")]
    pub(crate) fn layer<'a>(
        &self,
        views: &crate::Views<'a>,
        context: &'a onednn::Context,
    ) -> onednn::Linear<'a> {
        use crate::With;
        use onednn::Linear;

        let linear = Linear::new()
            .with(views.get(&BIAS), Linear::bias)
            .with(views.get(&RESIDUAL), Linear::residual)
            .with(self.fused.activation, Linear::activation);
        linear.context(context)
    }

    fn channels(&self) -> Extent {
        Extent { len: volume(&self.bias), stride: 1 }
    }
}

impl Description for LinearOp {
    fn family(&self) -> &'static str {
        "linear"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        self.fused.signatures()
    }

    fn spelling(&self) -> Spelling {
        self.fused.spell(Spelling::of("LINEAR"))
    }

    fn fused(&self) -> Option<Fused> {
        Some(self.fused)
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let y = [&x[..x.len() - 1], &self.w[..self.w.len() - 1]].concat();
        let w = Operand::new(W, &self.w, Contents::Weights { terms: x[x.len() - 1] });
        [Operand::data(X, x), w].into_iter().chain(self.fused.tensors(&y, &self.bias)).collect()
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(
        &self,
        views: &crate::Views<'a>,
        context: &'a onednn::Context,
    ) -> crate::Made<'a> {
        Some(Box::new(self.layer(views, context)))
    }

    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let elements = self.elements(x, output, inputs);
        elements.map_or_else(|| bias_gradient(self.channels(), inputs), |it| it.all())
    }

    fn elements<'a>(&self, x: &[usize], output: Name, inputs: &'a Arrays) -> Option<Elements<'a>> {
        let (rows, terms) = (volume(&x[..x.len() - 1]), x[x.len() - 1]);
        let columns = volume(&self.w[..self.w.len() - 1]);
        let (x, w, y) = ([rows, terms], [columns, terms], [rows, columns]);
        let (of, none) = (Extent::of, Extent::NONE);
        let axes = [
            [of(&x, 0), none, of(&y, 0)],
            [of(&x, 1), of(&w, 1), none],
            [none, of(&w, 0), of(&y, 1)],
        ];
        self.fused.elements(axes.map(Axis::shared).into(), self.channels(), output, inputs)
    }
}
