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
//! To add an operator, implement [`Description`] in a file of its own. Declare its module here, and
//! give it a row in the table `operators!`.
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
use std::ops::{Deref, Range};

use onednn::Activation;

pub use array::Array;
pub use call::{Call, NoOperator};
pub use description::{Arrays, Class, Description, Signature, Views};
use description::{Made, With};
pub use name::Name;
pub use operand::{Contents, Operand, Source};
pub use problem::Problem;
pub use product::{Elements, Fused};
#[cfg(feature = "layers")]
pub use quantized::Scales;
pub use random::Random;
pub use settings::Settings;
pub use sizes::Scope;
use sizes::Sizes;
pub use spelling::{Spelling, SpeltSetting, SpeltValue};
pub use window::{Slide, Window};

/// The path and the text of each file of `python/`. A path lacks its ending.
pub const PYTHON: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

/// Makes [`Op`] and the lists of functions from a row for each module, which has the variants that it
/// describes and what else it exports. Each module has a function `named`.
///
/// A layer's module also has `examples`, and its row gives the lots on which
/// [`Problem::random_layer`] calls each of its generators. A new layer takes the next free ones.
macro_rules! operators {
    ($(
        $module:ident { $($variant:ident($description:ident)),* }
        $(exports $($export:ident),+)?
        $(draws { $($lots:expr => $generator:ident),* })?;
    )*) => {
        $(
            $(pub use $module::$description;)*
            $(pub use $module::{$($export),+};)?
        )*

        /// An operator with its settings. It has the methods of its [`Description`].
        #[derive(Clone, Debug, PartialEq)]
        pub enum Op {
            Activation(Activation),
            Reorder,
            $($($variant($description),)*)*
        }

        impl Deref for Op {
            type Target = dyn Description;

            fn deref(&self) -> &Self::Target {
                match self {
                    Self::Activation(op) => op,
                    Self::Reorder => &ReorderOp,
                    $($(Self::$variant(op) => op,)*)*
                }
            }
        }

        const READERS: &[fn(&str, &Settings) -> Option<Problem>] = &[$($module::named),*];
        const LAYERS: &[Layer] = &[$($(Layer {
            examples: $module::examples,
            draws: &[$(Draw { lots: $lots, generator: $module::$generator }),*],
        },)?)*];
    };
}

operators! {
    softmax { Softmax(SoftmaxOp) };
    activation {} exports ACTIVATIONS;
    prelu { Prelu(PreluOp) };
    arithmetic { Arithmetic(ArithmeticOp) } exports Function;
    cross_entropy { Loss(LossOp) } exports Reduction;
    concat { Concat(ConcatOp) } exports Joining;
    sum { Sum(SumOp) };
    reorder {} exports ReorderOp;
    matmul { Matmul(MatmulOp) } draws {};
    linear { Linear(LinearOp) } draws { 0..3 => random_or_matmul };
    convolution { Convolution(ConvolutionOp) } draws { 3..9 => random };
    pooling { Pooling(PoolingOp) } exports Pool draws { 9..12 => random, 36..38 => random_adaptive };
    norm { Norm(NormOp) } exports Over draws { 12..15 => random, 40..42 => random_of_groups };
    reduce { Reduce(ReduceOp) } exports Fold draws { 15..16 => random, 24..25 => random };
    attention { Attention(AttentionOp) } draws { 16..17 => random };
    rotary { Rotary(RotaryOp) } draws { 17..19 => random };
    embedding { Embedding(EmbeddingOp) } draws { 21..23 => random };
    top_k { TopK(TopKOp), ArgMax(ArgMaxOp) } draws { 19..21 => random };
    dropout { Dropout(DropoutOp) } draws { 23..24 => random };
    select { Select(SelectOp) } draws { 25..27 => random };
    transposed { Transposed(TransposedOp) } draws { 27..31 => random };
    resize { Resize(ResizeOp) } exports Interpolation draws { 31..34 => random };
    pad { Pad(PadOp) } exports Border draws { 34..36 => random };
    indexed_pooling { IndexedPooling(IndexedPoolingOp) } draws { 38..40 => random };
}

struct Layer {
    examples: fn([usize; 4]) -> Vec<Problem>,
    draws: &'static [Draw],
}

/// The lots are fixed, so that the seeds of the primitives' sweeps keep their cases.
struct Draw {
    lots: Range<usize>,
    generator: fn(&mut Sizes) -> Problem,
}

impl Problem {
    /// The operator that a golden file calls `name`, such as `log_softmax` or `linear+relu`.
    /// Returns `None` if there is none, or if the settings lack something that it needs.
    pub fn named(name: &str, settings: &Settings) -> Option<Self> {
        READERS.iter().find_map(|read| read(name, settings))
    }

    /// Every layer in its main forms, on images of these dims. The channels are a multiple of 4.
    /// The tests that hold for all layers run on these.
    pub fn examples(x: [usize; 4]) -> Vec<Self> {
        LAYERS.iter().flat_map(|layer| (layer.examples)(x)).collect()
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
        let draws = || LAYERS.iter().flat_map(|layer| layer.draws);
        let lot = match scope {
            Scope::Product => 2 + random.below(7),
            Scope::Primitive | Scope::VastPrimitive => random.below(16),
            // The further families are drawn only as calls.
            Scope::Call => random.below(draws().map(|draw| draw.lots.len()).sum()),
        };
        let chosen = draws().find(|draw| draw.lots.contains(&lot)).expect("the lots have no gap");
        let draw = || (chosen.generator)(&mut Sizes { random, scope });
        repeat_with(draw).find(|problem| scope.admits(problem, budget)).expect("it draws on")
    }

    /// An attention that may be far larger than [`random_layer`](Self::random_layer) would draw,
    /// so that it often has several tiles of queries and several blocks of keys.
    pub fn random_attention(random: &mut Random) -> Self {
        // A budget alone would favour the small ones.
        let (least, most) = random.pick(&[(0.0, 3e6), (0.0, 1e7), (3e6, 2e7), (1e7, 4e7)]);
        let admits = |problem: &Self, budget| Scope::Call.admits(problem, budget);
        let mut problems =
            repeat_with(|| attention::random(&mut Sizes { random, scope: Scope::Call }));
        problems.find(|it| admits(it, most) && !admits(it, least)).expect("it draws on")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lot_belongs_to_one_generator() {
        let draws = LAYERS.iter().flat_map(|layer| layer.draws);
        let mut lots = Vec::from_iter(draws.flat_map(|draw| draw.lots.clone()));
        lots.sort_unstable();
        assert!(lots.iter().copied().eq(0..lots.len()), "{lots:?}");
    }

    #[test]
    fn only_a_max_pooling_has_indices() {
        let dims = [("x".to_owned(), vec![1, 2, 3])].into();
        let settings = Settings { dims, ..Settings::default() };
        assert!(Problem::named("max_pool_with_indices", &settings).is_some());
        assert!(Problem::named("average_pool_with_indices", &settings).is_none());
    }
}
