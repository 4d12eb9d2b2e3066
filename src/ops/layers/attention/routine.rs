//! The plan of an attention: oneDNN's products for its tiles, and the routine that hands each call to the kernels.

use super::{BIAS_SLOT, CACHED, LENGTHS_SLOT, MASK_SLOT, SCALE};
use crate::kernel::layers::attention::{
    Backward, BackwardProducts, BiasGradient, Forward, ForwardProducts, Problem, ScoreProducts,
    TileShape,
};
use crate::ops::Pass;
use crate::ops::named::NamedTensors;
use crate::plan::{Performer, RoutineCall, Whole};
use crate::{Backend, DataType, Result};

const NAME: &str = "native:attention";

enum AttentionProducts {
    /// Without primitives, our kernels multiply.
    Forward(Option<ForwardProducts>),
    Backward(BackwardProducts),
    Bias(ScoreProducts),
}

pub(in crate::ops) fn lower(
    shape: TileShape,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    whole.prefers_kernels(
        "oneDNN multiplies each tile, and our softmax runs on it while it is in the cache",
    );
    let products = match pass {
        Pass::Forward => AttentionProducts::Forward(forward_products(shape, tensors, whole)?),
        Pass::Backward => AttentionProducts::Backward(BackwardProducts::new(shape, &mut |it| {
            whole.routine_primitive(it)
        })?),
        _ => AttentionProducts::Bias(ScoreProducts::new(shape, &mut |it| {
            whole.routine_primitive(it)
        })?),
    };
    // The held tensors that the call has follow its arguments.
    let mut positions = tensors.inputs.len()..;
    let held = tensors.held.each_ref().map(|tensor| tensor.as_ref().and_then(|_| positions.next()));
    whole.routine(NAME, move |call, perform| {
        products.hand_over(problem(call, shape, &held)?, call, perform)
    });
    Ok(())
}

/// The products in bf16 if the tensors and the CPU have that, or else in f32. There are none where our kernels are
/// faster.
fn forward_products(
    shape: TileShape,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<Option<ForwardProducts>> {
    if shape.height <= TileShape::FEW_ROWS
        && whole.prefers_kernels(
            "a few queries are bound by memory, and our kernels read the keys where they lie",
        )
    {
        return Ok(None);
    }
    let is_bf16 = tensors.inputs.iter().all(|input| input.data_type() == DataType::Bf16);
    for data_type in [DataType::Bf16, DataType::F32].into_iter().skip(usize::from(!is_bf16)) {
        if let Ok(products) =
            ForwardProducts::new(shape, data_type, &mut |it| whole.tuned_routine_primitive(it))
        {
            return Ok(Some(products));
        }
    }
    match whole.backend() {
        Backend::OneDnn => {
            ForwardProducts::new(shape, DataType::F32, &mut |it| whole.routine_primitive(it))
                .map(Some)
        }
        _ => {
            whole.prefers_kernels("oneDNN has no tuned code for it on this CPU");
            Ok(None)
        }
    }
}

fn problem<'a>(
    call: &RoutineCall<'a>,
    shape: TileShape,
    held: &[Option<usize>],
) -> Result<Problem<'a>> {
    let held = |slot: usize| held[slot].map(|index| call.input(index)).transpose();
    let scale = f64::from_bits(call.scalars.bits(SCALE));
    Ok(Problem {
        q: call.input(0)?,
        k: call.input(1)?,
        v: call.input(2)?,
        bias: held(BIAS_SLOT)?,
        mask: held(MASK_SLOT)?,
        lengths: held(LENGTHS_SLOT)?,
        scale: if scale.is_nan() { (shape.depth.max(1) as f64).sqrt().recip() } else { scale }
            as f32,
        cached: usize::try_from(call.scalars.bits(CACHED)).unwrap_or(usize::MAX),
        shape,
        max_threads: call.threads,
    })
}

impl AttentionProducts {
    fn hand_over<'a>(
        &'a self,
        problem: Problem<'a>,
        call: &RoutineCall<'a>,
        perform: Performer<'_>,
    ) -> Result<()> {
        match (self, call.output(0)) {
            (Self::Forward(products), Some(y)) => {
                perform(&Forward::new(problem, y, products.as_ref()))
            }
            (Self::Bias(products), Some(d_bias)) => {
                perform(&BiasGradient { problem, products, dy: call.input(3)?, d_bias })
            }
            (Self::Backward(products), dq) => perform(&Backward {
                problem,
                products,
                dy: call.input(3)?,
                dq,
                dk: call.output(1),
                dv: call.output(2),
            }),
            (_, None) => unreachable!("a routine runs only if it has something to write"),
        }
    }
}
