//! The checks that all layers make.

use super::swept::reads_bf16_beside;
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::family::{HAS_GAPS, INT_LIMIT, MAX_SUMMED_TERMS, OVERFLOWS_INT};
use crate::primitive::operation::operand::Accepts;
use crate::primitive::operation::{Contract, Operand, Operation, Role};
use crate::{DataType, Error, Result};

impl Operand {
    /// An input whose layout oneDNN may choose.
    pub(super) fn open_input(role: Role, desc: &MemoryDesc) -> Self {
        Self { accepts: Accepts::AnyOrOpaque, ..Self::input(role, desc) }
    }

    /// Checks that an axis can be cut into so many equal groups.
    pub(super) fn expect_groups(&self, axis: usize, groups: usize) -> Result<()> {
        let len = self.dims()[axis];
        if len.checked_rem(groups) != Some(0) {
            let expected = format_args!("a number that divides the {len} elements of axis {axis}");
            return Err(Error::invalid("groups", expected, groups));
        }
        Ok(())
    }
}

impl Contract {
    pub(super) fn of_layer(operation: &Operation) -> Result<Self> {
        let is_integer = |operand: &&Operand| !operand.desc.data_type().is_float();
        if let Some(Operand { role, desc, .. }) = operation.operands.iter().find(is_integer) {
            let what =
                format_args!("{} with {role} in {}", operation.family().name(), desc.data_type());
            let instead =
                "the layers take f32, bf16 and f16, and a forward product also bytes by i8";
            return Err(Error::unsupported(what, instead));
        }
        Ok(Self::of_any_layer(operation))
    }

    /// For a layer whose operands share their dims and type. An open layout follows the first operand's.
    pub(super) fn of_like_tensors(operation: &Operation) -> Result<Self> {
        let (mut contract, model) = (Self::of_layer(operation)?, &operation.operands[0]);
        for operand in &operation.operands {
            operand.expect_dims_and_type_of(model)?;
            contract.derived.extend(operand.following(model.desc.layout())?);
        }
        Ok(contract)
    }

    pub(super) fn of_any_layer(operation: &Operation) -> Self {
        let has_work = operation.operands.iter().all(|operand| !operand.desc.is_empty());
        Self { has_work, needs_whole_team: true, ..Self::strictest(operation) }
    }
}

impl Operation {
    /// The factors of a product share a type. The other operands have that type, or f32.
    pub(super) fn expect_types_of_product(&self, factors: [Role; 2]) -> Result<()> {
        let data_type = self.operand(factors[0]).desc.data_type();
        self.operands.iter().try_for_each(|operand| match operand.desc.data_type() {
            DataType::F32 if operand.role != factors[1] => Ok(()),
            _ => operand.expect_type(data_type),
        })
    }

    /// oneDNN succeeds on a sum of nothing, and writes nothing. Zeros are right only if there is no more to it.
    pub(super) fn refuse_more_than_zeros(&self, contract: &Contract) -> Result<()> {
        let has_bias = self.optional(Role::Bias).or(self.optional(Role::DiffBias)).is_some();
        let has_more =
            has_bias || self.has_dst_zero_point() || !self.attributes.post_ops.is_empty();
        let result = self.optional(Role::DiffDst).unwrap_or(self.first_output());
        if !contract.has_work && has_more && !result.desc.is_empty() {
            let what =
                format!("{} of empty inputs, with a bias or post-ops,", self.family().name());
            return Err(Error::unsupported(what, "the one-call API computes it"));
        }
        Ok(())
    }

    /// Refuses tensors that are too large, and gaps in all but those that `may_have_gaps`.
    pub(super) fn refuse_size_and_gaps(&self, may_have_gaps: &[Role]) -> Result<()> {
        self.all_operands().try_for_each(|operand| {
            let elements = operand.dims().iter().product::<usize>();
            let hazard = match operand.placed() {
                layout if layout.map_or(elements, |layout| layout.len) >= INT_LIMIT => {
                    OVERFLOWS_INT
                }
                Some(layout) if layout.has_gaps() && !may_have_gaps.contains(&operand.role) => {
                    HAS_GAPS
                }
                _ => return Ok(()),
            };
            Err(self.refusal(operand.role, &operand.desc, hazard))
        })
    }

    /// For a layer that addresses all of its tensors as it does the first.
    pub(super) fn refuse_unlike_layouts(&self) -> Result<()> {
        self.refuse_size_and_gaps(&[])?;
        self.operands.iter().try_for_each(|operand| operand.expect_layout_of(&self.operands[0]))
    }

    pub(super) fn refuse_long_sums(&self, terms: usize) -> Result<()> {
        if self.is_integer_product() {
            return self.refuse_overflowing_sums(terms);
        }
        if terms > MAX_SUMMED_TERMS {
            let what =
                format_args!("{} over {terms} terms, whose sum would drift,", self.family().name());
            return Err(Error::unsupported(what, "take up to 2^20 at a time"));
        }
        Ok(())
    }

    /// Whether generated code finds the elements of each post-op's tensor: it is f32, and is a
    /// scalar, has the output's layout, or is a plain vector along `axis`.
    pub(super) fn has_simple_post_ops(&self, axis: Option<usize>) -> bool {
        self.attributes.operands().all(|operand| self.is_simple(&operand, axis))
    }

    /// The same for a product with this many channels in a group of its result. One of bytes also finds bytes in the
    /// output's layout, and one of bf16 may find bf16.
    pub(super) fn has_post_ops_of_product(&self, axis: usize, channels: usize) -> bool {
        self.attributes.operands().all(|operand| {
            let finds_type = match operand.desc.data_type() {
                DataType::U8 | DataType::I8 => self.is_integer_product(),
                DataType::Bf16 => {
                    self.operands[0].desc.data_type() == DataType::Bf16
                        && reads_bf16_beside(channels)
                }
                _ => return self.is_simple(&operand, Some(axis)),
            };
            finds_type && operand.layout() == self.first_output().layout()
        })
    }

    fn is_simple(&self, operand: &Operand, axis: Option<usize>) -> bool {
        let layout = operand.layout();
        let is_vector = axis.is_some_and(|axis| layout.dims[axis] == layout.len);
        operand.desc.data_type() == DataType::F32
            && (layout.len == 1 || layout == self.first_output().layout() || is_vector)
    }
}
