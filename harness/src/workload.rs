//! The tensors of a case, filled with random data.

use std::iter;

use anyhow::{Result, ensure};
use fastrand::Rng;
use onednn::{Format, Layout, TensorMut, TensorRef};
use onednn_catalog::name::W;
use onednn_catalog::{Array, Arrays, Contents, Name, Operand, Problem, Source};
use serde::Serialize;

use crate::case::Case;
use crate::choices::{Pass, Request, Weights};
use crate::memory::{ALIGNMENT, SharedMemory, Slot};
use crate::{machine, values};

const SEED: u64 = 1;

/// The tensors and their copies in f64 take less than this for each element.
const FOOTPRINT_PER_ELEMENT: usize = 64;

/// The copies of cold weights take so many times the largest cache, and at least so many bytes.
const COLD_CACHES: usize = 4;
const MIN_COLD_SIZE: usize = 256 << 20;

/// Inputs and outputs lie in `memory` in that order, and do not overlap.
pub struct Workload {
    pub case: Case,
    pub problem: Problem,
    pub memory: SharedMemory,
    /// The tensors that the operator holds come last.
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    /// The bytes that a call must read and write.
    pub traffic: usize,
    /// Where the yardstick copies to: onto the outputs, as far as its source leaves them free.
    pub copy_target: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("checking it may take {} GB, which is more memory than there is", footprint / 1_000_000_000)]
pub struct TooLarge {
    footprint: usize,
}

/// A copy within the shared memory, in bytes.
#[derive(Clone, Copy, Serialize)]
pub struct Refill {
    pub from: usize,
    pub to: usize,
    pub size: usize,
}

pub struct Views<'a> {
    pub inputs: onednn_catalog::Views<'a>,
    pub outputs: Vec<TensorMut<'a>>,
}

impl Workload {
    pub fn new(case: &Case) -> Result<Self> {
        let (problem, pass) = (case.problem(), case.timed_pass());
        let (mut end, memory_size) = (0, machine::memory_size());
        let expect_room = |elements: usize| -> Result<()> {
            let footprint = elements.saturating_mul(FOOTPRINT_PER_ELEMENT * case.callers.get());
            ensure!(footprint <= memory_size, TooLarge { footprint });
            Ok(())
        };
        let mut place = |&Operand { name, ref dims, contents, .. }: &Operand| -> Result<Slot> {
            let (data_type, format) = (case.type_of(name, contents), case.format_of(name, dims));
            let layout = format.layout(dims)?;
            // Attention's mask and bias may be so far larger than its shape that their offsets overflow.
            expect_room(layout.span())?;
            let size = layout.span() * data_type.size();
            let offset = case.buffers.place(end, size, data_type);
            end = offset + size;
            Ok(Slot {
                name,
                offset,
                layout,
                data_type,
                format,
                steps: case.steps_of(name, contents),
            })
        };
        let inputs: Vec<_> = problem.inputs(pass).iter().map(&mut place).collect::<Result<_>>()?;
        // The gradient of a parameter that the operator lacks is skipped.
        let mut wanted = problem.outputs(pass);
        wanted.retain(|output| output.source != Source::Absent);
        let outputs: Vec<_> = wanted.iter().map(place).collect::<Result<_>>()?;

        let span = |slots: &[Slot]| slots.iter().map(|slot| slot.layout.span()).sum::<usize>();
        // Outside the layers, a gradient's second input and a mask cost little beside the copies in f64.
        let counts_all =
            (case.pass == Pass::Forward && case.scores().is_none()) || case.op.row().is_layer;
        let data = if counts_all { &inputs[..] } else { &inputs[..1] };
        expect_room(span(data).max(span(&outputs)))?;

        let written: usize = outputs.iter().map(Slot::size).sum();
        let read: usize = match (problem.inputs(pass)[0].contents, case.pass) {
            // A lookup reads its indices, and of the table only the rows that it writes.
            (Contents::Positions { .. }, Pass::Forward) => inputs[0].size() + written,
            // Each weight of 4 bits has a byte of its own here, until it is packed.
            _ if case.weights == Weights::Int4 => {
                inputs.iter().map(Slot::size).sum::<usize>() - inputs[1].size() / 2
            }
            _ => inputs.iter().map(Slot::size).sum(),
        };
        let read_back = if case.request == Request::Accumulate { written } else { 0 };
        let traffic = read + read_back + written;
        let copy_target = outputs[0].offset.max(traffic / 2).next_multiple_of(ALIGNMENT);
        let memory = SharedMemory::zeroed(end.max(copy_target + traffic / 2))?;

        let mut workload =
            Self { case: case.clone(), problem, memory, inputs, outputs, traffic, copy_target };
        workload.fill();
        Ok(workload)
    }

    fn fill(&mut self) {
        let (operands, mut rng) =
            (self.problem.inputs(self.case.timed_pass()), Rng::with_seed(SEED));
        let (values, mut saved) = (self.case.values, Vec::new());
        for (slot, operand) in iter::zip(&self.inputs, operands) {
            if operand.source == Source::Saved {
                saved.push(slot);
                continue;
            }
            let draw = || values::draw(operand.contents, values, slot.data_type, &mut rng);
            slot.write(&mut self.memory.bytes, iter::repeat_with(draw));
        }
        if saved.is_empty() {
            return;
        }
        // Not every number is a y or a statistic that the operator can give, so a forward pass finds them.
        let mut forward = Arrays::new();
        for Operand { name, dims, contents, .. } in self.problem.inputs(self.problem.saving_pass())
        {
            let data_type = self.case.type_of(name, contents);
            let array = match self.input(name) {
                Some(slot) => self.array(slot),
                None => {
                    Array::from_fn(&dims, |_| values::draw(contents, values, data_type, &mut rng))
                }
            };
            forward.insert(name, array);
        }
        for slot in saved {
            let result = self.problem.reference(slot.name, &forward);
            slot.write(&mut self.memory.bytes, result.iter());
        }
    }

    pub fn input(&self, name: Name) -> Option<&Slot> {
        self.inputs.iter().find(|slot| slot.name == name)
    }

    /// So many copies of the weights evict each other from every cache.
    pub fn cold_copies(&self) -> usize {
        let size = (COLD_CACHES * machine::largest_cache_size()).max(MIN_COLD_SIZE);
        let in_a_byte = if self.case.weights == Weights::Int4 { 2 } else { 1 };
        self.input(W).map_or(0, |weights| (size * in_a_byte).div_ceil(weights.size()))
    }

    /// The input whose values a call in place finds in the first output.
    pub fn replaced_input(&self) -> Option<usize> {
        self.problem.op.replaced(self.case.timed_pass())
    }

    /// The inputs of a library that works in place by being given one tensor twice.
    pub fn aliased_inputs(&self) -> Vec<Slot> {
        let mut inputs = self.inputs.clone();
        if let Some(index) = self.replaced_input() {
            inputs[index].offset = self.outputs[0].offset;
        }
        inputs
    }

    /// The copy that readies the first output for a call in place.
    pub fn refill(&self) -> Option<Refill> {
        let source = &self.inputs[self.replaced_input()?];
        Some(Refill { from: source.offset, to: self.outputs[0].offset, size: source.size() })
    }

    pub fn values(&self, slot: &Slot) -> impl Iterator<Item = f64> {
        slot.read(&self.memory.bytes)
    }

    pub fn array(&self, slot: &Slot) -> Array {
        Array { dims: slot.layout.dims().to_vec(), values: self.values(slot).collect() }
    }

    pub fn views(&mut self) -> Result<Views<'_>> {
        self.views_within(|slot| Ok(slot.layout))
    }

    /// Plain tensors at the start of the slots, whose last dim is at most `length`.
    pub fn shortened_views(&mut self, length: usize) -> Result<Views<'_>> {
        self.views_within(|slot| {
            let mut dims = slot.layout.dims().to_vec();
            dims.last_mut().into_iter().for_each(|last| *last = length.min(*last));
            Layout::new(&dims, Format::Plain)
        })
    }

    /// No `layout` may reach past its slot's own.
    fn views_within(
        &mut self,
        layout: impl Fn(&Slot) -> onednn::Result<Layout>,
    ) -> Result<Views<'_>> {
        let base = self.memory.bytes.as_mut_ptr();
        // SAFETY: `new` placed the slots inside the mapping and apart, `fill` wrote only 0 and 1 to a
        // mask of bools, and the views borrow `self` exclusively.
        let shared = |slot: &Slot| unsafe {
            TensorRef::from_raw_parts(base.add(slot.offset), layout(slot)?, slot.data_type)
        };
        // SAFETY: as above, and each output is viewed once.
        let exclusive = |slot: &Slot| unsafe {
            TensorMut::from_raw_parts(base.add(slot.offset), layout(slot)?, slot.data_type)
        };
        Ok(Views {
            inputs: self
                .inputs
                .iter()
                .map(|slot| Ok((slot.name, shared(slot)?)))
                .collect::<Result<_>>()?,
            outputs: self.outputs.iter().map(exclusive).collect::<Result<_, _>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::choices::{Buffers, Op};

    #[test]
    fn each_tensor_starts_where_the_setting_says() {
        let starts = |shape: &str, buffers, period| {
            let case = Case::new(Op::Add, shape.parse().unwrap(), -1).unwrap();
            let mut workload = Workload::new(&Case { buffers, ..case }).unwrap();
            let Views { inputs, outputs } = workload.views().unwrap();
            let inputs = Vec::from_iter(inputs.values());
            [inputs[0].as_ptr(), inputs[1].as_ptr(), outputs[0].as_ptr()]
                .map(|it| it.addr() % period)
        };
        assert_eq!(starts("3x7:7", Buffers::Malloc, 64), [16; 3]);
        assert_eq!(starts("40001:40001", Buffers::Malloc, 4096), [16; 3]);
        assert_eq!(starts("3x7:7", Buffers::Aligned, 64), [0; 3]);
        assert_eq!(starts("3x7:7", Buffers::Offset, 64), [4; 3]);
    }
}
