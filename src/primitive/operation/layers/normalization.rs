//! Batch, group, layer and RMS normalisation.
#![allow(unsafe_code)]

use std::iter::once;
use std::ptr;

use onednn_sys::{
    self as sys, dnnl_normalization_flags_t as Flags, dnnl_prop_kind_t, dnnl_status_t,
};

use super::LayerKind;
use crate::primitive::memory::MemoryDesc;
use crate::primitive::operation::Role::{
    self, DiffDst, DiffScale, DiffShift, DiffSrc, Dst, Mean, Scale, Shift, Src, Variance,
};
use crate::primitive::operation::algorithm::Bits;
use crate::primitive::operation::{
    Contract, Creation, Eltwise, Family, Operand, Operation, PostOp, Precautions,
};
use crate::{Error, Result};

/// The reference code adds a group's squares in one f32, whose roundings need not cancel: the squares of 325,000
/// numbers with few digits came out 0.3% off. Its other code adds whole vectors at a time, and so takes more.
const MAX_TERMS_IN_ONE_SUM: usize = 1 << 15;

/// The settings of `(x - mean) / √(variance + epsilon) * scale + shift`.
///
/// The scale, the shift and the statistics are dense `f32`, and
/// [`PrimitiveDesc::desc`](crate::primitive::PrimitiveDesc::desc) gives their descriptors.
///
/// | kind | statistics | scale and shift |
/// | --- | --- | --- |
/// | batch | `[C]`, for a source of dims `[N, C, …]` | `[C]` |
/// | group | `[N, groups]` | `[C]` |
/// | layer, RMS | the source's dims without the last | the last dim |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Normalization {
    over: Over,
    epsilon: Bits,
    has_scale: bool,
    has_shift: bool,
    statistics: StatisticsUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Over {
    Batch,
    Groups(usize),
    Layer,
    Rms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum StatisticsUse {
    Dropped,
    Written,
    Given,
}

impl Normalization {
    /// Over all axes but the channels.
    pub const fn batch(epsilon: f32) -> Self {
        let statistics = StatisticsUse::Dropped;
        Self {
            over: Over::Batch,
            epsilon: Bits(epsilon),
            has_scale: false,
            has_shift: false,
            statistics,
        }
    }

    /// Over each of so many groups of an image's channels, with all their positions. A group for each
    /// channel makes an instance norm. The source has rank 3 to 5.
    pub const fn group(groups: usize, epsilon: f32) -> Self {
        Self { over: Over::Groups(groups), ..Self::batch(epsilon) }
    }

    /// Over the last axis.
    pub const fn layer(epsilon: f32) -> Self {
        Self { over: Over::Layer, ..Self::batch(epsilon) }
    }

    /// Over the last axis, with no mean. The variance is the mean of the squares.
    pub const fn rms(epsilon: f32) -> Self {
        Self { over: Over::Rms, ..Self::batch(epsilon) }
    }

    /// Reads [`Role::Scale`]. The backward pass also writes [`Role::DiffScale`].
    pub const fn scale(self) -> Self {
        Self { has_scale: true, ..self }
    }

    /// The forward pass reads [`Role::Shift`], and the backward pass writes [`Role::DiffShift`].
    pub const fn shift(self) -> Self {
        Self { has_shift: true, ..self }
    }

    /// The forward pass writes [`Role::Mean`] and [`Role::Variance`], which every backward pass reads.
    pub const fn training(self) -> Self {
        Self { statistics: StatisticsUse::Written, ..self }
    }

    /// The forward pass reads them instead, and the backward pass takes them for constants.
    pub const fn given_statistics(self) -> Self {
        Self { statistics: StatisticsUse::Given, ..self }
    }

    fn statistics(self) -> impl Iterator<Item = Role> {
        (self.over != Over::Rms).then_some(Mean).into_iter().chain([Variance])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NormalizationFamily {
    settings: Normalization,
    is_backward: bool,
}

impl Operation {
    /// Normalises `src`, of rank 2 to 5. The tensors share one layout and type, without gaps. May run in place.
    ///
    /// A batch norm takes one post-op, a plain relu, and none in training.
    pub fn normalization_forward(
        settings: Normalization,
        src: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> Self {
        let statistics =
            |wanted| settings.statistics().filter(move |_| settings.statistics == wanted);
        let parameters = [settings.has_scale.then_some(Scale), settings.has_shift.then_some(Shift)];
        let inputs = once(Src(0))
            .chain(statistics(StatisticsUse::Given))
            .chain(parameters.into_iter().flatten());
        // `src` stands in for the descriptors that `validate` derives.
        let operands = (inputs.map(|role| Operand::input(role, src)))
            .chain([Operand::output(Dst, dst)])
            .chain(statistics(StatisticsUse::Written).map(|role| Operand::output(role, src)));
        LayerKind::Normalization(NormalizationFamily { settings, is_backward: false }).on(operands)
    }

    /// The gradients of a normalisation. The tensors share one layout and type, without gaps.
    /// May run in place on `diff_dst`.
    ///
    /// An RMS norm needs [`given_statistics`](Normalization::given_statistics), since oneDNN gets its
    /// whole gradient wrong.
    pub fn normalization_backward(
        settings: Normalization,
        src: &MemoryDesc,
        diff_dst: &MemoryDesc,
        diff_src: &MemoryDesc,
    ) -> Self {
        let inputs =
            once(Src(0)).chain(settings.statistics()).chain(settings.has_scale.then_some(Scale));
        let gradients =
            [settings.has_scale.then_some(DiffScale), settings.has_shift.then_some(DiffShift)];
        let operands = (inputs.map(|role| Operand::input(role, src)))
            .chain([Operand::input(DiffDst, diff_dst), Operand::output(DiffSrc, diff_src)])
            .chain(gradients.into_iter().flatten().map(|role| Operand::output(role, src)));
        LayerKind::Normalization(NormalizationFamily { settings, is_backward: true }).on(operands)
    }
}

struct VectorDims {
    statistic: Vec<usize>,
    parameter: Vec<usize>,
}

impl NormalizationFamily {
    fn small_dims(&self, operation: &Operation) -> VectorDims {
        let dims = operation.operand(Src(0)).dims();
        let (rows, features) = dims.split_at(dims.len() - 1);
        let (statistic, parameter) = match self.settings.over {
            Over::Batch => (vec![dims[1]], vec![dims[1]]),
            Over::Groups(groups) => (vec![dims[0], groups], vec![dims[1]]),
            Over::Layer | Over::Rms => (rows.to_vec(), features.to_vec()),
        };
        VectorDims { statistic, parameter }
    }
}

/// How many elements of the source make one of a smaller tensor.
fn terms_of(src: &Operand, dims: &[usize]) -> usize {
    src.dims().iter().product::<usize>() / dims.iter().product::<usize>().max(1)
}

fn is_full_size(operand: &&Operand) -> bool {
    matches!(operand.role, Src(_) | Dst | DiffDst | DiffSrc)
}

impl Family for NormalizationFamily {
    fn name(&self) -> &'static str {
        if self.is_backward { "normalization backward" } else { "normalization" }
    }

    fn validate(&self, operation: &Operation) -> Result<Contract> {
        let (src, Normalization { over, epsilon: Bits(epsilon), statistics, .. }) =
            (operation.operand(Src(0)), self.settings);
        if !(0.0..f32::INFINITY).contains(&epsilon) {
            return Err(Error::invalid("epsilon", "a finite number, 0 or more", epsilon));
        }
        src.expect_rank(2, 5)?;
        if let Over::Groups(groups) = over {
            src.expect_groups(1, groups)?;
        }
        let mut contract = Contract::of_layer(operation)?;
        let VectorDims { statistic, parameter } = self.small_dims(operation);
        for operand in &operation.operands {
            let dims = match operand.role {
                _ if is_full_size(&operand) => {
                    operand.expect_dims_and_type_of(src)?;
                    contract.derived.extend(operand.following(src.desc.layout())?);
                    continue;
                }
                Mean | Variance => &statistic,
                _ => &parameter,
            };
            contract.derived.push((operand.role, MemoryDesc::dense_f32(dims)?));
        }
        let writes_statistics = !self.is_backward && statistics == StatisticsUse::Written;
        if writes_statistics && !contract.has_work && !statistic.contains(&0) {
            return Err(Error::unsupported(
                "the mean of no elements",
                "the one-call API gives NaN",
            ));
        }
        if matches!(over, Over::Groups(_))
            && !self.is_backward
            && statistics != StatisticsUse::Given
        {
            contract.trusts_reference = terms_of(src, &statistic) <= MAX_TERMS_IN_ONE_SUM;
        }
        let post_ops = &operation.attributes.post_ops;
        let is_relu = post_ops[..] == [PostOp::Eltwise(Eltwise::Relu { slope: 0.0 })];
        contract.in_place_input = Some(if self.is_backward { DiffDst } else { Src(0) });
        contract.takes_post_ops = match over {
            _ if self.is_backward => contract.takes_post_ops,
            Over::Batch => (
                post_ops.is_empty() || (is_relu && !writes_statistics),
                "it takes a plain relu, and none in training",
            ),
            _ => (operation.attributes.sums() == 0, "it takes eltwise and binary post-ops"),
        };
        Ok(contract)
    }

    fn refuse_hazards(&self, operation: &Operation) -> Result<()> {
        let src = operation.operand(Src(0));
        operation.refuse_size_and_gaps(&[])?;
        if matches!(self.settings.over, Over::Groups(_)) && src.dims().len() == 2 {
            return Err(Error::unsupported(
                "a group norm of rank 2, whose channels oneDNN also takes for its width,",
                "append an axis of size 1",
            ));
        }
        operation
            .operands
            .iter()
            .filter(is_full_size)
            .try_for_each(|operand| operand.expect_layout_of(src))?;
        let VectorDims { statistic, parameter } = self.small_dims(operation);
        if self.settings.statistics != StatisticsUse::Given {
            if self.is_backward && self.settings.over == Over::Rms {
                return Err(Error::unsupported(
                    "the gradient of an RMS norm through its statistics, from which oneDNN wrongly takes a mean,",
                    "use `given_statistics`, or `RmsNorm::backward` for the whole gradient",
                ));
            }
            operation.refuse_long_sums(terms_of(src, &statistic))?;
        }
        let sums_gradients =
            self.is_backward && (self.settings.has_scale || self.settings.has_shift);
        operation.refuse_long_sums(if sums_gradients { terms_of(src, &parameter) } else { 0 })
    }

    unsafe fn create(&self, operation: &Operation, creation: Creation) -> dnnl_status_t {
        let Creation { desc, engine, attr, .. } = creation;
        let Normalization { over, epsilon: Bits(epsilon), has_scale, has_shift, statistics } =
            self.settings;
        let flags = [
            (has_scale, Flags::dnnl_use_scale),
            (has_shift, Flags::dnnl_use_shift),
            (statistics == StatisticsUse::Given, Flags::dnnl_use_global_stats),
            (over == Over::Rms, Flags::dnnl_rms_norm),
        ];
        let flags =
            flags.iter().filter(|(is_set, _)| *is_set).fold(0, |all, (_, flag)| all | flag.0);
        let pass = match statistics {
            _ if self.is_backward => dnnl_prop_kind_t::dnnl_backward,
            StatisticsUse::Written => dnnl_prop_kind_t::dnnl_forward_training,
            _ => dnnl_prop_kind_t::dnnl_forward_inference,
        };
        let [x, y, dx, dy, variance] = operation.raw([Src(0), Dst, DiffSrc, DiffDst, Variance]);
        let hint = ptr::null();
        // SAFETY: the caller vouches for the objects. Statistics that are dropped need no
        // descriptor, and with no workspace, no hint is needed.
        unsafe {
            match (over, self.is_backward) {
                (Over::Batch, false) => {
                    sys::dnnl_rs_batch_normalization_forward_primitive_desc_create(
                        desc, engine, pass, x, y, epsilon, flags, attr,
                    )
                }
                (Over::Batch, true) => {
                    sys::dnnl_rs_batch_normalization_backward_primitive_desc_create(
                        desc, engine, pass, dx, dy, x, epsilon, flags, hint, attr,
                    )
                }
                (Over::Groups(groups), false) => {
                    sys::dnnl_rs_group_normalization_forward_primitive_desc_create(
                        desc,
                        engine,
                        pass,
                        x,
                        y,
                        groups as _,
                        epsilon,
                        flags,
                        attr,
                    )
                }
                (Over::Groups(groups), true) => {
                    sys::dnnl_rs_group_normalization_backward_primitive_desc_create(
                        desc,
                        engine,
                        pass,
                        dx,
                        dy,
                        x,
                        groups as _,
                        epsilon,
                        flags,
                        hint,
                        attr,
                    )
                }
                (_, false) => sys::dnnl_rs_layer_normalization_forward_primitive_desc_create(
                    desc, engine, pass, x, y, variance, epsilon, flags, attr,
                ),
                (_, true) => sys::dnnl_rs_layer_normalization_backward_primitive_desc_create(
                    desc, engine, pass, dx, dy, x, variance, epsilon, flags, hint, attr,
                ),
            }
        }
    }

    fn trusts(&self, operation: &Operation, _: &str) -> bool {
        match self.settings.over {
            Over::Batch => true,
            Over::Groups(_) => operation.has_simple_post_ops(None),
            Over::Layer | Over::Rms => {
                operation.operand(Src(0)).is_row_major() && operation.has_simple_post_ops(None)
            }
        }
    }

    fn precautions(&self, _: &Operation, _: &str) -> Precautions {
        Precautions::USUAL
    }
}
