//! The primitives that make up a case, and the tensors that each is given.

use std::ffi::c_int;
use std::rc::Rc;

use anyhow::Result;
use memmap2::MmapRaw;
use onednn::{Format, Layout};
use onednn_sys::*;

use super::describe::{self, Engine, MemoryDesc, PrimitiveDesc};
use crate::choices::{Family, Op, Pass, Request, SELU_SCALE};
use crate::contender::skip;
use crate::memory::Slot;
use crate::shapes::padded;
use crate::workload::Workload;

/// The reference prelu walks this many axes.
const MAX_PRELU_RANK: usize = 5;

pub struct Step {
    pub desc: PrimitiveDesc,
    pub tensors: Vec<(c_int, Tensor)>,
    /// If not, it runs once, to make what a user would keep between calls.
    pub is_timed: bool,
}

/// A descriptor that stays within the slot at `offset`, or within a buffer that was sized for it.
#[derive(Clone)]
pub struct Tensor {
    pub buffer: Option<Rc<MmapRaw>>,
    pub offset: usize,
    pub desc: Rc<MemoryDesc>,
}

impl Tensor {
    pub fn new(slot: &Slot) -> Result<Self> {
        Ok(Self { buffer: None, offset: slot.offset, desc: Rc::new(describe::memory(slot)?) })
    }
}

impl Step {
    pub fn timed(desc: PrimitiveDesc, tensors: Vec<(c_int, Tensor)>) -> Self {
        Self { desc, tensors, is_timed: true }
    }

    pub fn reorder(engine: &Engine, from: Tensor, to: Tensor) -> Result<Self> {
        let desc = describe::reorder(engine, &from.desc, &to.desc)?;
        Ok(Self::timed(desc, vec![(DNNL_ARG_SRC, from), (DNNL_ARG_DST, to)]))
    }

    /// Pairs roles with slots, and has `describe` make the primitive from their descriptors.
    fn new<'a>(
        roles: impl IntoIterator<Item = c_int>,
        slots: impl IntoIterator<Item = &'a Slot>,
        describe: impl FnOnce(&[Tensor]) -> Result<PrimitiveDesc>,
    ) -> Result<Self> {
        let tensors: Vec<_> = slots.into_iter().map(Tensor::new).collect::<Result<_>>()?;
        Ok(Self::timed(describe(&tensors)?, roles.into_iter().zip(tensors).collect()))
    }
}

pub fn of(engine: &Engine, workload: &Workload) -> Result<Vec<Step>> {
    let (case, inputs, outputs) = (&workload.case, workload.aliased_inputs(), &workload.outputs);
    match (case.op.family(), case.pass) {
        (Family::Softmax | Family::Activation, _) => unary(engine, workload),
        (Family::Layer(layer), _) => super::layers::steps(engine, workload, layer),
        (Family::Prelu, _) => Ok(vec![prelu(engine, workload)?]),
        (Family::Arithmetic, Pass::Forward) => Ok(vec![binary(engine, workload)?]),
        (Family::Arithmetic, _) => skip("no gradient of arithmetic"),
        (Family::Loss, _) => skip("no loss"),
        (Family::Concat | Family::Sum, Pass::Forward) => {
            let roles = [DNNL_ARG_DST].into_iter().chain(DNNL_ARG_MULTIPLE_SRC..);
            let step = Step::new(roles, outputs.iter().chain(&inputs), |tensors| {
                let (result, parts) =
                    (&tensors[0].desc, tensors[1..].iter().map(|part| &*part.desc));
                match case.op {
                    Op::Sum => describe::sum(engine, parts.len(), result),
                    _ => describe::concat(engine, parts, result, case.axis),
                }
            });
            Ok(vec![step?])
        }
        (Family::Concat | Family::Sum | Family::Reorder, _) => {
            let copy = |(index, output)| {
                let (mut from, to) = (Tensor::new(&inputs[0])?, Tensor::new(output)?);
                if case.op == Op::Concat {
                    from.desc = Rc::new(describe::window(case, &from.desc, index)?);
                }
                Step::reorder(engine, from, to)
            };
            outputs.iter().enumerate().map(copy).collect()
        }
    }
}

/// oneDNN has neither a temperature nor selu, so those take a second primitive, which scales.
fn unary(engine: &Engine, workload: &Workload) -> Result<Vec<Step>> {
    let (case, inputs, output) = (&workload.case, workload.aliased_inputs(), &workload.outputs[0]);
    let forward = [DNNL_ARG_SRC, DNNL_ARG_DST];
    let data = if case.starts_from_output() { DNNL_ARG_DST } else { DNNL_ARG_SRC };
    let backward = [data, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC];
    let roles = if case.pass == Pass::Forward { &forward[..] } else { &backward };
    let operator = |inputs: &[Slot]| {
        let slots = inputs.iter().chain([output]);
        Step::new(roles.iter().copied(), slots, |tensors| {
            describe::unary(engine, case, &tensors[0].desc)
        })
    };
    let factor = if case.op == Op::Selu { SELU_SCALE } else { case.temperature.recip() };
    let scale = |from| {
        Step::new(forward, [from, output], |tensors| {
            describe::scaling(engine, &tensors[0].desc, factor)
        })
    };
    Ok(match case.pass {
        _ if factor == 1.0 => vec![operator(&inputs)?],
        Pass::Forward if case.op.is_softmax() => {
            vec![scale(&inputs[0])?, operator(&workload.outputs)?]
        }
        _ => vec![operator(&inputs)?, scale(output)?],
    })
}

fn prelu(engine: &Engine, workload: &Workload) -> Result<Step> {
    let Workload { case, inputs, outputs, .. } = workload;
    let mut dims = vec![1; case.dims().len()];
    if case.request == Request::InPlace || dims.len() > MAX_PRELU_RANK {
        return skip("no prelu in place, or above rank 5");
    }
    // Its tuned code wants slopes in the rank and the format of x. They fill their slot as before,
    // since `describe::memory` turns down a format that would pad them.
    dims[case.axis] = case.dims()[case.axis];
    let layout = Layout::new(&dims, case.format.into())?;
    let slots = inputs.iter().chain(outputs).map(|slot| match slot.layout.dims() {
        [_] => Slot { layout, ..slot.clone() },
        _ => slot.clone(),
    });
    let results = match case.pass {
        Pass::Forward => &[DNNL_ARG_DST][..],
        _ => &[DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_WEIGHTS],
    };
    let roles = [&[DNNL_ARG_SRC, DNNL_ARG_WEIGHTS], results].concat();
    Step::new(roles, &slots.collect::<Vec<_>>(), |tensors| {
        describe::prelu(engine, case.pass, &tensors[0].desc, &tensors[1].desc)
    })
}

fn binary(engine: &Engine, workload: &Workload) -> Result<Step> {
    let (mut slots, dims) = (workload.aliased_inputs(), workload.case.dims());
    if slots[0].layout.dims() != dims {
        return skip("only the second operand broadcasts");
    }
    if slots[1].layout.dims() != dims {
        slots[1].layout = Layout::new(&padded(slots[1].layout.dims(), dims.len()), Format::Plain)?;
    }
    Step::new(
        [DNNL_ARG_SRC_0, DNNL_ARG_SRC_1, DNNL_ARG_DST],
        slots.iter().chain(&workload.outputs),
        |tensors| describe::binary(engine, workload.case.op, &tensors[0].desc, &tensors[1].desc),
    )
}
