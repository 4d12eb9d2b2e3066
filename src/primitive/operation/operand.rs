//! A tensor of an operation, and the checks on one that families share.

use std::ffi::c_int;

use onednn_sys as sys;

use super::Role;
use crate::primitive::memory::{MemoryDesc, MemoryLayout};
use crate::{DataType, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub(crate) role: Role,
    pub(crate) desc: MemoryDesc,
    pub(crate) is_output: bool,
    pub(super) accepts: Accepts,
    /// The number by which the C API knows it, or `None` if it is kept from oneDNN.
    pub(crate) code: Option<c_int>,
}

/// The layouts that an operand may have, besides a known one in which no element repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Accepts {
    NoOther,
    Broadcast,
    Any,
    AnyOrOpaque,
}

impl Operand {
    pub(crate) fn input(role: Role, desc: &MemoryDesc) -> Self {
        let code = match role {
            Role::Src(index) => Some(sys::DNNL_ARG_SRC_0 + index as c_int),
            Role::Weights => Some(sys::DNNL_ARG_WEIGHTS),
            Role::Dst => Some(sys::DNNL_ARG_DST),
            Role::DiffSrc => Some(sys::DNNL_ARG_DIFF_SRC),
            Role::DiffWeights => Some(sys::DNNL_ARG_DIFF_WEIGHTS),
            Role::DiffDst => Some(sys::DNNL_ARG_DIFF_DST),
            Role::Bias => Some(sys::DNNL_ARG_BIAS),
            Role::DiffBias => Some(sys::DNNL_ARG_DIFF_BIAS),
            Role::Mean => Some(sys::DNNL_ARG_MEAN),
            Role::Variance => Some(sys::DNNL_ARG_VARIANCE),
            Role::Scale => Some(sys::DNNL_ARG_SCALE),
            Role::Shift => Some(sys::DNNL_ARG_SHIFT),
            Role::DiffScale => Some(sys::DNNL_ARG_DIFF_SCALE),
            Role::DiffShift => Some(sys::DNNL_ARG_DIFF_SHIFT),
            Role::Workspace => Some(sys::DNNL_ARG_WORKSPACE),
            Role::PostOp(index) => {
                Some(sys::DNNL_ARG_ATTR_MULTIPLE_POST_OP(index as c_int) | sys::DNNL_ARG_SRC_1)
            }
            // They follow the code of what they scale.
            Role::SrcScale(_) | Role::DstScale => None,
            #[cfg(feature = "layers")]
            Role::WeightsScale => Some(sys::DNNL_ARG_ATTR_SCALES | sys::DNNL_ARG_WEIGHTS),
            #[cfg(feature = "layers")]
            Role::SrcZeroPoint => Some(sys::DNNL_ARG_ATTR_ZERO_POINTS | sys::DNNL_ARG_SRC),
            #[cfg(feature = "layers")]
            Role::WeightsZeroPoint => Some(sys::DNNL_ARG_ATTR_ZERO_POINTS | sys::DNNL_ARG_WEIGHTS),
            #[cfg(feature = "layers")]
            Role::DstZeroPoint => Some(sys::DNNL_ARG_ATTR_ZERO_POINTS | sys::DNNL_ARG_DST),
        };
        Self { role, desc: desc.clone(), is_output: false, accepts: Accepts::NoOther, code }
    }

    pub(super) fn output(role: Role, desc: &MemoryDesc) -> Self {
        Self { is_output: true, accepts: Accepts::Any, ..Self::input(role, desc) }
    }

    pub(super) fn dims(&self) -> &[usize] {
        self.desc.dims()
    }

    /// Its layout, unless that is still open or holds no element.
    pub(super) fn placed(&self) -> Option<&MemoryLayout> {
        self.desc.layout().filter(|layout| !layout.is_empty())
    }

    /// Its layout, once all are chosen.
    pub(super) fn layout(&self) -> &MemoryLayout {
        self.desc.layout().expect("no layout is open any more")
    }

    pub(super) fn expect_rank(&self, low: usize, high: usize) -> Result<()> {
        match self.dims().len() {
            rank if rank > high => Err(Error::Rank { rank, limit: high }),
            rank if rank < low => Err(Error::invalid(
                self.role,
                format_args!("rank {low} or more"),
                format_args!("the dims {:?}", self.dims()),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn is_row_major(&self) -> bool {
        MemoryLayout::row_major(self.dims()).is_ok_and(|rows| Some(&rows) == self.desc.layout())
    }

    /// If its layout is open, the same tensor in the order and blocks of `model`, or else row-major.
    pub(super) fn following(
        &self,
        model: Option<&MemoryLayout>,
    ) -> Result<Option<(Role, MemoryDesc)>> {
        let lay_out = || Ok((self.role, self.desc.laid_out_like(model)?));
        self.desc.layout().is_none().then(lay_out).transpose()
    }

    pub(super) fn expect_dims(&self, dims: &[usize]) -> Result<()> {
        (self.dims() == dims)
            .then_some(())
            .ok_or_else(|| Error::shape(self.role, dims, self.dims()))
    }

    pub(super) fn expect_broadcast_to(&self, dims: &[usize]) -> Result<()> {
        let nearest_fit = |(axis, &dim)| if self.dims().get(axis) == Some(&1) { 1 } else { dim };
        self.expect_dims(&Vec::from_iter(dims.iter().enumerate().map(nearest_fit)))
    }

    pub(super) fn expect_axis(&self, axis: usize) -> Result<()> {
        match self.dims().len() {
            rank if axis < rank => Ok(()),
            rank => Err(Error::Axis { axis: axis.try_into().unwrap_or(isize::MAX), rank }),
        }
    }

    pub(super) fn expect_type(&self, expected: DataType) -> Result<()> {
        let found = self.desc.data_type();
        (found == expected)
            .then_some(())
            .ok_or_else(|| Error::data_type(self.role, expected, found))
    }

    pub(super) fn expect_dims_and_type_of(&self, model: &Self) -> Result<()> {
        self.expect_dims(model.dims())?;
        self.expect_type(model.desc.data_type())
    }

    /// A layout that is empty or still open passes.
    pub(super) fn expect_layout_of(&self, model: &Self) -> Result<()> {
        match (model.desc.layout(), self.placed()) {
            (Some(expected), Some(found)) if expected != found => Err(Error::unsupported(
                format_args!("{} laid out as {found}, unlike {},", self.role, model.role),
                format_args!("lay it out as {expected}, and reorder where needed"),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn expect_accepted_layout(&self) -> Result<()> {
        let found = match self.accepts {
            Accepts::AnyOrOpaque => return Ok(()),
            _ if self.desc.is_opaque() => "one that only oneDNN can read",
            Accepts::Any => return Ok(()),
            _ if self.desc.layout().is_none() => "FormatTag::ANY",
            _ => return Ok(()),
        };
        Err(Error::invalid(self.role, "a layout, since oneDNN does not choose this one", found))
    }
}
