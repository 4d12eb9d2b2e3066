//! The operators, and what a [`Row`] of their table says about each.
//!
//! A new operator needs only its name and its row in `table.rs`. Its passes, its tensors and the
//! dims of its results are asked of the catalog.

mod table;

use std::ops::RangeInclusive;

use anyhow::Result;
use onednn::MAX_RANK;
use onednn_catalog::Name;
use onednn_catalog::name::{W, X};

pub use table::Op;

use crate::attention::Scores;
use crate::case::Case;
use crate::choices::{Pass, Type};

/// How a case of an operator is written, and what it takes.
pub struct Row {
    /// A small shape, and then any settings that it needs, as in `2x3x7 kernel=3`.
    /// The tests check it in every pass.
    pub example: &'static str,
    /// Its name in the catalog, if that differs.
    pub in_catalog: Option<&'static str>,
    /// Whether it needs the feature `layers` to run. A layer takes neither f64 nor special values.
    pub is_layer: bool,
    pub shape: Shape,
    /// The ranks that the shape's first part may have.
    pub ranks: RangeInclusive<usize>,
    pub axis: Axis,
    /// The forward inputs that the shape does not give.
    pub further_inputs: fn(&Case) -> Vec<Input>,
    /// What the catalog is told beside the axis, the window and the shape's parts.
    pub settings: fn(&Case) -> Vec<Setting>,
    /// Those of the [window's settings](crate::layer::Window::COLUMNS) that it takes.
    /// One that takes a `kernel` needs it.
    pub window: &'static [&'static str],
    pub takes: &'static [Takes],
    /// What it normalises, if it takes a mask and the forms of attention.
    pub scores: Option<fn(&Case) -> Scores>,
    pub formats: Formats,
    /// The tensors beside x that have its format.
    pub stored_like_x: &'static [Name],
    /// Whether its operands may broadcast. One that does is plain.
    pub broadcasts: bool,
    /// Whether it takes x and y of these types, of which at least one is a byte.
    pub takes_bytes: fn(x: Type, y: Type) -> bool,
    /// Whether it may be timed in place, in the passes that the catalog allows.
    pub is_timed_in_place: bool,
    /// Whether its pass `backward` is the crate's `BackwardFromOutput`.
    pub backward_starts_from_y: bool,
    /// The passes that only move elements, whose results must be exact.
    pub copies: &'static [Pass],
    /// Whether it may be fused with a product.
    pub is_activation: bool,
    /// Whether it may give 0 for a tiny result, as the smooth activations do.
    pub flushes_tiny_results: bool,
    /// Any further rule. The shape and the window's form have been checked by then.
    pub check: fn(&Case) -> Result<()>,
}

impl Row {
    /// An operator of the core on one tensor of any shape, with no settings of its own.
    const CORE: Self = Self {
        example: "2x3x37",
        in_catalog: None,
        is_layer: false,
        shape: Shape {
            parts: &[Part::Tensor(X)],
            form: "one shape",
            fits: |case| case.parts().len() == 1,
        },
        ranks: 1..=MAX_RANK,
        axis: Axis::None,
        further_inputs: |_| Vec::new(),
        settings: |_| Vec::new(),
        window: &[],
        takes: &[],
        scores: None,
        formats: Formats::Any,
        stored_like_x: &[],
        broadcasts: false,
        takes_bytes: |_, _| false,
        is_timed_in_place: true,
        backward_starts_from_y: false,
        copies: &[],
        is_activation: false,
        flushes_tiny_results: false,
        check: |_| Ok(()),
    };

    /// Rank 5 is the most that oneDNN's convolutions, poolings and norms take.
    const LAYER: Self = Self { is_layer: true, ranks: 1..=5, ..Self::CORE };
}

/// What the parts of a shape mean, and the rule that they keep.
pub struct Shape {
    /// A shape may lack the last ones, if it `fits`.
    pub parts: &'static [Part],
    /// The rule in words, which follow "takes" in the message for a shape that breaks it.
    pub form: &'static str,
    pub fits: fn(&Case) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// The dims of this input.
    Tensor(Name),
    /// This part and all after it are the dims of inputs of this kind.
    Tensors(Name),
    /// The numbers of the setting that the catalog knows by this name.
    Numbers(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    None,
    /// The setting `axis` chooses it.
    Given,
    /// Its parameters lie along axis 1.
    Channels,
    /// Its parameters lie along the last axis.
    Last,
}

/// A setting that only some operators take.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    /// `temperature`, and `attention=temperatures`.
    Temperature,
    Fused,
    /// `weights=int8` and `weights=int4`.
    CompressedWeights,
    /// `to-type` and `to-format`.
    Conversion,
    ZeroPoints,
    /// `dims=new`.
    NewDims,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Formats {
    Any,
    /// Its features lie along the last axis, and it has no channel axis to move or to block.
    OrdersOfAxes,
    Plain,
}

pub struct Input {
    pub name: Name,
    pub dims: Vec<usize>,
}

impl Input {
    pub fn new(name: Name, dims: &[usize]) -> Self {
        Self { name, dims: dims.to_vec() }
    }
}

/// A setting of the catalog's. A flag has no numbers.
pub struct Setting {
    pub name: &'static str,
    pub numbers: Vec<f64>,
}

impl Setting {
    pub fn flag(name: &'static str) -> Self {
        Self { name, numbers: Vec::new() }
    }

    pub fn real(name: &'static str, number: f64) -> Self {
        Self { name, numbers: vec![number] }
    }

    pub fn counts(name: &'static str, counts: impl IntoIterator<Item = usize>) -> Self {
        Self { name, numbers: counts.into_iter().map(|count| count as f64).collect() }
    }
}

impl Op {
    pub fn catalog_name(self) -> String {
        self.row().in_catalog.map_or_else(|| self.to_string(), str::to_owned)
    }

    pub fn takes(self, setting: Takes) -> bool {
        self.row().takes.contains(&setting)
    }

    pub fn has_part(self, part: Part) -> bool {
        self.row().shape.parts.contains(&part)
    }

    pub fn has_axis(self) -> bool {
        self.row().axis == Axis::Given
    }

    pub fn has_kernel(self) -> bool {
        self.row().window.contains(&"kernel")
    }

    /// Whether it is a product, whose shape has the weights as its second part.
    pub fn has_weights(self) -> bool {
        self.has_part(Part::Tensor(W))
    }

    /// Whether it is a product of matrices, which may be transposed.
    pub fn has_matrices(self) -> bool {
        self.has_weights() && self.row().formats == Formats::OrdersOfAxes
    }
}
