//! Functions of one element.
#![allow(unsafe_code)]

use std::ptr;

use onednn_sys::{self as sys, dnnl_prop_kind_t, dnnl_status_t};

use super::{
    Contract, Creation, Eltwise, Family, Kind, Operand, Operation, Padding, PostOp, Precautions,
    Role,
};
use crate::primitive::memory::MemoryDesc;
use crate::runtime::cpu::{self, IS_ARM};
use crate::{DataType, Error, Result};

/// The reference code walks this many axes, and ignores the rest.
const MAX_REFERENCE_RANK: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EltwiseFamily {
    function: Eltwise,
    /// For a gradient, the tensor that it is found from.
    gradient_from: Option<Role>,
}

impl Operation {
    /// A function of each element. The tensors share one layout and type. May run in place.
    pub fn eltwise_forward(function: Eltwise, src: &MemoryDesc, dst: &MemoryDesc) -> Self {
        let kind = Kind::Eltwise(EltwiseFamily { function, gradient_from: None });
        Self::new(kind, [Operand::input(Role::Src(0), src), Operand::output(Role::Dst, dst)])
    }

    /// The gradient of `function`, from its input. The tensors share one type, and the gradients
    /// one layout. May run in place on `diff_dst`.
    pub fn eltwise_backward(
        function: Eltwise,
        src: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        let kind = Kind::Eltwise(EltwiseFamily { function, gradient_from: Some(Role::Src(0)) });
        Self::gradient(kind, Operand::input(Role::Src(0), src), diff_dst, diff_src)
    }

    /// As [`eltwise_backward`](Self::eltwise_backward), from the function's result.
    ///
    /// Valid for `ClipV2`, `Exp`, `Logistic`, `Sqrt` and `Tanh`, and for `Relu` and `Elu` with a
    /// parameter that is not negative.
    pub fn eltwise_backward_from_dst(
        function: Eltwise,
        dst: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        let kind = Kind::Eltwise(EltwiseFamily { function, gradient_from: Some(Role::Dst) });
        Self::gradient(kind, Operand::input(Role::Dst, dst), diff_dst, diff_src)
    }
}

impl Family for EltwiseFamily {
    fn name(&self) -> &'static str {
        if self.gradient_from.is_some() { "eltwise backward" } else { "eltwise" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        use Eltwise::{Clip, Linear, Relu, Round};
        let (function, first) = (self.function, &operation.operands[0]);
        match self.gradient_from {
            Some(Role::Dst) if function.to_raw_from_dst().is_none() => Err(function.refusal(
                "one whose result determines its gradient (`eltwise_backward` takes the others)",
            )),
            Some(_) if function == Round => Err(function.refusal("one that has a gradient")),
            _ => function.check_parameters(),
        }?;
        match (function, first.desc.data_type()) {
            (Round, _) => first.expect_type(DataType::F32),
            (Relu { .. } | Linear { .. } | Clip { .. }, _) => Ok(()),
            (_, found) if found.is_float() => Ok(()),
            (_, found) => Err(Error::data_type(
                first.role,
                format_args!("a float type for {function:?}"),
                found,
            )),
        }?;
        operation.operands.iter().try_for_each(|operand| operand.expect_dims_and_type_of(first))?;
        let strictest = Contract::strictest(operation);
        if self.gradient_from.is_some() {
            return Ok(Contract { in_place_input: Some(Role::DiffDst), ..strictest });
        }
        let are_binary = operation
            .attributes
            .post_ops
            .iter()
            .all(|post_op| matches!(post_op, PostOp::Binary(..)));
        let takes_post_ops = (are_binary, "it takes binary post-ops");
        Ok(Contract { in_place_input: Some(Role::Src(0)), takes_post_ops, ..strictest })
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let is_deep = operation.operands[0].dims().len() > MAX_REFERENCE_RANK;
        let has_post_ops = !operation.attributes.post_ops.is_empty();
        operation.refuse_layouts(|layout| {
            (is_deep && (layout.has_gaps() || layout.has_padding() || has_post_ops)).then_some((
                "has a rank above 5, along with gaps, padding or post-ops",
                "merge axes, or reorder it to a plain layout first",
            ))
        })?;
        let walks_data_apart = self.gradient_from.is_some() && !is_deep;
        let alike = &operation.operands[usize::from(walks_data_apart)..];
        alike.iter().try_for_each(|operand| operand.expect_layout_of(&alike[0]))
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let (function, alpha, beta) = self.function.to_raw();
        let [x, y, dx, dy] = operation.raw([Role::Src(0), Role::Dst, Role::DiffSrc, Role::DiffDst]);
        let (pass, hint) = (dnnl_prop_kind_t::dnnl_forward_inference, ptr::null());
        let (function, data) = match (self.gradient_from, self.function.to_raw_from_dst()) {
            (Some(Role::Dst), Some(from_dst)) => (from_dst, y),
            _ => (function, x),
        };
        // SAFETY: the caller vouches for the objects. With no workspace, no hint is needed.
        unsafe {
            match self.gradient_from {
                None => sys::dnnl_rs_eltwise_forward_primitive_desc_create(
                    desc, engine, pass, function, x, y, alpha, beta, attr,
                ),
                Some(_) => sys::dnnl_rs_eltwise_backward_primitive_desc_create(
                    desc, engine, function, dx, dy, data, alpha, beta, hint, attr,
                ),
            }
        }
    }

    fn trusts(&self, operation: &Operation, implementation: &str) -> bool {
        let data_type = operation.operands[0].desc.data_type();
        match (self.gradient_from, data_type) {
            // The kernel for SVE asks whether exp(x) is above 1, which it is not for a tiny x.
            (Some(Role::Src(_)), _) => !IS_ARM || !matches!(self.function, Eltwise::Elu { .. }),
            (Some(_), _) => true,
            (None, DataType::F16 | DataType::Bf16) if IS_ARM => {
                suits_arm(self.function, data_type, implementation)
            }
            (None, _) => data_type.is_float() || saturates(self.function, data_type),
        }
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions { padding: Padding::OneValue, ..Precautions::USUAL }
    }
}

/// Arm's kernels use 16-bit instructions without asking whether the CPU has them. They also take
/// bf16 for f16 in a relu, which loses large values, and with NEON cut bf16 off instead of rounding.
fn suits_arm(function: Eltwise, data_type: DataType, implementation: &str) -> bool {
    let [has_f16, has_bf16] = cpu::arm_has_f16_and_bf16();
    let is_relu = matches!(function, Eltwise::Relu { slope: 0.0 });
    match data_type {
        // A table of the reference code's results.
        _ if implementation == "lut" => true,
        DataType::F16 => has_f16,
        _ => has_bf16 && implementation.contains("sve") && !is_relu,
    }
}

/// The kernel for integers does not clamp relu or clip. A result of 2^31 or more turns negative, and
/// with AVX-512 a negative one turns into 255 in `u8`.
fn saturates(function: Eltwise, data_type: DataType) -> bool {
    let ends = match data_type {
        DataType::I8 => [i8::MIN, i8::MAX].map(f32::from),
        DataType::U8 => [u8::MIN, u8::MAX].map(f32::from),
        _ => [i32::MIN as f32, i32::MAX as f32],
    };
    let results = match function {
        Eltwise::Relu { slope } => [ends[0] * slope, ends[1]],
        Eltwise::Clip { low, high } => ends.map(|end| end.max(low).min(high)),
        _ => return true,
    };
    let lowest = if data_type == DataType::U8 { 0.0 } else { f32::NEG_INFINITY };
    results.iter().all(|result| (lowest..i32::MAX as f32).contains(result))
}
