//! What to compute, as a plain value. Each family of operations has a file, with its constructors.

mod algorithm;
mod attributes;
mod binary;
mod copy;
mod eltwise;
mod family;
#[cfg(feature = "layers")]
mod layers;
mod operand;
mod prelu;
mod role;
mod softmax;

use std::ptr;

pub use algorithm::{Binary, Eltwise, SoftmaxAlgorithm};
pub use attributes::{Attributes, PostOp};
pub(crate) use copy::CopyFault;
pub(super) use copy::ExactCopy;
pub(super) use family::{Contract, Creation, Family, Padding, Precautions};
#[cfg(feature = "layers")]
pub(crate) use family::{INT_LIMIT, MAX_SUMMED_TERMS};
#[cfg(feature = "layers")]
pub use layers::{
    Granularity, Lrn, Normalization, PoolingAlgorithm, Reduction, ResamplingAlgorithm, Window,
};
#[cfg(feature = "layers")]
pub(crate) use layers::{PerAxis, WindowAxis, reads_bf16_beside};
use onednn_sys::dnnl_memory_desc;
pub(super) use operand::Operand;
pub use role::Role;

use super::MemoryDesc;
use crate::DataType;

/// What a primitive computes, and on tensors of which kind. It can be the key of a cache.
///
/// Nothing is checked until [`PrimitiveDesc::new`](super::PrimitiveDesc::new). The layout of an
/// output may be [`ANY`](super::FormatTag::ANY).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Operation {
    pub(super) kind: Kind,
    /// In the order of the constructor's parameters.
    pub(super) operands: Vec<Operand>,
    pub(super) attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Softmax(softmax::SoftmaxFamily),
    Eltwise(eltwise::EltwiseFamily),
    Prelu(prelu::PreluFamily),
    Binary(binary::BinaryFamily),
    Copy(copy::CopyFamily),
    #[cfg(feature = "layers")]
    Layer(layers::LayerKind),
}

impl Operation {
    /// Replaces the post-ops and scales.
    pub fn attributes(mut self, attributes: Attributes) -> Self {
        self.attributes = attributes;
        self
    }

    fn new(kind: Kind, operands: impl IntoIterator<Item = Operand>) -> Self {
        Self { kind, operands: operands.into_iter().collect(), attributes: Attributes::default() }
    }

    fn gradient(kind: Kind, data: Operand, diff_dst: &MemoryDesc, diff_src: &MemoryDesc) -> Self {
        Self::new(
            kind,
            [
                data,
                Operand::input(Role::DiffDst, diff_dst),
                Operand::output(Role::DiffSrc, diff_src),
            ],
        )
    }

    pub(super) fn family(&self) -> &dyn Family {
        match &self.kind {
            Kind::Softmax(family) => family,
            Kind::Eltwise(family) => family,
            Kind::Prelu(family) => family,
            Kind::Binary(family) => family,
            Kind::Copy(family) => family,
            #[cfg(feature = "layers")]
            Kind::Layer(layer) => layer.family(),
        }
    }

    fn optional(&self, role: Role) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.role == role)
    }

    /// The operand with a role that the constructor gave.
    pub(super) fn operand(&self, role: Role) -> &Operand {
        self.optional(role).expect("the operation has it")
    }

    /// oneDNN's descriptor for each role, or null where there is no such operand.
    fn raw<const N: usize>(&self, roles: [Role; N]) -> [*const dnnl_memory_desc; N] {
        roles.map(|role| self.optional(role).map_or(ptr::null(), |operand| operand.desc.as_ptr()))
    }

    fn inputs(&self) -> impl Iterator<Item = &Operand> + Clone {
        self.operands.iter().filter(|operand| !operand.is_output)
    }

    /// The output that post-ops and in-place execution concern.
    pub(super) fn first_output(&self) -> &Operand {
        self.operands.iter().find(|operand| operand.is_output).expect("it has an output")
    }

    /// Its own operands, and then those of its binary post-ops.
    pub(super) fn all_operands(&self) -> impl Iterator<Item = Operand> {
        self.operands.iter().cloned().chain(self.attributes.operands())
    }

    /// Gives some operands other descriptors.
    pub(super) fn settle(&mut self, descs: &[(Role, MemoryDesc)]) {
        for operand in &mut self.operands {
            if let Some((_, desc)) = descs.iter().find(|(role, _)| *role == operand.role) {
                operand.desc = desc.clone();
            }
        }
    }

    pub(super) fn has_types(&self, is_wanted: impl Fn(DataType) -> bool) -> bool {
        self.operands.iter().all(|operand| is_wanted(operand.desc.data_type()))
    }
}
