//! Adds the steps of a job, in chunks where it is too large for oneDNN, for its sums or for the cache.

use std::iter::zip;

use super::attempt::{Attempt, Precision, Route};
use super::job::{Job, JobTensor};
use super::shaped::Shaped;
use super::steps::Whole;
use crate::plan::place::Place;
use crate::primitive::{INT_LIMIT, MAX_SUMMED_TERMS, MemoryDesc, Role};
use crate::{DataType, Error, Result};

/// Each has phases of its own in the program.
pub(crate) const MAX_CHUNKS: usize = 4096;

/// The elements that a chunk copies through scratch. So many stay in the cache, and in the scratch
/// that a thread keeps.
const COPIED_PER_CHUNK: usize = 1 << 20;
const MAX_CHUNKS_FOR_THE_CACHE: usize = 256;

pub(crate) fn check_chunks(chunks: usize, layer: &str, instead: &'static str) -> Result<()> {
    if chunks > MAX_CHUNKS {
        let what = format_args!("{layer} that takes over {MAX_CHUNKS} primitives");
        return Err(Error::unsupported(what, instead));
    }
    Ok(())
}

impl Job<'_> {
    fn chunk_len(&self, precision: Precision) -> Result<usize> {
        let positions = self.positions();
        let (mut allowed, mut copied, mut shared) =
            (MAX_SUMMED_TERMS.checked_div(self.terms).unwrap_or(positions), 0, 0);
        for tensor in &self.tensors {
            let len = tensor.shaped.len();
            if tensor.cut.is_none() {
                shared = len.saturating_add(shared);
                continue;
            }
            // With room for oneDNN's padding, and a window's.
            allowed = allowed.min(INT_LIMIT / 2 / (len / positions));
            copied = (usize::from(tensor.is_copied(precision, self.takes_sum)) * len / positions)
                .saturating_add(copied);
        }
        // Each chunk goes through all that has no cut, so it must outweigh that.
        let cached = COPIED_PER_CHUNK.max(shared).checked_div(copied).unwrap_or(positions);
        let chunks = positions
            .div_ceil(allowed.min(cached.max(positions / MAX_CHUNKS_FOR_THE_CACHE)).max(1));
        check_chunks(chunks, "a layer", "take its batch in parts")?;
        Ok(positions.div_ceil(chunks))
    }
}

/// The inputs that all chunks read, as they have been made ready.
type Prepared = Vec<(Role, MemoryDesc, Place)>;

impl Whole<'_, '_> {
    /// The length of the job's chunks. More is copied if oneDNN lacks code for the preferred type.
    fn chunk_len(&mut self, job: &Job<'_>) -> Result<usize> {
        let [narrow, wide] = [job.precisions()[0], Precision::WIDE].map(|it| job.chunk_len(it));
        let narrow = narrow?;
        match narrow == wide? {
            true => Ok(narrow),
            false => job.chunk_len(self.best_attempt(&job.chunk(0, narrow))?.precision),
        }
    }

    /// Whether oneDNN has more than reference code for the job. `None` if it has not even that.
    pub(crate) fn is_tuned(&mut self, job: &Job<'_>) -> Option<bool> {
        self.first_attempt(job).map(|attempt| attempt.is_tuned())
    }

    pub(super) fn first_attempt(&mut self, job: &Job<'_>) -> Option<Attempt> {
        self.chunk_len(job).and_then(|len| self.best_attempt(&job.chunk(0, len))).ok()
    }

    /// No tensor of the job is empty.
    pub(crate) fn run(&mut self, mut job: Job<'_>) -> Result<()> {
        let (positions, len) = (job.positions(), self.chunk_len(&job)?);
        self.scoped(|whole| {
            let is_total =
                |tensor: &JobTensor| tensor.is_output && tensor.cut.is_none() && len < positions;
            let mut totals = Vec::new();
            for tensor in job
                .tensors
                .iter_mut()
                .filter(|tensor| is_total(tensor) && !tensor.shaped.is_skipped)
            {
                let total = whole.scratch(&tensor.shaped.dims)?;
                totals.push([std::mem::replace(&mut tensor.shaped, total.clone()), total]);
            }
            let mut prepared = Prepared::new();
            for start in (0..positions).step_by(len) {
                let mut chunk = job.chunk(start, len.min(positions - start));
                for tensor in chunk.tensors.iter_mut().filter(|tensor| is_total(tensor)) {
                    tensor.shaped = tensor.shaped.accumulating(start > 0);
                }
                whole.run_chunk(&chunk, &mut prepared)?;
            }
            totals.iter().try_for_each(|[output, total]| whole.copy(output, total))
        })
    }

    fn run_chunk(&mut self, job: &Job<'_>, prepared: &mut Prepared) -> Result<()> {
        let attempt = self.best_attempt(job)?;
        if !attempt.is_tuned() {
            self.builder.draft.report.reason = "oneDNN has only reference code for it on this CPU";
        }
        let Attempt { operation, primitive, threads, routes, .. } = attempt;
        // A workspace's descriptor is oneDNN's, with the layout that the job gives it.
        let desc_of =
            |tensor: &JobTensor| primitive.desc().desc(tensor.role).expect("it has that role");
        let mut places = Vec::new();
        for (tensor, route) in zip(&job.tensors, &routes)
            .filter(|(tensor, _)| !tensor.is_output && tensor.cut.is_none())
        {
            let is_same = |(role, desc, _): &(Role, MemoryDesc, Place)| {
                (*role, desc) == (tensor.role, desc_of(tensor))
            };
            if !prepared.iter().any(is_same) {
                prepared.push((
                    tensor.role,
                    desc_of(tensor).clone(),
                    self.bring_in(tensor, route, desc_of(tensor))?,
                ));
            }
            places.extend(
                prepared
                    .iter()
                    .find(|known| is_same(known))
                    .map(|(role, _, place)| (*role, place.clone())),
            );
        }
        self.scoped(|whole| {
            let mut results = Vec::new();
            for (tensor, route) in zip(&job.tensors, &routes) {
                if tensor.is_output {
                    let near = whole.near(tensor, route)?;
                    let far = whole.far(&near, route, desc_of(tensor))?;
                    places.push((tensor.role, far.clone()));
                    results.push((tensor, route, near, far));
                } else if tensor.cut.is_some() {
                    places.push((tensor.role, whole.bring_in(tensor, route, desc_of(tensor))?));
                }
            }
            let place_of = |role| {
                places.iter().find(|(other, _)| *other == role).expect("the job has it").1.clone()
            };
            whole.primitive(&operation, threads, primitive.roles().map(place_of).collect())?;
            for (tensor, route, near, far) in results {
                if let Some((reorder, threads)) = &route.reorder {
                    whole.primitive(reorder, *threads, vec![far, near.place.clone()])?;
                }
                if route.stand_in.is_some() {
                    whole.copy(&tensor.shaped, &near)?;
                }
            }
            Ok(())
        })
    }

    /// The tensor, or the scratch that stands in for it.
    fn near(&mut self, tensor: &JobTensor, route: &Route) -> Result<Shaped> {
        let Some(unplaced) = &route.stand_in else { return Ok(tensor.shaped.clone()) };
        let memory = self.typed_scratch(unplaced.place.data_type, &[unplaced.len()])?.place;
        let stand_in = Shaped::new(
            Place { strides: unplaced.place.strides.clone(), ..memory },
            &unplaced.dims,
        );
        if !tensor.shaped.is_skipped {
            self.count_copy(&tensor.shaped, &stand_in);
        }
        Ok(stand_in)
    }

    /// What the primitive sees: the same, or scratch in the layout that oneDNN chose.
    fn far(&mut self, near: &Shaped, route: &Route, desc: &MemoryDesc) -> Result<Place> {
        if route.reorder.is_none() {
            return Ok(near.place.clone());
        }
        self.builder.draft.report.count_reorder(desc.size());
        Ok(self.typed_scratch(DataType::U8, &[desc.size()])?.place)
    }

    fn bring_in(&mut self, tensor: &JobTensor, route: &Route, desc: &MemoryDesc) -> Result<Place> {
        let near = self.near(tensor, route)?;
        if route.stand_in.is_some() {
            self.copy(&near, &tensor.shaped)?;
        }
        if route.is_packed {
            return self.packed(&near, desc);
        }
        let Some((reorder, threads)) = &route.reorder else { return Ok(near.place) };
        let far = self.far(&near, route, desc)?;
        self.primitive(reorder, *threads, vec![near.place, far.clone()])?;
        Ok(far)
    }
}
