//! What is measured: an operator, its shapes and its settings.

use std::fmt;
use std::num::NonZeroUsize;

use anyhow::{Context as _, Result, bail, ensure};
use onednn::{Backend, Context};
use onednn_catalog::name::{BIAS, Y};

use crate::attention::Attention;
use crate::choices::{
    Buffers, Cache, Dims, Format, Mask, Neighbour, Op, Pass, Request, Type, Values, Weights,
    ZeroPoints,
};
use crate::import::descriptor::{Descriptor, is_descriptor};
use crate::layer::{Fused, Window};
use crate::operators::{Axis, Part};
use crate::shapes::Shapes;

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
    /// A forward case with the default settings, which is still to be [validated](Self::validate).
    pub fn new(op: Op, shapes: Shapes, axis: isize) -> Result<Self> {
        let rank = shapes.parts()[0].len();
        let axis = match op.row().axis {
            Axis::None => 0,
            Axis::Given => axis,
            Axis::Last => -1,
            Axis::Channels => {
                ensure!(rank > 1, "{op} needs rank 2 or more, for channels on axis 1");
                1
            }
        };
        let axis = (if axis < 0 { rank } else { 0 })
            .checked_add_signed(axis)
            .filter(|&axis| axis < rank)
            .with_context(|| format!("axis {axis} is out of range for rank {rank}"))?;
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

    pub fn parts(&self) -> &[Vec<usize>] {
        self.shapes.parts()
    }

    pub fn x_dims(&self) -> &[usize] {
        &self.parts()[0]
    }

    pub fn weight_dims(&self) -> &[usize] {
        &self.parts()[1]
    }

    /// The catalog's setting `groups`, or else 1.
    pub fn groups(&self) -> usize {
        self.catalog_settings().get("groups").map_or(1, |groups| groups[0] as usize)
    }

    /// Whether both factors of a product of matrices have leading dims, and those differ.
    pub fn has_broadcast_batch(&self) -> bool {
        let batch = |dims: &[usize]| dims[..dims.len() - 2].to_vec();
        self.op.has_matrices()
            && self.weight_dims().len() > 2
            && batch(self.weight_dims()) != batch(self.x_dims())
    }

    /// Those of a layer with weights.
    pub fn output_channels(&self) -> usize {
        let y = self.dims();
        if self.op.has_matrices() { y[y.len() - 1] } else { y[1] }
    }

    /// The dims of the forward result, or of a loss's logits.
    pub fn dims(&self) -> Vec<usize> {
        let problem = self.problem();
        match self.op.row().is_layer {
            true => problem.tensor(Y).expect("each layer has a result").dims,
            false => problem.dims,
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
            (self.groups() > 1 && !self.op.has_part(Part::Numbers("groups")))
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
