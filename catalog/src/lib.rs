//! One description of each operator, which the tests, the fuzzers and the harness share.
//!
//! An [`Op`] is an operator with its settings, and a [`Problem`] is one with its dims. Its tensors
//! go by the [names](name) that the golden files use.
//!
//! | to | call |
//! | --- | --- |
//! | describe an operator by its name and settings | [`Problem::named`] |
//! | draw one at random | [`Problem::random_operator`], [`Problem::random_layer`], [`Problem::random_attention`] |
//! | get one of each layer | [`Problem::examples`] |
//! | list a pass's tensors | [`Problem::inputs`], [`Problem::outputs`] |
//! | run or plan a pass | [`Problem::call`] |
//! | compute the right result in f64 | [`Problem::reference`], [`Problem::elements`] |
//!
//! To add an operator, implement [`Description`] in a file of its own, and list it below.
#![allow(missing_docs, reason = "the crate is not published, and most names say enough")]

mod activation;
mod arithmetic;
pub mod array;
mod attention;
mod blend;
mod call;
mod concat;
mod convolution;
mod cross_entropy;
mod description;
mod dropout;
mod embedding;
mod indexed_pooling;
mod linear;
mod matmul;
pub mod name;
mod norm;
mod operand;
mod pad;
mod pooling;
mod prelu;
mod problem;
mod product;
#[cfg(feature = "layers")]
mod quantized;
mod random;
mod reduce;
mod reorder;
mod resize;
mod rotary;
mod select;
mod settings;
mod sizes;
mod softmax;
mod spelling;
mod sum;
mod top_k;
mod transposed;
mod window;

use std::collections::BTreeSet;
use std::iter::repeat_with;
use std::ops::Deref;

use onednn::Activation;

pub use activation::ACTIVATIONS;
pub use arithmetic::{ArithmeticOp, Function};
pub use array::Array;
pub use attention::AttentionOp;
pub use call::{Call, NoOperator};
pub use concat::{ConcatOp, Joining};
pub use convolution::ConvolutionOp;
pub use cross_entropy::{LossOp, Reduction};
pub use description::{Arrays, Class, Description, Signature, Views};
use description::{Made, With};
pub use dropout::DropoutOp;
pub use embedding::EmbeddingOp;
pub use indexed_pooling::IndexedPoolingOp;
pub use linear::LinearOp;
pub use matmul::MatmulOp;
pub use name::Name;
pub use norm::{NormOp, Over};
pub use operand::{Contents, Operand, Source};
pub use pad::{Border, PadOp};
pub use pooling::{Pool, PoolingOp};
pub use prelu::PreluOp;
pub use problem::Problem;
pub use product::{Elements, Fused};
#[cfg(feature = "layers")]
pub use quantized::Scales;
pub use random::Random;
pub use reduce::{Fold, ReduceOp};
pub use reorder::ReorderOp;
pub use resize::{Interpolation, ResizeOp};
pub use rotary::RotaryOp;
pub use select::SelectOp;
pub use settings::Settings;
pub use sizes::Scope;
use sizes::Sizes;
pub use softmax::SoftmaxOp;
pub use spelling::{Spelling, SpeltSetting, SpeltValue};
pub use sum::SumOp;
pub use top_k::{ArgMaxOp, TopKOp};
pub use transposed::TransposedOp;
pub use window::{Slide, Window};

/// The path and the text of each file of `python/`. A path lacks its ending.
pub const PYTHON: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

/// An operator with its settings. It has the methods of its [`Description`].
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Softmax(SoftmaxOp),
    Activation(Activation),
    Prelu(PreluOp),
    Arithmetic(ArithmeticOp),
    Loss(LossOp),
    Concat(ConcatOp),
    Sum(SumOp),
    Reorder,
    Matmul(MatmulOp),
    Linear(LinearOp),
    Convolution(ConvolutionOp),
    Pooling(PoolingOp),
    Norm(NormOp),
    Reduce(ReduceOp),
    Attention(AttentionOp),
    Rotary(RotaryOp),
    Embedding(EmbeddingOp),
    TopK(TopKOp),
    ArgMax(ArgMaxOp),
    Dropout(DropoutOp),
    Select(SelectOp),
    Transposed(TransposedOp),
    Resize(ResizeOp),
    Pad(PadOp),
    IndexedPooling(IndexedPoolingOp),
}

impl Deref for Op {
    type Target = dyn Description;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Softmax(op) => op,
            Self::Activation(op) => op,
            Self::Prelu(op) => op,
            Self::Arithmetic(op) => op,
            Self::Loss(op) => op,
            Self::Concat(op) => op,
            Self::Sum(op) => op,
            Self::Reorder => &ReorderOp,
            Self::Matmul(op) => op,
            Self::Linear(op) => op,
            Self::Convolution(op) => op,
            Self::Pooling(op) => op,
            Self::Norm(op) => op,
            Self::Reduce(op) => op,
            Self::Attention(op) => op,
            Self::Rotary(op) => op,
            Self::Embedding(op) => op,
            Self::TopK(op) => op,
            Self::ArgMax(op) => op,
            Self::Dropout(op) => op,
            Self::Select(op) => op,
            Self::Transposed(op) => op,
            Self::Resize(op) => op,
            Self::Pad(op) => op,
            Self::IndexedPooling(op) => op,
        }
    }
}

impl Problem {
    /// The operator that a golden file calls `name`, such as `log_softmax` or `linear+relu`.
    /// Returns `None` if there is none, or if the settings lack something that it needs.
    pub fn named(name: &str, settings: &Settings) -> Option<Self> {
        let readers = [
            softmax::named,
            activation::named,
            prelu::named,
            arithmetic::named,
            cross_entropy::named,
            concat::named,
            sum::named,
            reorder::named,
            matmul::named,
            linear::named,
            convolution::named,
            pooling::named,
            norm::named,
            reduce::named,
            attention::named,
            rotary::named,
            embedding::named,
            top_k::named,
            dropout::named,
            select::named,
            transposed::named,
            resize::named,
            pad::named,
            indexed_pooling::named,
        ];
        readers.into_iter().find_map(|read| read(name, settings))
    }

    /// Every layer in its main forms, on images of these dims. The channels are a multiple of 4.
    /// The tests that hold for all layers run on these.
    pub fn examples(x: [usize; 4]) -> Vec<Self> {
        let lists = [
            matmul::examples,
            linear::examples,
            convolution::examples,
            pooling::examples,
            norm::examples,
            reduce::examples,
            attention::examples,
            rotary::examples,
            embedding::examples,
            top_k::examples,
            dropout::examples,
            select::examples,
            transposed::examples,
            resize::examples,
            pad::examples,
            indexed_pooling::examples,
        ];
        lists.into_iter().flat_map(|examples| examples(x)).collect()
    }

    /// How many families the layers fall into.
    pub fn layer_families() -> usize {
        BTreeSet::from_iter(Self::examples([4; 4]).iter().map(|layer| layer.op.family())).len()
    }

    /// Any operator but a layer.
    pub fn random_operator(random: &mut Random) -> Self {
        let dims = sizes::any_dims(random);
        let axis = random.below(dims.len());
        let op = match random.below(20) {
            0..7 => softmax::random(random, axis),
            7 | 8 => arithmetic::random(random),
            9 | 10 => cross_entropy::random(random, axis),
            11 | 12 => activation::random(random),
            13 => Op::prelu(random.bits()),
            14 => concat::random(random, Joining::Concat, axis),
            15 => concat::random(random, Joining::Split, axis),
            16 if (1..40).contains(&dims[axis]) => Op::stack(axis),
            17 => Op::sum(1 + random.below(18)),
            _ => Op::Reorder,
        };
        Self { op, dims }
    }

    /// A layer that makes sense, and whose reference is cheap enough for the scope.
    pub fn random_layer(random: &mut Random, scope: Scope) -> Self {
        let budget = scope.budget(random);
        let family = match scope {
            Scope::Product => 2 + random.below(7),
            Scope::Primitive | Scope::VastPrimitive => random.below(16),
            // oneDNN has no primitive for the further families.
            Scope::Call => random.below(42),
        };
        let sizes = &mut Sizes { random, scope };
        let draw = || match family {
            0..3 if scope == Scope::Call && sizes.random.one_in(2) => linear::random(sizes),
            0..3 => matmul::random(sizes),
            3..9 => convolution::random(sizes),
            9..12 => pooling::random(sizes),
            12..15 => norm::random(sizes),
            15 => reduce::random(sizes),
            16 => attention::random(sizes.random),
            17 | 18 => rotary::random(sizes),
            19 | 20 => top_k::random(sizes),
            21 | 22 => embedding::random(sizes),
            23 => dropout::random(sizes),
            24 => reduce::random(sizes),
            25 | 26 => select::random(sizes),
            27..31 => transposed::random(sizes),
            31..34 => resize::random(sizes),
            34 | 35 => pad::random(sizes),
            36 | 37 => pooling::random_adaptive(sizes),
            38 | 39 => indexed_pooling::random(sizes),
            _ => norm::random_of_groups(sizes),
        };
        repeat_with(draw).find(|problem| scope.admits(problem, budget)).expect("it draws on")
    }

    /// An attention that may be far larger than [`random_layer`](Self::random_layer) would draw,
    /// so that it often has several tiles of queries and several blocks of keys.
    pub fn random_attention(random: &mut Random) -> Self {
        // A budget alone would favour the small ones.
        let (least, most) = random.pick(&[(0.0, 3e6), (0.0, 1e7), (3e6, 2e7), (1e7, 4e7)]);
        let admits = |problem: &Self, budget| Scope::Call.admits(problem, budget);
        let mut problems = repeat_with(|| attention::random(random));
        problems.find(|it| admits(it, most) && !admits(it, least)).expect("it draws on")
    }
}
