//! The tensors of a case, filled with random data.

use std::iter;

use anyhow::{Result, ensure};
use fastrand::Rng;
use onednn::{Format, Layout, TensorMut, TensorRef};
use serde::Serialize;

use crate::case::Case;
use crate::choices::{Op, Pass, Request};
use crate::layer::{Layer, Role};
use crate::memory::{ALIGNMENT, SharedMemory, Slot};
use crate::operands::{Held, Operand, Operands};
use crate::{machine, reference, values};

const SEED: u64 = 1;

/// The tensors and their copies in f64 take less than this for each element.
const FOOTPRINT_PER_ELEMENT: usize = 64;

/// Inputs, held tensors and outputs lie in `memory` in that order, and do not overlap.
pub struct Workload {
    pub case: Case,
    pub memory: SharedMemory,
    pub inputs: Vec<Slot>,
    pub held: Held<Slot>,
    pub outputs: Vec<Slot>,
    /// The bytes that a call must read and write.
    pub traffic: usize,
    /// Where the yardstick copies to: onto the outputs, as far as its source leaves them free.
    pub copy_target: usize,
}

/// A copy within the shared memory, in bytes.
#[derive(Clone, Copy, Serialize)]
pub struct Refill {
    pub from: usize,
    pub to: usize,
    pub size: usize,
}

pub struct Views<'a> {
    pub inputs: Vec<TensorRef<'a>>,
    pub held: Held<TensorRef<'a>>,
    pub outputs: Vec<TensorMut<'a>>,
}

impl Workload {
    pub fn new(case: &Case) -> Result<Self> {
        let operands = Operands::of(case);
        let mut end = 0;
        let mut place = |operand: &Operand| -> Result<Slot> {
            let Operand { data_type, format, role, .. } = *operand;
            let layout = Layout::new(&operand.dims, format.into())?;
            let size = layout.span() * data_type.size();
            let offset = case.buffers.place(end, size, data_type);
            end = offset + size;
            Ok(Slot { offset, layout, data_type, format, role })
        };
        let inputs: Vec<_> =
            operands.inputs.iter().map(|(input, _)| place(input)).collect::<Result<_>>()?;
        let held = try_each(&operands.held, |(operand, _)| place(operand))?;
        let outputs: Vec<_> = operands.outputs.iter().map(&mut place).collect::<Result<_>>()?;

        let span = |slots: &[Slot]| slots.iter().map(|slot| slot.layout.span()).sum::<usize>();
        // Outside the layers, a gradient's second input costs little beside the copies in f64.
        let counts_all = case.pass == Pass::Forward || case.op.layer().is_some();
        let data = if counts_all { &inputs[..] } else { &inputs[..1] };
        let footprint = span(data)
            .max(span(&outputs))
            .saturating_mul(FOOTPRINT_PER_ELEMENT * case.callers.get());
        ensure!(
            footprint <= machine::memory_size(),
            "checking it may take {} GB, which is more memory than there is",
            footprint / 1_000_000_000
        );

        // Only the making of y takes the bias of a softmax's gradient.
        let unread = held[1].as_ref().filter(|_| case.pass != Pass::Forward).map_or(0, Slot::size);
        let read =
            inputs.iter().chain(held.iter().flatten()).map(Slot::size).sum::<usize>() - unread;
        let written: usize = outputs.iter().map(Slot::size).sum();
        let read_back = if case.request == Request::Accumulate { written } else { 0 };
        let traffic = read + read_back + written;
        let copy_target = outputs[0].offset.max(traffic / 2).next_multiple_of(ALIGNMENT);
        let memory = SharedMemory::zeroed(end.max(copy_target + traffic / 2))?;

        let mut workload =
            Self { case: case.clone(), memory, inputs, held, outputs, traffic, copy_target };
        workload.fill(&operands);
        Ok(workload)
    }

    fn fill(&mut self, operands: &Operands) {
        let mut rng = Rng::with_seed(SEED);
        let slots = self.held.iter().flatten().chain(&self.inputs);
        for (slot, (_, contents)) in
            slots.zip(operands.held.iter().flatten().chain(&operands.inputs))
        {
            let draw = || values::draw(*contents, &mut rng);
            slot.write(&mut self.memory.bytes, iter::repeat_with(draw));
        }
        // Not every number is a y that the operator can give.
        if self.case.starts_from_output() {
            let y = reference::output(self);
            self.inputs[0].write(&mut self.memory.bytes, y.into_iter());
        }
        // A norm's gradient takes the statistics of its x.
        if (self.case.op.layer(), self.case.pass) == (Some(Layer::Norm), Pass::Backward) {
            let statistics = reference::layers::statistics(self);
            for (role, values) in iter::zip([Role::Mean, Role::Variance], statistics) {
                if let Some(slot) = self.input(role).cloned() {
                    slot.write(&mut self.memory.bytes, values.into_iter());
                }
            }
        }
    }

    pub fn input(&self, role: Role) -> Option<&Slot> {
        self.inputs.iter().find(|slot| slot.role == Some(role))
    }

    /// The input whose values a call in place finds in the first output: x, the logits, or dy.
    pub fn replaced_input(&self) -> Option<usize> {
        let index = if self.case.pass == Pass::Forward || self.case.op == Op::CrossEntropy {
            0
        } else {
            self.inputs.len() - 1
        };
        (self.case.request == Request::InPlace).then_some(index)
    }

    /// The inputs of a library that works in place by being given one tensor twice.
    pub fn aliased_inputs(&self) -> Vec<Slot> {
        let mut inputs = self.inputs.clone();
        if let Some(index) = self.replaced_input() {
            inputs[index] = self.outputs[0].clone();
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
            inputs: self.inputs.iter().map(shared).collect::<Result<_, _>>()?,
            held: try_each(&self.held, shared)?,
            outputs: self.outputs.iter().map(exclusive).collect::<Result<_, _>>()?,
        })
    }
}

fn try_each<T, U, E>(
    held: &Held<T>,
    mut make: impl FnMut(&T) -> Result<U, E>,
) -> Result<Held<U>, E> {
    let [mask, bias, temperatures] =
        held.each_ref().map(|each| each.as_ref().map(&mut make).transpose());
    Ok([mask?, bias?, temperatures?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::choices::Buffers;

    #[test]
    fn each_tensor_starts_where_the_setting_says() {
        let starts = |shape: &str, buffers, period| {
            let case = Case::new(Op::Add, shape.parse().unwrap(), -1).unwrap();
            let mut workload = Workload::new(&Case { buffers, ..case }).unwrap();
            let Views { inputs, outputs, .. } = workload.views().unwrap();
            [inputs[0].as_ptr(), inputs[1].as_ptr(), outputs[0].as_ptr()]
                .map(|it| it.addr() % period)
        };
        assert_eq!(starts("3x7:7", Buffers::Malloc, 64), [16; 3]);
        assert_eq!(starts("40001:40001", Buffers::Malloc, 4096), [16; 3]);
        assert_eq!(starts("3x7:7", Buffers::Aligned, 64), [0; 3]);
        assert_eq!(starts("3x7:7", Buffers::Offset, 64), [4; 3]);
    }
}
