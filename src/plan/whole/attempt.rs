//! Finds how to give a job's tensors to oneDNN so that it has tuned code for them, with the fewest copies.

use super::job::{Descs, Form, Job, JobTensor};
use super::packed::panel_tag;
use super::route::{Conversion, Route};
use super::shaped::Shaped;
use super::steps::Whole;
use crate::plan::place::{Base, Place};
use crate::primitive::{Attributes, FormatTag, MemoryDesc, Operation, PostOp, Primitive, Role};
use crate::{DataType, Result};

/// How far the tensors are adapted to oneDNN, from the cheapest way to the one that it always takes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Adaptation {
    /// The tensors keep their strides, and the primitive itself adds to an output that accumulates.
    Least,
    Dense,
    /// The tensors are dense, and oneDNN chooses none of the layouts.
    Plain,
}

/// The types in which a primitive sees a job's tensors.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Precision {
    /// The tensors have this type, but for those whose form asks for f32.
    Uniform(DataType),
    /// The weights keep their 16 bits, and the rest is f32.
    NarrowWeights,
}

impl Precision {
    pub(super) const WIDE: Self = Self::Uniform(DataType::F32);
}

/// A primitive for a job, and the route to it of each of the job's tensors.
pub(super) struct Attempt {
    pub(super) operation: Operation,
    pub(super) primitive: Primitive,
    pub(super) threads: usize,
    pub(super) precision: Precision,
    pub(super) routes: Vec<Route>,
}

impl Attempt {
    pub(super) fn is_tuned(&self) -> bool {
        !self.primitive.desc().implementation().starts_with("ref")
    }
}

impl JobTensor {
    fn is_chosen(&self, adaptation: Adaptation) -> bool {
        matches!(self.form, Form::Chosen | Form::Packed | Form::Panels)
            && adaptation < Adaptation::Plain
    }

    fn sets_type(&self) -> bool {
        !matches!(self.form, Form::Precise | Form::PreciseChannelsLast)
            && self.shaped.place.data_type.is_float()
    }

    /// The type in which the primitive sees the tensor. A result that accumulates is f32, since it must not be
    /// rounded before it is added.
    fn seen_type(&self, precision: Precision) -> DataType {
        let Place { data_type, accumulate, .. } = self.shaped.place;
        let work_type = match precision {
            Precision::Uniform(work_type) => work_type,
            Precision::NarrowWeights if self.role == Role::Weights => data_type,
            Precision::NarrowWeights => DataType::F32,
        };
        match self.sets_type() && (!self.is_output || (data_type == work_type && !accumulate)) {
            _ if !data_type.is_float() => data_type,
            true => work_type,
            false => DataType::F32,
        }
    }

    /// The dense buffer that the tensor must pass through, unless the primitive can take it as it is.
    fn staging(
        &self,
        precision: Precision,
        adaptation: Adaptation,
        takes_sum: bool,
    ) -> Option<Shaped> {
        let (shaped, data_type) = (&self.shaped, self.seen_type(precision));
        let is_channels_last = matches!(self.form, Form::ChannelsLast | Form::PreciseChannelsLast);
        let (is_chosen, is_least) = (self.is_chosen(adaptation), adaptation == Adaptation::Least);
        let has_layout = match self.form {
            _ if is_chosen => shaped.is_compact(),
            _ if is_channels_last => shaped.is_channels_last(),
            Form::Strided if is_least => shaped.is_strided(),
            _ => shaped.is_row_major(),
        };
        // Packed weights change their type as they are laid out. For others our copy does it, since a reorder of
        // 16 bits runs reference code on a CPU that lacks their type.
        let converts = is_chosen && !self.is_output && self.form != Form::Chosen;
        let has_type = shaped.place.data_type == data_type || converts;
        let has_request = !shaped.place.accumulate || is_chosen || (is_least && takes_sum);
        let last = shaped.rank().saturating_sub(1);
        let dense =
            |dims: &[usize]| Shaped::new(Place::dense(Base::Zero, 0, data_type, dims), dims);
        (!(has_layout && has_type && has_request)).then(|| match is_channels_last {
            true => dense(&shaped.moved(1, last).dims).moved(last, 1),
            false => dense(&shaped.dims),
        })
    }

    pub(super) fn is_copied(&self, precision: Precision, takes_sum: bool) -> bool {
        self.staging(precision, Adaptation::Least, takes_sum).is_some()
    }
}

impl Job<'_> {
    /// The precisions to try, from the one that converts least to f32 throughout.
    pub(super) fn precisions(&self) -> Vec<Precision> {
        let inputs = self.tensors.iter().filter(|tensor| !tensor.is_output && tensor.sets_type());
        let shared = (inputs.clone().map(|tensor| tensor.shaped.data_type()))
            .reduce(|all, next| if all == next { all } else { DataType::F32 })
            .filter(|&shared| shared != DataType::F32);
        let has_narrow_weights = self.takes_narrow_weights
            && inputs.clone().any(|it| it.role == Role::Weights && it.shaped.is_16_bit());
        let mixed = has_narrow_weights.then_some(Precision::NarrowWeights);
        shared.map(Precision::Uniform).into_iter().chain(mixed).chain([Precision::WIDE]).collect()
    }
}

impl Whole<'_, '_> {
    pub(super) fn best_attempt(&mut self, job: &Job<'_>) -> Result<Attempt> {
        for precision in job.precisions() {
            for adaptation in [Adaptation::Least, Adaptation::Dense] {
                if let Some(tuned) =
                    self.attempt(job, precision, adaptation).ok().filter(Attempt::is_tuned)
                {
                    return Ok(tuned);
                }
            }
        }
        let least = self.attempt(job, Precision::WIDE, Adaptation::Least);
        least.or_else(|_| self.attempt(job, Precision::WIDE, Adaptation::Plain))
    }

    fn attempt(
        &mut self,
        job: &Job<'_>,
        precision: Precision,
        adaptation: Adaptation,
    ) -> Result<Attempt> {
        let (mut descs, mut routes, mut adds) = (Descs(Vec::new()), Vec::new(), false);
        for tensor in &job.tensors {
            let staging = tensor.staging(precision, adaptation, job.takes_sum);
            let plain = staging.as_ref().unwrap_or(&tensor.shaped);
            let laid_out = |tag| MemoryDesc::new(&plain.dims, tensor.seen_type(precision), tag);
            let desc = match tensor.form {
                _ if !tensor.is_chosen(adaptation) => plain.desc(),
                Form::Panels => {
                    laid_out(panel_tag(&plain.dims, tensor.seen_type(precision), precision)?)
                }
                _ => laid_out(FormatTag::ANY),
            };
            adds |= plain.place.accumulate && !tensor.is_chosen(adaptation);
            descs.0.push((tensor.role, desc?));
            routes.push(Route { staging, conversion: Conversion::None });
        }
        let operation =
            (job.describe)(&descs).leaving_padding().then(adds.then(|| PostOp::sum(1.0)));
        let threads = self.threads_for(job.work());
        let primitive = self.builder.draft.primitive(operation.clone(), threads)?;

        for (tensor, route) in job.tensors.iter().zip(&mut routes) {
            if tensor.is_chosen(adaptation) {
                let plain = route.staging.as_ref().unwrap_or(&tensor.shaped);
                let chosen = primitive.desc().desc(tensor.role).expect("it has that role");
                route.conversion = self.conversion(tensor, plain, chosen)?;
            }
        }
        Ok(Attempt { operation, primitive, threads, precision, routes })
    }

    /// What leads between `plain`, which is the tensor or its staging buffer, and the layout that oneDNN chose.
    fn conversion(
        &mut self,
        tensor: &JobTensor,
        plain: &Shaped,
        chosen: &MemoryDesc,
    ) -> Result<Conversion> {
        let desc = &plain.desc()?;
        if tensor.is_packed_as(plain, chosen) {
            return Ok(Conversion::Packed);
        }
        if desc == chosen && !plain.accumulates() {
            return Ok(Conversion::None);
        }
        let (from, to) = if tensor.is_output { (chosen, desc) } else { (desc, chosen) };
        let reorder = Operation::reorder(from, to).attributes(Attributes::inexact());
        let operation = reorder.then(plain.accumulates().then(|| PostOp::sum(1.0)));
        let threads = self.threads_for(plain.len());
        // The attempt must fail now if oneDNN lacks this reorder.
        self.builder.draft.primitive(operation.clone(), threads)?;
        Ok(Conversion::Reorder { operation, threads })
    }
}
