//! Adds the steps of a job, in chunks where it is too large for oneDNN, for its sums or for the cache.

use std::iter::zip;

use super::attempt::{Attempt, Precision};
use super::job::{Job, JobTensor};
use super::route::Route;
use super::shaped::Shaped;
use super::steps::Whole;
use crate::plan::place::Place;
use crate::primitive::{INT_LIMIT, MAX_SUMMED_TERMS, MemoryDesc, Role};
use crate::{Error, Result};

/// Chunks are limited because each has phases of its own in the program.
const MAX_CHUNKS: usize = 4096;

/// On a few threads a chunk copies about this many elements, which stay in the cache and fit the scratch that is kept.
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
    /// The positions in each of the job's chunks, which are about equal.
    fn chunk_len(&self, precision: Precision, cached: usize) -> Result<usize> {
        let longest = self.longest_valid_chunk().min(self.longest_cached_chunk(precision, cached));
        let chunks = self.positions().div_ceil(longest.max(1));
        check_chunks(chunks, "a layer", "take its batch in parts")?;
        Ok(self.positions().div_ceil(chunks))
    }

    /// The most positions for which oneDNN's offsets do not overflow, and its sums do not drift.
    fn longest_valid_chunk(&self) -> usize {
        let positions = self.positions();
        let for_sums = MAX_SUMMED_TERMS.checked_div(self.terms).unwrap_or(positions);
        // Half of the limit is left for oneDNN's padding, and for a window's.
        let for_offsets = |tensor: &JobTensor| INT_LIMIT / 2 / (tensor.shaped.len() / positions);
        self.tensors
            .iter()
            .filter(|it| it.cut.is_some())
            .map(for_offsets)
            .fold(for_sums, usize::min)
    }

    /// The most positions whose copies stay in a cache of that many elements.
    fn longest_cached_chunk(&self, precision: Precision, cached: usize) -> usize {
        let (positions, mut copied_per_position, mut shared) = (self.positions(), 0_usize, 0_usize);
        for tensor in &self.tensors {
            if tensor.cut.is_none() {
                shared = shared.saturating_add(tensor.shaped.len());
            } else if tensor.is_copied(precision, self.takes_sum) {
                copied_per_position =
                    copied_per_position.saturating_add(tensor.shaped.len() / positions);
            }
        }
        // Every chunk goes through the tensors that have no cut, so its own work must outweigh those.
        let fitting = cached.max(shared).checked_div(copied_per_position);
        fitting.unwrap_or(positions).max(positions / MAX_CHUNKS_FOR_THE_CACHE)
    }

    /// The outputs that every chunk adds to.
    fn summed_outputs(&mut self) -> impl Iterator<Item = &mut Shaped> {
        let summed = self.tensors.iter_mut().filter(|it| it.is_output && it.cut.is_none());
        summed.map(|tensor| &mut tensor.shaped)
    }
}

/// An input that every chunk reads, such as the weights. It is prepared once for each layout.
struct SharedInput {
    role: Role,
    desc: MemoryDesc,
    place: Place,
}

impl Whole<'_, '_> {
    /// The length of the job's chunks. They are shorter if oneDNN lacks code for the preferred type,
    /// since more is then copied.
    fn chunk_len(&mut self, job: &Job<'_>) -> Result<usize> {
        let cached = self.cached(COPIED_PER_CHUNK);
        let preferred = job.chunk_len(job.precisions()[0], cached)?;
        if preferred == job.chunk_len(Precision::WIDE, cached)? {
            return Ok(preferred);
        }
        job.chunk_len(self.best_attempt(&job.chunk(0, preferred))?.precision, cached)
    }

    /// Whether oneDNN has more than reference code for the job. `None` if it has not even that.
    pub(crate) fn is_tuned(&mut self, job: &Job<'_>) -> Option<bool> {
        self.first_attempt(job).map(|attempt| attempt.is_tuned())
    }

    /// The attempt that would run the job's first chunk.
    pub(super) fn first_attempt(&mut self, job: &Job<'_>) -> Option<Attempt> {
        self.chunk_len(job).and_then(|len| self.best_attempt(&job.chunk(0, len))).ok()
    }

    /// Adds all the steps of a job, none of whose tensors may be empty.
    pub(crate) fn run(&mut self, mut job: Job<'_>) -> Result<()> {
        let (positions, len) = (job.positions(), self.chunk_len(&job)?);
        let is_chunked = len < positions;
        self.scoped(|whole| {
            if is_chunked {
                // The chunks add up in f32 scratch, so that each output is rounded only once.
                for output in job.summed_outputs().filter(|output| !output.is_skipped) {
                    let total = whole.scratch(&output.dims)?;
                    whole.write_back_later(output, &total);
                    *output = total;
                }
            }
            let mut shared = Vec::new();
            for start in (0..positions).step_by(len) {
                let mut chunk = job.chunk(start, len.min(positions - start));
                if is_chunked {
                    chunk.summed_outputs().for_each(|total| total.place.accumulate = start > 0);
                }
                whole.run_chunk(&chunk, &mut shared)?;
            }
            Ok(())
        })
    }

    fn run_chunk(&mut self, chunk: &Job<'_>, shared: &mut Vec<SharedInput>) -> Result<()> {
        let attempt = self.best_attempt(chunk)?;
        if !attempt.is_tuned() {
            self.builder.draft.report.reason = "oneDNN has only reference code for it on this CPU";
        }
        let Attempt { operation, primitive, threads, routes, .. } = &attempt;
        // The primitive's descriptors count, and not the job's, because a workspace's is oneDNN's own.
        let desc_of = |role| primitive.desc().desc(role).expect("it has that role");
        let (shared_inputs, others): (Vec<_>, Vec<_>) = zip(&chunk.tensors, routes)
            .partition(|(tensor, _)| !tensor.is_output && tensor.cut.is_none());

        // The shared inputs are prepared outside the chunk's scope, since their scratch must outlive it.
        let mut arguments = Vec::new();
        for (tensor, route) in shared_inputs {
            let place = self.prepare_once(shared, tensor, route, desc_of(tensor.role))?;
            arguments.push((tensor.role, place));
        }
        self.scoped(|whole| {
            let mut outputs = Vec::new();
            for (&JobTensor { role, ref shaped, is_output, .. }, route) in others {
                if is_output {
                    let output = whole.prepare_output(shaped, route, desc_of(role))?;
                    arguments.push((role, output.argument.clone()));
                    outputs.push(output);
                } else {
                    arguments.push((role, whole.prepare_input(shaped, route, desc_of(role))?));
                }
            }
            let place_of = |role| {
                let argument = arguments.iter().find(|(other, _)| *other == role);
                argument.expect("the job has that role").1.clone()
            };
            whole.primitive(operation, *threads, primitive.roles().map(place_of).collect())?;
            outputs.into_iter().try_for_each(|output| whole.finish_output(output))
        })
    }

    /// Prepares an input, unless an earlier chunk has left it in the same layout.
    fn prepare_once(
        &mut self,
        shared: &mut Vec<SharedInput>,
        tensor: &JobTensor,
        route: &Route,
        desc: &MemoryDesc,
    ) -> Result<Place> {
        if let Some(known) = shared.iter().find(|it| it.role == tensor.role && it.desc == *desc) {
            return Ok(known.place.clone());
        }
        let place = self.prepare_input(&tensor.shaped, route, desc)?;
        shared.push(SharedInput { role: tensor.role, desc: desc.clone(), place: place.clone() });
        Ok(place)
    }
}
