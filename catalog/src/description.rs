//! What the catalog knows of each operator.

use std::collections::BTreeMap;

use onednn::{Context, Operator, Pass, TensorRef};

use crate::{Array, Contents, Elements, Fused, Name, Op, Operand, Random, Slide, Spelling};

pub type Arrays = BTreeMap<Name, Array>;
pub type Views<'a> = BTreeMap<Name, TensorRef<'a>>;

/// The operator that a description makes, if this build has it.
pub(crate) type Made<'a> = Option<Box<dyn Operator + 'a>>;

/// An operator with its settings. `dims` are those of a [`Problem`](crate::Problem).
pub trait Description {
    /// The name under which the random tests count it.
    fn family(&self) -> &'static str;

    fn class(&self) -> Class {
        Class::Rounded
    }

    fn signatures(&self) -> &'static [Signature];

    fn spelling(&self) -> Spelling;

    /// The same operator with settings that every pass must refuse on these dims.
    fn flawed(&self, _dims: &[usize]) -> Vec<Op> {
        Vec::new()
    }

    /// Every tensor but the gradients, which have the dims of these.
    fn tensors(&self, dims: &[usize]) -> Vec<Operand>;

    /// The operator, holding those of the views that are its settings.
    fn operator<'a>(&self, _views: &Views<'a>, _context: &'a Context) -> Made<'a> {
        None
    }

    /// The right values of an output in row-major order, given the inputs of its pass.
    fn reference(&self, dims: &[usize], output: Name, inputs: &Arrays) -> Vec<f64>;

    /// The same values one at a time, where all of them may take too long.
    fn elements<'a>(&self, _dims: &[usize], _output: Name, _: &'a Arrays) -> Option<Elements<'a>> {
        None
    }

    /// How its window moves along each spatial axis, if it has one.
    fn slides(&self) -> Vec<Slide> {
        Vec::new()
    }

    /// What it does to its sums of products, if it is such a layer.
    fn fused(&self) -> Option<Fused> {
        None
    }

    /// An element of an input, for the tests.
    fn draw(&self, input: &Operand, random: &mut Random) -> f64 {
        self.class().draw(input.contents, random)
    }

    /// Whether `Backend::OneDnn` has primitives for the pass.
    fn is_in_onednn(&self, _pass: Pass) -> bool {
        true
    }

    /// The size of the terms that may cancel in a result, for inputs that [`draw`](Self::draw) gave.
    /// A sum errs in proportion to its terms, and not to its result.
    fn size_of_terms(&self, _dims: &[usize], _pass: Pass) -> f64 {
        3.0
    }
}

impl dyn Description {
    pub fn passes(&self) -> Vec<Pass> {
        self.signatures().iter().flat_map(Signature::passes).collect()
    }

    /// Panics if the operator lacks the pass.
    pub fn signature(&self, pass: Pass) -> &'static Signature {
        let found = self.signatures().iter().find(|it| it.passes().any(|own| own == pass));
        found.unwrap_or_else(|| panic!("this {} has no {pass:?}", self.family()))
    }

    /// The position among a pass's inputs of the one that it overwrites, if it runs in place.
    pub fn replaced(&self, pass: Pass) -> Option<usize> {
        self.signature(pass).replaced.filter(|_| pass.is_in_place())
    }
}

/// How an operator computes, which decides the types and values that the tests give it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// It only moves elements, and so takes integers too.
    Copy,
    /// Its results on small whole numbers are exact.
    Exact,
    Rounded,
    /// It needs the feature `layers`, and takes no f64.
    Layer,
}

impl Class {
    pub fn draw(self, contents: Contents, random: &mut Random) -> f64 {
        match (contents, self) {
            // Not only 1 keeps a place.
            (Contents::Mask, _) => random.pick(&[0.0, 1.0, 2.0, 128.0]),
            (Contents::Lengths { most }, _) => random.below(most + 1) as f64,
            (Contents::Positions { len }, _) => random.below(len) as f64,
            (Contents::Temperatures, _) => random.between(0.5, 2.0),
            (_, Self::Copy | Self::Exact) => random.below(17) as f64 - 8.0,
            (_, Self::Rounded) => random.between(-3.0, 3.0),
            // Every type holds these exactly, and their products add up exactly in f32.
            (_, Self::Layer) => {
                let is_positive = contents == Contents::Variances || random.one_in(2);
                (1 + 2 * random.below(16)) as f64 / if is_positive { 16.0 } else { -16.0 }
            }
        }
    }
}

/// The tensors of a pass, in the order of the method's arguments, with held inputs last.
/// A name stands for all of a problem's tensors of that kind, which may be none or several.
pub struct Signature {
    /// Not in place.
    pub pass: Pass,
    pub inputs: &'static [Name],
    pub outputs: &'static [Name],
    /// The position of the input that the first output replaces, if the pass can run in place.
    pub replaced: Option<usize>,
}

impl Signature {
    pub(crate) const fn new(pass: Pass, inputs: &'static [Name], outputs: &'static [Name]) -> Self {
        Self { pass, inputs, outputs, replaced: None }
    }

    pub(crate) const fn replacing(self, input: usize) -> Self {
        Self { replaced: Some(input), ..self }
    }

    fn passes(&self) -> impl Iterator<Item = Pass> {
        [self.pass].into_iter().chain(self.replaced.map(|_| self.pass.in_place()))
    }
}

/// Gives an operator a setting, if there is one to give.
pub(crate) trait With: Sized {
    fn with<T>(self, setting: Option<T>, set: impl Fn(Self, T) -> Self) -> Self {
        setting.into_iter().fold(self, set)
    }
}

impl<T: Operator> With for T {}
