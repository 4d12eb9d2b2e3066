//! Finds the way to give a job's tensors to oneDNN that has tuned code, and copies least.

use super::job::{Descs, Form, Job, JobTensor};
use super::shaped::Shaped;
use super::steps::Whole;
use crate::plan::place::{Base, Place};
use crate::primitive::{Attributes, FormatTag, MemoryDesc, Operation, PostOp, Primitive};
use crate::{DataType, Result};

/// From the cheapest to the one that oneDNN always takes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Adaptation {
    /// Strides stay, and an output that accumulates does so in the primitive.
    Least,
    Dense,
    /// oneDNN chooses no layout.
    Plain,
}

/// A primitive for a job, and the way to it for each of the job's tensors.
pub(super) struct Attempt {
    pub(super) operation: Operation,
    pub(super) primitive: Primitive,
    pub(super) threads: usize,
    pub(super) work_type: DataType,
    pub(super) routes: Vec<Route>,
}

pub(super) struct Route {
    /// The dense tensor to copy through, not yet placed. `None` if the tensor will do as it is.
    pub(super) stand_in: Option<Shaped>,
    /// Between that and the layout that oneDNN chose, with its threads.
    pub(super) reorder: Option<(Operation, usize)>,
}

impl Attempt {
    pub(super) fn is_tuned(&self) -> bool {
        !self.primitive.desc().implementation().starts_with("ref")
    }
}

impl JobTensor {
    fn is_chosen(&self, adaptation: Adaptation) -> bool {
        matches!(self.form, Form::Chosen | Form::Packed) && adaptation < Adaptation::Plain
    }

    fn sets_type(&self) -> bool {
        !matches!(self.form, Form::Precise | Form::PreciseChannelsLast)
            && self.shaped.place.data_type.is_float()
    }

    /// The type in which the primitive sees it. A result must not be rounded before it is added.
    fn seen_type(&self, work_type: DataType) -> DataType {
        let Place { data_type, accumulate, .. } = self.shaped.place;
        match self.sets_type() && (!self.is_output || (data_type == work_type && !accumulate)) {
            _ if !data_type.is_float() => data_type,
            true => work_type,
            false => DataType::F32,
        }
    }

    fn stand_in(
        &self,
        work_type: DataType,
        adaptation: Adaptation,
        takes_sum: bool,
    ) -> Option<Shaped> {
        let (shaped, data_type) = (&self.shaped, self.seen_type(work_type));
        let is_channels_last = matches!(self.form, Form::ChannelsLast | Form::PreciseChannelsLast);
        let (is_chosen, is_least) = (self.is_chosen(adaptation), adaptation == Adaptation::Least);
        let has_layout = match self.form {
            _ if is_chosen => shaped.is_compact(),
            _ if is_channels_last => shaped.is_channels_last(),
            Form::Strided if is_least => shaped.is_strided(),
            _ => shaped.is_row_major(),
        };
        // A reorder converts what it reads.
        let has_type = shaped.place.data_type == data_type || (is_chosen && !self.is_output);
        let has_request = !shaped.place.accumulate || is_chosen || (is_least && takes_sum);
        let last = shaped.rank().saturating_sub(1);
        let dense =
            |dims: &[usize]| Shaped::new(Place::dense(Base::Zero, 0, data_type, dims), dims);
        (!(has_layout && has_type && has_request)).then(|| match is_channels_last {
            true => dense(&shaped.moved(1, last).dims).moved(last, 1),
            false => dense(&shaped.dims),
        })
    }

    pub(super) fn is_copied(&self, work_type: DataType, takes_sum: bool) -> bool {
        self.stand_in(work_type, Adaptation::Least, takes_sum).is_some()
    }
}

impl Job<'_> {
    /// That of the inputs if they share one, or else f32.
    pub(super) fn preferred_type(&self) -> DataType {
        let inputs = self.tensors.iter().filter(|tensor| !tensor.is_output && tensor.sets_type());
        let types = inputs.map(|tensor| tensor.shaped.data_type());
        types
            .reduce(|all, next| if all == next { all } else { DataType::F32 })
            .unwrap_or(DataType::F32)
    }
}

impl Whole<'_, '_> {
    /// Tries the preferred type, and then f32.
    pub(super) fn best_attempt(&mut self, job: &Job<'_>) -> Result<Attempt> {
        let narrow = Some(job.preferred_type()).filter(|&preferred| preferred != DataType::F32);
        for work_type in narrow.into_iter().chain([DataType::F32]) {
            for adaptation in [Adaptation::Least, Adaptation::Dense] {
                if let Some(tuned) =
                    self.attempt(job, work_type, adaptation).ok().filter(Attempt::is_tuned)
                {
                    return Ok(tuned);
                }
            }
        }
        let least = self.attempt(job, DataType::F32, Adaptation::Least);
        least.or_else(|_| self.attempt(job, DataType::F32, Adaptation::Plain))
    }

    fn attempt(
        &mut self,
        job: &Job<'_>,
        work_type: DataType,
        adaptation: Adaptation,
    ) -> Result<Attempt> {
        let (mut descs, mut routes, mut adds) = (Descs(Vec::new()), Vec::new(), false);
        for tensor in &job.tensors {
            let stand_in = tensor.stand_in(work_type, adaptation, job.takes_sum);
            let near = stand_in.as_ref().unwrap_or(&tensor.shaped);
            let desc = match tensor.is_chosen(adaptation) {
                true => MemoryDesc::new(&near.dims, tensor.seen_type(work_type), FormatTag::ANY),
                false => near.desc(),
            };
            adds |= near.place.accumulate && !tensor.is_chosen(adaptation);
            descs.0.push((tensor.role, desc?));
            routes.push(Route { stand_in, reorder: None });
        }
        let operation =
            (job.describe)(&descs).leaving_padding().then(adds.then(|| PostOp::sum(1.0)));
        let threads = self.threads_for(job.work());
        let primitive = self.builder.draft.primitive(operation.clone(), threads)?;

        for (tensor, route) in
            job.tensors.iter().zip(&mut routes).filter(|(tensor, _)| tensor.is_chosen(adaptation))
        {
            let near = route.stand_in.as_ref().unwrap_or(&tensor.shaped);
            let (plain, chosen) =
                (near.desc()?, primitive.desc().desc(tensor.role).expect("it has that role"));
            if plain != *chosen || near.place.accumulate {
                let [from, to] = if tensor.is_output { [chosen, &plain] } else { [&plain, chosen] };
                let reorder = Operation::reorder(from, to).attributes(Attributes::inexact());
                let (reorder, threads) = (
                    reorder.then(near.place.accumulate.then(|| PostOp::sum(1.0))),
                    self.threads_for(near.len()),
                );
                self.builder.draft.primitive(reorder.clone(), threads)?;
                route.reorder = Some((reorder, threads));
            }
        }
        Ok(Attempt { operation, primitive, threads, work_type, routes })
    }
}
