//! Describes one primitive of a layer, on tensors of any type and layout.

use std::ops::Index;

use super::shaped::Shaped;
use crate::primitive::{MemoryDesc, Operation, Role};

/// How a primitive wants a tensor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    RowMajor,
    ChannelsLast,
    /// Row-major f32, whatever the type of the other tensors.
    Precise,
    /// Channels-last f32, whatever the type of the other tensors.
    PreciseChannelsLast,
    /// With its own strides if tuned code takes those, or else row-major.
    Strided,
    /// In the layout that oneDNN chooses.
    Chosen,
    /// In the layout that oneDNN chooses, for an input that may be packed weights.
    Packed,
    /// In panels of columns, for a matrix that may be packed weights. The layout depends only on the matrix's
    /// dims and on the types, so that it serves any number of rows and threads.
    Panels,
}

#[derive(Clone)]
pub(super) struct JobTensor {
    pub(super) role: Role,
    pub(super) shaped: Shaped,
    pub(super) form: Form,
    pub(super) is_output: bool,
    /// The axis along which the job can be cut into chunks. Every chunk reads an input that has
    /// none, and adds to an output that has none.
    pub(super) cut: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Job<'d> {
    pub(super) tensors: Vec<JobTensor>,
    pub(super) describe: &'d dyn Fn(&Descs) -> Operation,
    /// The time that one position of the cut takes, as a number of elements that could be copied in it.
    pub(super) cost: usize,
    /// The terms that one position of the cut adds to each sum of an output that has no cut.
    pub(super) terms: usize,
    /// Whether the primitive can add to its output by a post-op.
    pub(super) takes_sum: bool,
    /// Whether the primitive can multiply f32 by weights of 16 bits.
    pub(super) takes_narrow_weights: bool,
}

/// The descriptors that a job's tensors get, by role.
pub(crate) struct Descs(pub(super) Vec<(Role, MemoryDesc)>);

impl Descs {
    pub(crate) fn get(&self, role: Role) -> Option<&MemoryDesc> {
        self.0.iter().find(|(other, _)| *other == role).map(|(_, desc)| desc)
    }
}

impl Index<Role> for Descs {
    type Output = MemoryDesc;

    fn index(&self, role: Role) -> &MemoryDesc {
        self.get(role).expect("the job has that tensor")
    }
}

impl<'d> Job<'d> {
    pub(crate) fn new(describe: &'d dyn Fn(&Descs) -> Operation) -> Self {
        Self {
            tensors: Vec::new(),
            describe,
            cost: 0,
            terms: 0,
            takes_sum: false,
            takes_narrow_weights: false,
        }
    }

    /// Adds an input, unless `shaped` is `None`.
    pub(crate) fn read<'s>(
        mut self,
        role: Role,
        shaped: impl Into<Option<&'s Shaped>>,
        form: Form,
        cut: Option<usize>,
    ) -> Self {
        let input = |shaped| JobTensor { role, shaped, form, is_output: false, cut };
        self.tensors.extend(shaped.into().cloned().map(input));
        self
    }

    /// Adds an output, unless `shaped` is `None`.
    pub(crate) fn write<'s>(
        mut self,
        role: Role,
        shaped: impl Into<Option<&'s Shaped>>,
        form: Form,
        cut: Option<usize>,
    ) -> Self {
        let output = |shaped| JobTensor { role, shaped, form, is_output: true, cut };
        self.tensors.extend(shaped.into().cloned().map(output));
        self
    }

    /// Sets the cost from the job's multiply-adds, which are the product of `factors`. The tensors must have
    /// been added.
    pub(crate) fn multiplying(self, factors: &[usize]) -> Self {
        const PER_ELEMENT_COPIED: usize = 8;
        let products =
            factors.iter().fold(1, |product: usize, &factor| product.saturating_mul(factor));
        Self { cost: products / self.positions() / PER_ELEMENT_COPIED, ..self }
    }

    pub(crate) fn summing(self, terms: usize) -> Self {
        Self { terms, ..self }
    }

    pub(crate) fn taking_sum(self) -> Self {
        Self { takes_sum: true, ..self }
    }

    pub(crate) fn taking_narrow_weights(self) -> Self {
        Self { takes_narrow_weights: true, ..self }
    }

    /// The length of the axis along which the job can be cut.
    pub(super) fn positions(&self) -> usize {
        self.tensors.iter().find_map(|tensor| Some(tensor.shaped.dims[tensor.cut?])).unwrap_or(1)
    }

    pub(super) fn chunk(&self, start: usize, len: usize) -> Self {
        let mut chunk = self.clone();
        for tensor in &mut chunk.tensors {
            if let Some(axis) = tensor.cut {
                tensor.shaped = tensor.shaped.narrow(axis, start, len);
            }
        }
        chunk
    }

    /// The time that the job takes, as a number of elements that could be copied in it.
    pub(super) fn work(&self) -> usize {
        let largest = self.tensors.iter().map(|tensor| tensor.shaped.len()).max().unwrap_or(0);
        largest.max(self.cost.saturating_mul(self.positions()))
    }
}
