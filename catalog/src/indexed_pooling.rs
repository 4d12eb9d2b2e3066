//! A max pooling that also tells where in its plane of x each maximum lies. These indices are `positions`.

use std::iter::zip;

use onednn::DataType::{self, I32, I64, U32};
use onednn::Pass::{self, Backward, Forward};

use crate::array::volume;
use crate::name::*;
use crate::{
    Arrays, Class, Contents, Description, Op, Operand, Pool, PoolingOp, Problem, Random, Settings,
    Signature, Sizes, Slide, Spelling, pooling,
};

#[derive(Clone, Debug, PartialEq)]
pub struct IndexedPoolingOp {
    pub pooling: PoolingOp,
    pub index_type: DataType,
}

/// The name is that of a max pooling, and then `_with_indices`.
pub(crate) fn named(name: &str, settings: &Settings) -> Option<Problem> {
    let name = name.strip_suffix("_with_indices").filter(|name| name.ends_with("max_pool"))?;
    Some(pooling::named(name, settings)?.with_indices(I64))
}

pub(crate) fn random(sizes: &mut Sizes) -> Problem {
    let draws = [pooling::random, pooling::random, pooling::random_adaptive];
    let draw = sizes.random.pick(&draws);
    let problem = draw(sizes);
    // A window that misses x has the index -1, which needs a sign.
    let may_miss =
        |slide: &Slide| slide.dilation > 1 || slide.before.max(slide.after) >= slide.kernel;
    let types =
        if problem.op.slides().iter().any(may_miss) { &[I64, I32][..] } else { &[I64, I32, U32] };
    problem.with_indices(sizes.random.pick(types))
}

pub(crate) fn examples(x: [usize; 4]) -> Vec<Problem> {
    let poolings = [
        Problem::pooling(Pool::Max, &x, &[Slide::new(3, 2, 1); 2]),
        Problem::pooling(Pool::Max, &x, &[x[2], x[3]].map(|whole| Slide::new(whole, 1, 0))),
        Problem::adaptive_pooling(Pool::Max, &x, &[2, 3]),
    ];
    poolings.map(|pooling| pooling.with_indices(I64)).into()
}

impl Problem {
    /// The max pooling that has the windows of this pooling, with indices of this type.
    pub fn with_indices(self, index_type: DataType) -> Self {
        let Op::Pooling(pooling) = self.op else { panic!("{self:?} is no pooling") };
        let pooling = PoolingOp { pool: Pool::Max, ..pooling };
        Self { op: Op::IndexedPooling(IndexedPoolingOp { pooling, index_type }), ..self }
    }
}

impl IndexedPoolingOp {
    /// The number of elements in a plane of x, or of y.
    fn plane(&self, dims: &[usize]) -> usize {
        volume(&dims[dims.len() - self.pooling.spatial_axes()..])
    }
}

const SIGNATURES: &[Signature] = &[
    Signature::new(Forward, &[X], &[Y, POSITIONS]),
    Signature::new(Backward, &[POSITIONS, DY], &[DX]),
];

impl Description for IndexedPoolingOp {
    fn family(&self) -> &'static str {
        "pooling with indices"
    }

    fn class(&self) -> Class {
        Class::Layer
    }

    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn spelling(&self) -> Spelling {
        self.pooling.spelling().integer(c"with_indices", true)
    }

    fn flawed(&self, _: &[usize]) -> Vec<Op> {
        let pooling = PoolingOp { pool: Pool::AverageWithPadding, ..self.pooling.clone() };
        vec![Op::IndexedPooling(Self { pooling, ..*self })]
    }

    fn tensors(&self, x: &[usize]) -> Vec<Operand> {
        let y = self.pooling.pooled(x);
        let indices = Contents::Labels { classes: self.plane(x), data_type: self.index_type };
        vec![
            Operand::data(X, x),
            Operand::data(Y, &y),
            Operand::new(POSITIONS, &y, indices).saved(),
        ]
    }

    #[cfg(feature = "layers")]
    fn operator<'a>(&self, _: &crate::Views<'a>, context: &'a onednn::Context) -> crate::Made<'a> {
        Some(Box::new(self.pooling.layer(context).with_indices()))
    }

    fn reference(&self, x: &[usize], output: Name, inputs: &Arrays) -> Vec<f64> {
        let y = self.pooling.pooled(x);
        match output {
            Y => self.pooling.reference(x, Y, inputs),
            POSITIONS => {
                let mut indices = vec![-1.0; volume(&y)];
                self.pooling.for_each_window(x, inputs, |at, maximum, _| {
                    maximum.iter().for_each(|place| indices[at] = (place % self.plane(x)) as f64);
                });
                indices
            }
            _ => {
                let mut dx = vec![0.0; volume(x)];
                let terms = zip(inputs[&POSITIONS].iter(), inputs[&DY].iter()).enumerate();
                for (at, (index, dy)) in terms.filter(|(_, (index, _))| *index >= 0.0) {
                    dx[at / self.plane(&y) * self.plane(x) + index as usize] += dy;
                }
                dx
            }
        }
    }

    fn slides(&self) -> Vec<Slide> {
        self.pooling.slides()
    }

    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        match input.contents {
            Contents::Labels { classes, .. } => random.below(classes) as f64,
            other => Class::Layer.draw(other, random),
        }
    }

    fn is_in_onednn(&self, _: Pass) -> bool {
        false
    }
}
