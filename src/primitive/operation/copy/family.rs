//! Concat, sum and reorder, which oneDNN may all do by reorders.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::iter::zip;

use onednn_sys::{self as sys, dnnl_status_t};

use super::exact::ExactCopy;
use super::faults::{CopyFault, Transfer};
use crate::primitive::memory::{MemoryDesc, MemoryLayout};
use crate::primitive::operation::Role::{self, Dst, Src};
use crate::primitive::operation::algorithm::Bits;
use crate::primitive::operation::operand::Accepts;
use crate::primitive::operation::{
    Attributes, Contract, Creation, Family, Kind, Operand, Operation, Padding, PostOp, Precautions,
};
use crate::{DataType, Error, Result};

/// Past this, oneDNN takes a source's index for a flag, and fails at execution.
const MAX_SOURCES: usize = 512;

/// Creating a reorder tries each number up to an axis's length as a divisor.
const MAX_AXIS: usize = u32::MAX as usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CopyFamily {
    Concat { axis: usize },
    Sum(Vec<Bits>),
    Reorder,
}

impl Operation {
    /// Joins 1 to 512 sources of one type along `axis`.
    pub fn concat(srcs: &[MemoryDesc], dst: &MemoryDesc, axis: usize) -> Self {
        CopyFamily::Concat { axis }.of_many(srcs, dst)
    }

    /// Adds 1 to 512 sources, each times its scale. May run in place on the first.
    pub fn sum(srcs: &[MemoryDesc], scales: &[f32], dst: &MemoryDesc) -> Self {
        CopyFamily::Sum(scales.iter().copied().map(Bits).collect()).of_many(srcs, dst)
    }

    /// Copies a tensor into another layout or element type. Here `ANY` means row-major.
    ///
    /// A conversion to an integer type rounds to nearest and saturates.
    pub fn reorder(src: &MemoryDesc, dst: &MemoryDesc) -> Self {
        let src = Operand { accepts: Accepts::Broadcast, ..Operand::input(Src(0), src) };
        let dst = Operand { accepts: Accepts::AnyOrOpaque, ..Operand::output(Dst, dst) };
        Self::new(Kind::Copy(CopyFamily::Reorder), [src, dst])
    }
}

impl CopyFamily {
    /// Empty sources are kept from oneDNN, whose concat divides by zero on some.
    fn of_many(self, srcs: &[MemoryDesc], dst: &MemoryDesc) -> Operation {
        let mut codes = sys::DNNL_ARG_MULTIPLE_SRC..c_int::MAX;
        let srcs = zip(0.., srcs).map(|(index, src)| Operand {
            role: Src(index),
            code: if src.is_empty() { None } else { codes.next() },
            ..Operand::input(Src(0), src)
        });
        Operation::new(Kind::Copy(self), srcs.chain([Operand::output(Dst, dst)]))
    }

    fn axis(&self) -> Option<usize> {
        if let Self::Concat { axis } = *self { Some(axis) } else { None }
    }

    fn is_sum(&self) -> bool {
        matches!(self, Self::Sum(_))
    }

    /// The source that an open output follows: a blocked one, unless a part would start inside a
    /// block, or else the first that says where the joined axis lies.
    fn layout_model<'a>(&self, operation: &'a Operation) -> Option<&'a MemoryLayout> {
        let sources = Vec::from_iter(operation.inputs().filter_map(Operand::placed));
        let (axis, (_, leading)) =
            (self.axis(), sources.split_last().filter(|_| *self != Self::Reorder)?);
        let cuts_between_blocks = |model: &&MemoryLayout| {
            axis.is_none_or(|axis| {
                leading.iter().all(|part| part.dims[axis] % model.cell_dim(axis) == 0)
            })
        };
        let blocked = sources.iter().copied().find(|layout| !layout.blocks.is_empty());
        let is_telling = |layout: &&MemoryLayout| {
            layout.blocks.is_empty() && axis.is_none_or(|axis| layout.dims[axis] > 1)
        };
        blocked.filter(cuts_between_blocks).or_else(|| sources.iter().copied().find(is_telling))
    }

    /// From `bf16` or `f16` to bytes, the generated reorder saturates only if it has something to compute.
    fn unit_scales(&self, operation: &Operation) -> Vec<Role> {
        let narrows = !self.is_sum()
            && matches!(operation.operand(Src(0)).desc.data_type(), DataType::Bf16 | DataType::F16)
            && matches!(operation.operand(Dst).desc.data_type(), DataType::I8 | DataType::U8);
        let is_missing =
            |scale: &Role| narrows && operation.attributes.scales().all(|given| given != *scale);
        (0..operation.inputs().count()).map(Role::SrcScale).filter(is_missing).collect()
    }

    /// Checks each reorder that the operation may be made of.
    fn refuse_faults(&self, operation: &Operation) -> Result<()> {
        let (dst, attributes) = (operation.operand(Dst), &operation.attributes);
        let (Some(to), to_type) = (dst.placed(), dst.desc.data_type()) else { return Ok(()) };
        // Parts that do not start on a block are joined row-major first.
        let is_joined_aside = self.axis().is_some() && !to.blocks.is_empty();
        let aside = is_joined_aside.then(|| MemoryLayout::row_major(dst.dims())).transpose()?;
        let check = |role: Role, from, from_type, to, computes| {
            let transfer = Transfer { from, to, types: [from_type, to_type], computes };
            let Some((how, instead)) = transfer.fault().map(CopyFault::describe) else {
                return Ok(());
            };
            Err(Error::unsupported(format_args!("copying {role} ({from}) to {to} {how}"), instead))
        };
        let adds = |post_op: &PostOp| !matches!(post_op, PostOp::Sum { scale: 0.0 });
        let all_compute = self.is_sum() || attributes.post_ops.iter().any(adds);
        for (index, src) in operation.inputs().enumerate() {
            let Some(from) = src.placed() else { continue };
            let applies = |scale: Role| scale == Role::SrcScale(index) || scale == Role::DstScale;
            let computes = all_compute || attributes.scales().any(applies);
            for to in aside.iter().chain([to]) {
                check(src.role, from, src.desc.data_type(), to, computes)?;
            }
        }
        match &aside {
            Some(aside) => check(Dst, aside, to_type, to, false),
            // A sum is added up in f32, in its destination's layout, and then converted.
            None if self.is_sum() && to_type != DataType::F32 => {
                check(Dst, to, DataType::F32, to, false)
            }
            None => Ok(()),
        }
    }
}

impl Family for CopyFamily {
    fn name(&self) -> &'static str {
        match self {
            Self::Concat { .. } => "concat",
            Self::Sum(_) => "sum",
            Self::Reorder => "reorder",
        }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let (count, dst) = (operation.inputs().count(), operation.operand(Dst));
        if !(1..=MAX_SOURCES).contains(&count) {
            let expected = format_args!("1 to {MAX_SOURCES} (take more in groups)");
            return Err(Error::invalid("number of sources", expected, count));
        }
        let dims = operation.operand(Src(0)).dims();
        match self {
            Self::Concat { axis } => dst.expect_dims(&joined_dims(operation, *axis)?),
            Self::Sum(scales) if scales.len() != count => {
                let expected = format_args!("{count}, one for each source");
                Err(Error::invalid("number of scales", expected, scales.len()))
            }
            _ => operation.operands.iter().try_for_each(|operand| operand.expect_dims(dims)),
        }?;
        // A copy can crash while it is created, so its layouts must be known to be checked.
        let mut contract = Contract {
            derived: Vec::from_iter(dst.following(self.layout_model(operation))?),
            unit_scales: self.unit_scales(operation),
            ..Contract::strictest(operation)
        };
        match self {
            Self::Concat { .. } => {
                contract.takes_scales = (count, false, "only its sources take scales")
            }
            Self::Sum(_) => contract.in_place_input = Some(Src(0)),
            // The sums at the end of an opaque tensor would go stale.
            Self::Reorder if dst.desc.is_opaque() => {}
            Self::Reorder => {
                let is_taken =
                    matches!(operation.attributes.post_ops[..], [] | [PostOp::Sum { .. }]);
                contract.takes_post_ops = (is_taken, "it takes one sum");
                contract.takes_scales = (1, true, "it has one source");
            }
        }
        Ok(contract)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let too_long = ("has an axis of 2^32 elements or more", "split that axis");
        operation.refuse_layouts(|layout| {
            layout.dims.iter().any(|&dim| dim > MAX_AXIS).then_some(too_long)
        })?;
        self.refuse_faults(operation)?;
        // Some reorders divide the old value by the destination's scale, and some do not.
        let attributes = &operation.attributes;
        if attributes.sums() > 0 && attributes.scales().any(|role| role == Role::DstScale) {
            let instead = "fold the scale into that of the source";
            return Err(Error::unsupported("a reorder with both a sum and DstScale", instead));
        }
        Ok(())
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let known = operation.inputs().filter(|src| src.code.is_some());
        let srcs = Vec::from_iter(known.map(|src| src.desc.as_ptr()));
        let ([dst], count) = (operation.raw([Dst]), srcs.len() as c_int);
        // SAFETY: the caller vouches for the objects, and oneDNN copies the lists. `validate` has
        // bounded the axis and the count, and matched the scales to the sources.
        unsafe {
            match self {
                Self::Concat { axis } => {
                    let (axis, srcs) = (*axis as c_int, srcs.as_ptr());
                    sys::dnnl_rs_concat_primitive_desc_create(
                        desc, engine, dst, count, axis, srcs, attr,
                    )
                }
                Self::Sum(scales) => {
                    let scales = Vec::from_iter(scales.iter().map(|scale| scale.0));
                    let (scales, srcs) = (scales.as_ptr(), srcs.as_ptr());
                    sys::dnnl_rs_sum_primitive_desc_create(
                        desc, engine, dst, count, scales, srcs, attr,
                    )
                }
                Self::Reorder => sys::dnnl_rs_reorder_primitive_desc_create(
                    desc, srcs[0], engine, dst, engine, attr,
                ),
            }
        }
    }

    /// oneDNN offers no second implementation of a copy, so its faults are refused or replaced.
    fn trusts(&self, _: &Operation, _: &str) -> bool {
        true
    }

    fn precautions(&self, operation: &Operation, implementation: &str) -> Precautions {
        let (src, dst) = (operation.operand(Src(0)), operation.operand(Dst));
        if self.is_sum() || operation.attributes != Attributes::default() {
            return Precautions::USUAL;
        }
        let data_type = dst.desc.data_type();
        let keeps_type = operation.has_types(|found| found == data_type) && !dst.desc.is_opaque();
        let [from, to] = [src, dst].map(|operand| operand.layout().contiguous_axis());
        // Other code goes through `f32`. That rounds `i32` from 2^24 on, flushes the denormals of
        // `bf16`, and changes NaNs and -0.
        let moves_bits = match self {
            Self::Reorder => {
                implementation == "jit:uni" && from.zip(to).is_none_or(|(from, to)| from == to)
            }
            _ => implementation.starts_with("simple"),
        };
        let is_spoilt = keeps_type
            && !moves_bits
            && matches!(data_type, DataType::I32 | DataType::Bf16 | DataType::F16);
        let moves_f32 = data_type == DataType::F32 && implementation.starts_with("jit");
        Precautions {
            padding: Padding::Zeros,
            computes: !(keeps_type && (moves_bits || moves_f32)),
            exact_copy: is_spoilt.then(|| ExactCopy::new(operation, self.axis())),
            zeroes_scratchpad: false,
        }
    }
}

/// Checks that the parts of a concat fit together.
fn joined_dims(operation: &Operation, axis: usize) -> Result<Vec<usize>> {
    let first = operation.operand(Src(0));
    first.expect_axis(axis)?;
    let (mut dims, mut total) = (first.dims().to_vec(), 0_usize);
    for src in operation.inputs() {
        dims[axis] = src.dims().get(axis).copied().unwrap_or(1);
        src.expect_dims(&dims)?;
        src.expect_type(first.desc.data_type())?;
        total = total.saturating_add(dims[axis]);
    }
    dims[axis] = total;
    Ok(dims)
}
