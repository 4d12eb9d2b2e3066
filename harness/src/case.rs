//! What is measured: an operator, its shapes and its settings.

use std::fmt;
use std::num::NonZeroUsize;

use anyhow::{Context as _, Result, bail, ensure};
use clap::ValueEnum;
use onednn::{Backend, Context};
use onednn_catalog::name::{BIAS, Y};

use crate::attention::Attention;
use crate::choices::{
    Buffers, Cache, Dims, Family, Format, Mask, Neighbour, Op, Pass, Request, Type, Values,
    Weights, ZeroPoints,
};
use crate::import::descriptor::{Descriptor, is_descriptor};
use crate::layer::{Fused, Layer, Window};
use crate::shapes::{Shapes, is_too_large};

const MAX_CALLERS: usize = 256;
const MAX_PAUSE: f64 = 1000.0;

/// One call to check and time. Its `Display` form is the name that results are kept under.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub op: Op,
    pub shapes: Shapes,
    /// Below the rank. For prelu and the norms, that of their parameters.
    pub axis: usize,
    pub window: Window,
    pub pass: Pass,
    pub element: Type,
    pub format: Format,
    /// The type of y, if it is not `element`.
    pub to_element: Option<Type>,
    /// The format of y, if it is not `format`.
    pub to_format: Option<Format>,
    pub zero_points: ZeroPoints,
    pub request: Request,
    pub mask: Mask,
    pub attention: Attention,
    pub temperature: f64,
    pub fused: Fused,
    pub weights: Weights,
    /// The type of the weights, if it is not `element`.
    pub weight_element: Option<Type>,
    pub weight_format: Format,
    pub cache: Cache,
    pub values: Values,
    pub backend: Backend,
    pub threads: Option<NonZeroUsize>,
    /// How many threads make the call at once.
    pub callers: NonZeroUsize,
    /// Milliseconds of sleep before each call.
    pub pause: f64,
    pub neighbour: Neighbour,
    pub dims_of_calls: Dims,
    pub buffers: Buffers,
}

impl Case {
    /// A forward case with the default settings.
    pub fn new(op: Op, shapes: Shapes, axis: isize) -> Result<Self> {
        let parts = shapes.parts();
        let rank = parts[0].len();
        let has_channels = matches!(op, Op::Prelu | Op::BatchNorm);
        ensure!(!has_channels || rank > 1, "{op} needs rank 2 or more, for channels on axis 1");
        let axis = match op {
            _ if op.has_axis() => axis,
            _ if op.normalises_rows() => -1,
            _ => isize::from(has_channels),
        };
        let axis = (if axis < 0 { rank } else { 0 })
            .checked_add_signed(axis)
            .filter(|&axis| axis < rank)
            .with_context(|| format!("axis {axis} is out of range for rank {rank}"))?;
        ensure!(
            !op.is_arithmetic()
                || shapes.broadcast().is_some_and(|dims| parts.len() == 2 && !is_too_large(&dims)),
            "{op} takes two shapes that broadcast, as in 8x64:64, but found {shapes}"
        );
        let has_parts = op.is_arithmetic() || op.layer().is_some_and(Layer::has_parts);
        ensure!(
            matches!(op, Op::Concat | Op::Sum) || has_parts || parts.len() == 1,
            "{op} takes one shape, but {shapes} holds {}",
            parts.len()
        );
        ensure!(
            op != Op::Sum || parts.iter().all(|dims| *dims == parts[0]),
            "the terms of a sum must have one shape, but those of {shapes} differ"
        );
        let fits = |dims: &Vec<usize>| {
            dims.len() == rank && (0..rank).all(|i| i == axis || dims[i] == parts[0][i])
        };
        ensure!(
            has_parts || parts.iter().all(fits),
            "the parts of {shapes} may differ along axis {axis} only"
        );
        Ok(Self {
            op,
            shapes,
            axis,
            window: Window::default(),
            pass: Pass::Forward,
            element: Type::F32,
            format: Format::Plain,
            to_element: None,
            to_format: None,
            zero_points: ZeroPoints::None,
            request: Request::Overwrite,
            mask: Mask::None,
            attention: Attention::default(),
            temperature: 1.0,
            fused: Fused::default(),
            weights: Weights::Plain,
            weight_element: None,
            weight_format: Format::Plain,
            cache: Cache::Warm,
            values: Values::Ordinary,
            backend: Backend::Auto,
            threads: None,
            callers: NonZeroUsize::MIN,
            pause: 0.0,
            neighbour: Neighbour::None,
            buffers: Buffers::Malloc,
            dims_of_calls: Dims::Fixed,
        })
    }

    /// The same from a shape as it is typed, which may be a descriptor of benchdnn's.
    pub fn typed(op: Op, shape: &str, axis: isize, window: Window) -> Result<Self> {
        if !is_descriptor(shape) {
            return Ok(Self { window, ..Self::new(op, shape.parse()?, axis)? });
        }
        if let Some((name, _)) = window.given().next() {
            bail!("{op} takes no {name} beside a descriptor, which holds the window");
        }
        shape.parse::<Descriptor>()?.case(op, None)
    }

    /// Refuses settings that do not go together.
    pub fn validate(&self) -> Result<()> {
        let Self { op, temperature, .. } = *self;
        ensure!(self.mask == Mask::None || op.has_scores(), "{op} takes no mask");
        let is_plain = (self.mask, self.attention) == (Mask::None, Attention::default());
        ensure!(is_plain || op.has_scores(), "{op} takes no attention");
        ensure!(!self.attention.has_temperatures || op.is_softmax(), "{op} takes no temperatures");
        ensure!(
            !self.attention.is_causal || self.axis > 0 || op == Op::Attention,
            "a causal softmax needs an axis of queries before its own"
        );
        ensure!(temperature == 1.0 || op.is_softmax(), "{op} takes no temperature");
        ensure!(
            temperature.is_finite() && temperature > 0.0,
            "the temperature must be finite and above 0, but is {temperature}"
        );
        ensure!(
            op.converts() || (self.to_element, self.to_format) == (None, None),
            "{op} takes no to-type or to-format: its y has the type and the format of x"
        );
        ensure!(op != Op::Concat || self.y_element() == self.element, "concat converts no types");
        ensure!(
            self.values == Values::Ordinary || !matches!(op, Op::Log | Op::Sqrt),
            "{op} takes only ordinary values"
        );
        self.validate_activation()?;
        self.validate_bytes()?;
        self.validate_layer()?;
        self.validate_pass()?;
        if self.request == Request::InPlace {
            ensure!(!self.converts(), "in place, y has the type and the format of x");
            ensure!(self.callers.get() == 1, "several callers cannot be timed in place");
            ensure!(
                self.runs_back_to_back(),
                "pauses, neighbours and new dims cannot be timed in place"
            );
        }
        ensure!(self.callers.get() <= MAX_CALLERS, "at most {MAX_CALLERS} callers can be timed");
        ensure!(
            (0.0..=MAX_PAUSE).contains(&self.pause),
            "the pause must be from 0 to {MAX_PAUSE} ms, but is {}",
            self.pause
        );
        if self.dims_of_calls == Dims::New {
            ensure!(
                matches!(op.family(), Family::Softmax | Family::Activation),
                "{op} takes no new dims: only the softmaxes and activations do"
            );
            ensure!(
                is_plain && (self.format, self.callers.get()) == (Format::Plain, 1),
                "new dims need the plain format, no attention, no mask and one caller"
            );
        }
        for format in [self.format].into_iter().chain(self.to_format) {
            format.layout(&self.dims())?;
        }
        self.context().map(drop)
    }

    fn validate_pass(&self) -> Result<()> {
        let Self { op, pass, .. } = *self;
        let known = self.problem().op.passes();
        if pass == Pass::BackwardFromOutput {
            ensure!(!op.is_softmax(), "{op} has no {pass}: its backward already starts from y");
            ensure!(
                known.contains(&onednn::Pass::BackwardFromOutput),
                "{op} has no {pass}: only relu, leaky_relu, elu, sigmoid, tanh, exp and sqrt do"
            );
        }
        let is_timed = |own: &&Pass| match own {
            Pass::BackwardFromOutput if op.is_softmax() => false,
            _ => known.contains(&self.ordinary_pass(**own)),
        };
        let passes = Pass::value_variants().iter().filter(is_timed);
        let names = Vec::from_iter(passes.map(Pass::to_string));
        ensure!(
            names.contains(&pass.to_string()),
            "{op} has no {pass}: it has {}",
            names.join(", ")
        );
        if self.request == Request::InPlace {
            ensure!(
                !op.is_arithmetic() || self.x_dims() == self.dims(),
                "in place, only the second operand of {op} may broadcast"
            );
            ensure!(
                self.timed_pass().is_in_place() && known.contains(&self.timed_pass()),
                "{op} {pass} cannot run in place"
            );
        }
        Ok(())
    }

    /// Those of its settings that only some passes have a use for, each with whether this pass has.
    pub fn settings_of_some_passes(&self) -> Vec<(&'static str, bool)> {
        let uses_bias = || {
            let (problem, pass) = (self.problem(), self.timed_pass());
            let tensors = [problem.inputs(pass), problem.outputs(pass)].concat();
            tensors.iter().any(|tensor| tensor.name.primal() == BIAS)
        };
        let settings = [
            self.fused.has_bias.then(|| ("fused=bias", uses_bias())),
            self.attention.has_bias.then(|| ("attention=bias", uses_bias())),
            (self.weights == Weights::Packed)
                .then_some(("weights=packed", self.pass != Pass::BackwardWeights)),
        ];
        settings.into_iter().flatten().collect()
    }

    pub fn y_element(&self) -> Type {
        self.to_element.unwrap_or(self.element)
    }

    pub fn w_element(&self) -> Type {
        let are_integers = self.element.is_byte() || self.weights.are_compressed();
        self.weight_element.unwrap_or(if are_integers { Type::I8 } else { self.element })
    }

    pub fn y_format(&self) -> Format {
        self.to_format.unwrap_or(self.format)
    }

    /// Whether y differs from x in its type or its format.
    pub fn converts(&self) -> bool {
        (self.y_element(), self.y_format()) != (self.element, self.format)
    }

    /// Whether equal calls follow each other, with the machine to themselves.
    pub fn runs_back_to_back(&self) -> bool {
        (self.pause, self.neighbour, self.dims_of_calls) == (0.0, Neighbour::None, Dims::Fixed)
    }

    pub fn context(&self) -> Result<Context> {
        let builder = Context::builder().backend(self.backend);
        let builder = match self.threads {
            Some(threads) => builder.threads(threads.get()),
            None => builder,
        };
        Ok(builder.build()?)
    }

    pub fn thread_count(&self) -> usize {
        self.threads.map_or_else(crate::threads::available, NonZeroUsize::get)
    }

    pub fn x_dims(&self) -> &[usize] {
        &self.shapes.parts()[0]
    }

    pub fn weight_dims(&self) -> &[usize] {
        &self.shapes.parts()[1]
    }

    /// The dims of a softmax's x, or `[N, H, Lq, Lk]` for attention.
    pub fn score_dims(&self) -> Vec<usize> {
        match self.op {
            Op::Attention => [&self.x_dims()[..3], &self.shapes.parts()[1][2..3]].concat(),
            _ => self.x_dims().to_vec(),
        }
    }

    /// The axis of the [scores](Self::score_dims) along which the keys lie.
    pub fn key_axis(&self) -> usize {
        if self.op == Op::Attention { 3 } else { self.axis }
    }

    /// In a causal case so many keys come before the first query's own, so that the last query sees them all.
    pub fn cached_keys(&self) -> Option<usize> {
        self.attention.is_causal.then(|| {
            let (scores, axis) = (self.score_dims(), self.key_axis());
            scores[axis].saturating_sub(scores[axis - 1])
        })
    }

    /// Those of a convolution, whose weights have the channels of one group, of its transpose, or of a norm.
    /// Others have 1.
    pub fn groups(&self) -> usize {
        match self.op {
            Op::Convolution => self.x_dims()[1] / self.weight_dims()[1],
            Op::TransposedConvolution => self.shapes.parts().get(2).map_or(1, |groups| groups[0]),
            Op::GroupNorm => self.shapes.parts()[1][0],
            Op::InstanceNorm => self.x_dims()[1],
            _ => 1,
        }
    }

    /// Whether both factors of a matmul have leading dims, and those differ.
    pub fn has_broadcast_batch(&self) -> bool {
        let batch = |dims: &[usize]| dims[..dims.len() - 2].to_vec();
        self.op == Op::Matmul
            && self.weight_dims().len() > 2
            && batch(self.weight_dims()) != batch(self.x_dims())
    }

    /// Those of a layer with weights.
    pub fn output_channels(&self) -> usize {
        let w = self.weight_dims();
        match self.op {
            Op::Matmul => w[w.len() - 1],
            Op::TransposedConvolution => w[1] * self.groups(),
            _ => w[0],
        }
    }

    /// The dims of the forward result, or of a loss's logits.
    pub fn dims(&self) -> Vec<usize> {
        let problem = self.problem();
        match self.op.layer() {
            Some(_) => problem.tensor(Y).expect("each layer has a result").dims,
            None => problem.dims,
        }
    }

    pub fn elements(&self) -> usize {
        self.dims().iter().product()
    }

    /// The number of elements of the forward result before the axis, along it and after it.
    pub fn extents(&self) -> [usize; 3] {
        let (dims, axis) = (self.dims(), self.axis);
        [dims[..axis].iter().product(), dims[axis], dims[axis + 1..].iter().product()]
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.op, self.shapes)?;
        self.window.given().try_for_each(|(name, sizes)| write!(f, " {name}={sizes}"))?;
        let settings = [
            (self.op == Op::Convolution && self.groups() > 1)
                .then(|| format!("groups={}", self.groups())),
            self.op.has_axis().then(|| format!("axis={}", self.axis)),
            Some(self.pass.to_string()),
            (self.element != Type::F32).then(|| self.element.to_string()),
            (self.format != Format::Plain).then(|| self.format.to_string()),
            self.to_element.map(|element| format!("to-type={element}")),
            self.to_format.map(|format| format!("to-format={format}")),
            (self.zero_points != ZeroPoints::None)
                .then(|| format!("zero-points={}", self.zero_points)),
            (self.request != Request::Overwrite).then(|| self.request.to_string()),
            (self.mask != Mask::None).then(|| format!("mask={}", self.mask)),
            (self.attention != Attention::default())
                .then(|| format!("attention={}", self.attention)),
            (self.temperature != 1.0).then(|| format!("temperature={}", self.temperature)),
            (self.fused != Fused::default()).then(|| format!("fused={}", self.fused)),
            (self.weights != Weights::Plain).then(|| format!("weights={}", self.weights)),
            self.weight_element.map(|element| format!("weight-type={element}")),
            (self.weight_format != Format::Plain)
                .then(|| format!("weight-format={}", self.weight_format)),
            (self.cache != Cache::Warm).then(|| format!("cache={}", self.cache)),
            (self.values != Values::Ordinary).then(|| format!("values={}", self.values)),
            (self.backend != Backend::Auto).then(|| format!("backend={}", self.backend)),
            self.threads.map(|threads| format!("threads={threads}")),
            (self.callers.get() > 1).then(|| format!("callers={}", self.callers)),
            (self.pause > 0.0).then(|| format!("pause={}", self.pause)),
            (self.neighbour != Neighbour::None).then(|| format!("neighbour={}", self.neighbour)),
            (self.dims_of_calls != Dims::Fixed).then(|| format!("dims={}", self.dims_of_calls)),
            (self.buffers != Buffers::Malloc).then(|| format!("buffers={}", self.buffers)),
        ];
        settings.iter().flatten().try_for_each(|setting| write!(f, " {setting}"))
    }
}
