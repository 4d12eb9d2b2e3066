//! The tensors of a case, filled with random data.

use std::iter;

use anyhow::{Result, ensure};
use fastrand::Rng;
use onednn::{DataType, Layout, TensorMut, TensorRef};

use crate::case::{Case, Family, Format, Mask, Pass, Request};
use crate::memory::{ALIGNMENT, SharedMemory, Slot};
use crate::{machine, reference};

const SEED: u64 = 1;
const SHARE_KEPT_BY_MASK: f64 = 0.8;

/// The tensors and their copies in f64 take less than this for each element.
const FOOTPRINT_PER_ELEMENT: usize = 64;

/// Inputs, mask and outputs lie in `memory` in that order, and do not overlap.
pub struct Workload {
    pub case: Case,
    pub memory: SharedMemory,
    pub inputs: Vec<Slot>,
    pub mask: Option<Slot>,
    pub outputs: Vec<Slot>,
    /// The bytes that a call must read and write.
    pub traffic: usize,
    /// Where the yardstick copies to: onto the outputs, as far as its source leaves them free.
    pub copy_target: usize,
}

pub struct Views<'a> {
    pub inputs: Vec<TensorRef<'a>>,
    pub mask: Option<TensorRef<'a>>,
    pub outputs: Vec<TensorMut<'a>>,
}

impl Workload {
    pub fn new(case: &Case) -> Result<Self> {
        let mut end = 0;
        let mut place = |dims: &[usize], data_type, format: Format| -> Result<Slot> {
            let layout = Layout::new(dims, format.into())?;
            let slot = Slot { offset: end, layout, data_type, format };
            end = (end + slot.size()).next_multiple_of(ALIGNMENT);
            Ok(slot)
        };
        let footprint = Layout::new(&case.dims(), case.format.into())?
            .span()
            .saturating_mul(FOOTPRINT_PER_ELEMENT * case.callers.get());
        ensure!(
            footprint <= machine::memory_size(),
            "checking it may take {} GB, which is more memory than there is",
            footprint / 1_000_000_000
        );

        let (data_type, [inputs, outputs]) = (case.element.into(), case.operands());
        let inputs: Vec<_> =
            inputs.iter().map(|dims| place(dims, data_type, case.format)).collect::<Result<_>>()?;
        let mask = mask_operand(case)
            .map(|(dims, data_type)| place(&dims, data_type, Format::Plain))
            .transpose()?;
        let outputs: Vec<_> = outputs
            .iter()
            .map(|dims| place(dims, data_type, case.format))
            .collect::<Result<_>>()?;

        let read: usize = inputs.iter().chain(&mask).map(Slot::size).sum();
        let written: usize = outputs.iter().map(Slot::size).sum();
        let read_back = if case.request == Request::Accumulate { written } else { 0 };
        let traffic = read + read_back + written;
        let copy_target = outputs[0].offset.max((traffic / 2).next_multiple_of(ALIGNMENT));
        let memory = SharedMemory::zeroed(end.max(copy_target + traffic / 2))?;

        let mut workload =
            Self { case: case.clone(), memory, inputs, mask, outputs, traffic, copy_target };
        workload.fill();
        Ok(workload)
    }

    fn fill(&mut self) {
        let mut rng = Rng::with_seed(SEED);
        if let Some(mask) = &self.mask {
            let [_, lane_len, _] = self.case.extents();
            let draw = || match self.case.mask {
                Mask::Lengths => rng.usize(lane_len.div_ceil(2)..=lane_len) as f64,
                _ => f64::from(rng.f64() < SHARE_KEPT_BY_MASK),
            };
            mask.write(&mut self.memory.bytes, iter::repeat_with(draw));
        }
        for input in &self.inputs {
            input.write(&mut self.memory.bytes, iter::repeat_with(|| random_value(&mut rng)));
        }
        // A softmax's backward pass takes probabilities, not any numbers.
        if let (Family::Softmax { is_log }, Pass::Backward) =
            (self.case.op.family(), self.case.pass)
        {
            let y = reference::softmax(self, is_log);
            self.inputs[0].write(&mut self.memory.bytes, y.into_iter());
        }
    }

    pub fn values(&self, slot: &Slot) -> impl Iterator<Item = f64> {
        slot.read(&self.memory.bytes)
    }

    pub fn views(&mut self) -> Result<Views<'_>> {
        let base = self.memory.bytes.as_mut_ptr();
        // SAFETY: `new` placed the slots inside the mapping and apart, `fill` wrote only 0 and 1 to a
        // mask of bools, and the views borrow `self` exclusively.
        let shared = |slot: &Slot| unsafe {
            TensorRef::from_raw_parts(base.add(slot.offset), slot.layout, slot.data_type)
        };
        // SAFETY: as above, and each output is viewed once.
        let exclusive = |slot: &Slot| unsafe {
            TensorMut::from_raw_parts(base.add(slot.offset), slot.layout, slot.data_type)
        };
        Ok(Views {
            inputs: self.inputs.iter().map(shared).collect::<Result<_, _>>()?,
            mask: self.mask.as_ref().map(shared).transpose()?,
            outputs: self.outputs.iter().map(exclusive).collect::<Result<_, _>>()?,
        })
    }
}

fn mask_operand(case: &Case) -> Option<(Vec<usize>, DataType)> {
    let mut dims = case.dims();
    match case.mask {
        Mask::None => None,
        Mask::Full => Some((dims, DataType::Bool)),
        Mask::Broadcast => {
            let mut lane = vec![1; dims.len()];
            lane[case.axis] = dims[case.axis];
            Some((lane, DataType::Bool))
        }
        Mask::Lengths => {
            dims.remove(case.axis);
            Some((dims, DataType::I32))
        }
    }
}

/// Between -4 and 4, but clear of 0, where the rectifiers have no derivative to compare with.
fn random_value(rng: &mut Rng) -> f64 {
    let value = rng.f64() * 8.0 - 4.0;
    value + 1e-3_f64.copysign(value)
}
