//! Scratch, copies and formulas: the steps around a layer's primitive. Each step sees all that earlier ones
//! wrote.

use std::iter::zip;

use super::shaped::Shaped;
use crate::kernel::elementwise::{Constructor, Parameters};
use crate::kernel::exact::Arguments;
use crate::plan::place::Place;
use crate::plan::rules::{ASKED_FOR_ONEDNN, NOTHING_IS_FASTER};
use crate::plan::tiled::{Builder, Nest};
use crate::primitive::Operation;
use crate::runtime::threads::{scaled_to_threads, threads_for};
use crate::tensor::advance;
use crate::{Backend, DataType, Error, Result};

/// An output, and the scratch that steps write in its place until it is copied out.
pub(super) struct WriteBack {
    pub(super) output: Shaped,
    pub(super) staging: Shaped,
}

pub(crate) struct Whole<'b, 'a> {
    pub(super) builder: &'b mut Builder<'a>,
    pub(super) max_threads: usize,
    /// The copies that the open scopes end with.
    pending: Vec<WriteBack>,
    peak_scratch: usize,
}

impl<'b, 'a> Whole<'b, 'a> {
    pub(crate) fn build(
        builder: &'b mut Builder<'a>,
        lower: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        builder.draft.report.reason = match builder.backend {
            Backend::OneDnn => ASKED_FOR_ONEDNN,
            _ => NOTHING_IS_FASTER,
        };
        let mut whole =
            Self { max_threads: builder.threads, builder, pending: Vec::new(), peak_scratch: 0 };
        whole.scoped(lower)?;
        whole.builder.draft.shared_size = whole.peak_scratch;
        Ok(())
    }

    /// Adds steps in a scope. At its end the staged outputs are written back, and later steps may use its
    /// scratch again.
    pub(crate) fn scoped<R>(&mut self, steps: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let (in_use, earlier) = (self.builder.draft.shared_size, self.pending.len());
        let result = steps(self)?;
        for WriteBack { output, staging } in self.pending.split_off(earlier).iter().rev() {
            self.copy(output, staging)?;
        }
        self.peak_scratch = self.peak_scratch.max(self.builder.draft.shared_size);
        self.builder.draft.shared_size = in_use;
        Ok(result)
    }

    /// Copies `staging` to the output when the current scope ends.
    pub(super) fn write_back_later(&mut self, output: &Shaped, staging: &Shaped) {
        self.pending.push(WriteBack { output: output.clone(), staging: staging.clone() });
    }

    pub(crate) fn backend(&self) -> Backend {
        self.builder.backend
    }

    /// The threads that some work deserves, given as a number of elements that could be copied in its time.
    pub(crate) fn threads_for(&self, elements: usize) -> usize {
        threads_for(elements, self.max_threads)
    }

    /// The elements that the caches of all threads hold, given those for a few threads. Work that is cut
    /// into parts of this size has enough in each part for every thread.
    pub(crate) fn cached(&self, elements: usize) -> usize {
        scaled_to_threads(elements, self.max_threads)
    }

    /// Reserves row-major f32 scratch.
    pub(crate) fn scratch(&mut self, dims: &[usize]) -> Result<Shaped> {
        self.typed_scratch(DataType::F32, dims)
    }

    /// Reserves dense f32 scratch whose axes lie in the order of those of `model`.
    pub(crate) fn scratch_like(&mut self, model: &Shaped, dims: &[usize]) -> Result<Shaped> {
        self.typed_scratch_like(model, DataType::F32, dims)
    }

    pub(crate) fn typed_scratch_like(
        &mut self,
        model: &Shaped,
        data_type: DataType,
        dims: &[usize],
    ) -> Result<Shaped> {
        let order = model.order();
        let ordered = Vec::from_iter(order.iter().map(|&axis| dims[axis]));
        let scratch = self.typed_scratch(data_type, &ordered)?;
        let mut inverse = Vec::from_iter(0..order.len());
        inverse.sort_by_key(|&position| order[position]);
        Ok(scratch.permuted(&inverse))
    }

    pub(crate) fn typed_scratch(&mut self, data_type: DataType, dims: &[usize]) -> Result<Shaped> {
        let len = dims.iter().try_fold(1, |len: usize, &dim| len.checked_mul(dim.max(1)));
        len.ok_or(Error::OutOfMemory { bytes: usize::MAX })?;
        Ok(Shaped::new(self.builder.shared(data_type, dims)?, dims))
    }

    /// Counts a staging buffer in the report, as a copy of the original.
    pub(crate) fn count_copy(&mut self, original: &Shaped, staging: &Shaped) {
        let size = staging.len().saturating_mul(staging.data_type().size());
        let keeps_format = original.permuted(&staging.order()).is_row_major();
        self.builder.draft.report.count_copy(size, !keeps_format);
    }

    /// Views an input under other dims, and copies it first if its layout has no such view.
    pub(crate) fn input(&mut self, input: &Shaped, dims: &[usize]) -> Result<Shaped> {
        if let Some(view) = input.reshaped(dims) {
            return Ok(view);
        }
        Ok(self.copied(input, input.data_type())?.reshaped(dims).expect("it is dense"))
    }

    /// Returns an input as row-major f32, and copies it if it is not that already.
    pub(crate) fn dense(&mut self, input: &Shaped) -> Result<Shaped> {
        if input.is_skipped || input.place.suits_onednn(&input.dims) {
            return Ok(input.clone());
        }
        self.copied(input, DataType::F32)
    }

    pub(super) fn copied(&mut self, input: &Shaped, data_type: DataType) -> Result<Shaped> {
        let staging = self.typed_scratch(data_type, &input.dims)?;
        self.count_copy(input, &staging);
        self.copy(&staging, input).map(|()| staging)
    }

    /// Views an output under other dims. If its layout has no such view, it is staged until the scope ends.
    pub(crate) fn output(&mut self, output: &Shaped, dims: &[usize]) -> Result<Shaped> {
        if let Some(view) = output.reshaped(dims) {
            return Ok(view);
        }
        let staging = self.typed_scratch(output.wide_type(), &output.dims)?;
        self.count_copy(output, &staging);
        self.write_back_later(output, &staging);
        Ok(staging.reshaped(dims).expect("it is dense"))
    }

    /// Returns an f32 tensor that several steps can add to, and whose sum is in the output once the scope ends.
    pub(crate) fn total(&mut self, output: &Shaped) -> Result<Shaped> {
        let mut total = output.clone();
        if output.is_16_bit() {
            total = self.scratch_like(output, &output.dims)?;
            self.count_copy(output, &total);
            self.write_back_later(output, &total);
        }
        if !total.accumulates() {
            self.fill(&total, 0.0)?;
        }
        Ok(total.accumulating(true))
    }

    /// Copies a tensor, or adds it if `to` accumulates. Each dim of `from` is that of `to`, or 1.
    pub(crate) fn copy(&mut self, to: &Shaped, from: &Shaped) -> Result<()> {
        let types = [to, from].map(|shaped| shaped.place.data_type);
        if to.is_wanted() && types.contains(&DataType::Bf16) && types.contains(&DataType::F16) {
            // oneDNN has no reorder between bf16 and f16.
            return self.scoped(|whole| {
                let wide = whole.scratch(&from.dims)?;
                whole.copy(&wide, from)?;
                whole.copy(to, &wide)
            });
        }
        self.phase(to, &[from], Builder::copy)
    }

    /// Adds to a view that overlaps itself. Its elements are distinct for each position along `axes`, so those
    /// positions take turns.
    pub(crate) fn add_in_turns(
        &mut self,
        to: &Shaped,
        from: &Shaped,
        axes: &[usize],
    ) -> Result<()> {
        /// Each turn that threads share is a phase of the plan, so more turns than this become one loop on one
        /// thread.
        const MAX_SHARED_TURNS: usize = 64;
        let (to, counts) =
            (&to.accumulating(true), Vec::from_iter(axes.iter().map(|&axis| to.dims[axis])));
        if counts.iter().product::<usize>() > MAX_SHARED_TURNS {
            let others =
                Vec::from_iter((0..to.rank()).filter(|axis| !axes.contains(axis)).map(Some));
            let nest = Nest::new(&to.dims, [to.place.clone(), from.place.clone()]).keep(&others);
            self.builder.threads = 1;
            return self.builder.alone(nest, 1, |stage, nest| stage.copy(nest));
        }
        let mut at = vec![0; axes.len()];
        loop {
            let one = |all: &Shaped| {
                zip(axes, &at).fold(all.clone(), |part, (&axis, &at)| part.narrow(axis, at, 1))
            };
            self.copy(&one(to), &one(from))?;
            if !advance(&mut at, &counts) {
                return Ok(());
            }
        }
    }

    /// Evaluates an f64 formula of up to three inputs, which broadcast.
    pub(crate) fn formula(
        &mut self,
        to: &Shaped,
        inputs: &[&Shaped],
        formula: impl Fn(Arguments) -> f64 + Copy + Send + Sync + 'static,
    ) -> Result<()> {
        self.phase(to, inputs, |builder, nest| builder.formula(nest, formula))
    }

    /// Runs an element-wise vector kernel.
    pub(crate) fn map(
        &mut self,
        to: &Shaped,
        from: &Shaped,
        kernel: Constructor,
        parameters: Parameters,
    ) -> Result<()> {
        self.phase(to, &[from], |builder, mut nest| {
            // Streaming would spare nothing in place, where each line has just been read.
            nest.places[0].streams &= to.place.base != from.place.base;
            builder.map(nest.boxes(), kernel, parameters)
        })
    }

    pub(crate) fn fill(&mut self, to: &Shaped, value: f64) -> Result<()> {
        match value {
            0.0 => self.copy(to, &Shaped::zeros(&to.dims)),
            _ => self.formula(to, &[], move |_| value),
        }
    }

    /// Reserves channels-last scratch for images of dims `[N, C, …]` with margins. Returns all of it, and the
    /// part within the margins.
    pub(crate) fn with_margins(
        &mut self,
        dims: &[usize],
        margins: &[[usize; 2]],
    ) -> Result<[Shaped; 2]> {
        let spatial = zip(&dims[2..], margins).map(|(dim, [before, after])| before + dim + after);
        let padded =
            self.scratch(&Vec::from_iter([dims[0]].into_iter().chain(spatial).chain([dims[1]])))?;
        let padded = padded.moved(dims.len() - 1, 1);
        let within = zip(2.., margins).fold(padded.clone(), |part, (axis, &[before, _])| {
            part.narrow(axis, before, dims[axis])
        });
        Ok([padded, within])
    }

    /// A channels-last copy of some images, with `value` in the margins.
    pub(crate) fn padded(
        &mut self,
        images: &Shaped,
        margins: &[[usize; 2]],
        value: f64,
    ) -> Result<Shaped> {
        let [padded, within] = self.with_margins(&images.dims, margins)?;
        self.count_copy(images, &padded);
        if padded.dims != within.dims {
            self.fill(&padded, value)?;
        }
        self.copy(&within, images)?;
        Ok(padded)
    }

    fn phase(
        &mut self,
        to: &Shaped,
        inputs: &[&Shaped],
        steps: impl FnOnce(&mut Builder<'a>, Nest) -> Result<()>,
    ) -> Result<()> {
        if to.is_wanted() {
            let inputs = inputs.iter().map(|input| input.broadcast(&to.dims).place);
            let places = Vec::from_iter([to.place.clone()].into_iter().chain(inputs));
            self.builder.threads = self.threads_for(to.len());
            steps(self.builder, Nest::new(&to.dims, places))?;
            self.builder.barrier();
        }
        Ok(())
    }

    /// Adds a phase that runs a primitive. The places are in the order of its arguments.
    pub(super) fn primitive(
        &mut self,
        operation: &Operation,
        threads: usize,
        places: Vec<Place>,
    ) -> Result<()> {
        let nest = Nest::new(&[], places);
        self.builder.alone(nest, threads, |stage, nest| stage.primitive(&nest, operation.clone()))
    }
}
