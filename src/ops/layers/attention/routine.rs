//! The plan of an attention: oneDNN's products for its tiles, and the routine that hands each call to the kernels.

use super::{ALL_BUT_THE_QUERIES, BIAS_SLOT, CACHED, LENGTHS_SLOT, MASK_SLOT, SCALE};
use crate::kernel::layers::attention::{
    Backward, BackwardProducts, BiasGradient, Forward, ForwardProducts, Maker, Problem,
    ScoreProducts, TileShape, UnmaskedBackward, UnmaskedForward,
};
use crate::ops::Pass;
use crate::ops::named::NamedTensors;
use crate::plan::{Performer, RoutineCall, Whole};
use crate::runtime::cpu::{has_amx, has_bf16_products};
use crate::{Backend, DataType, Error, Result};

const NAME: &str = "native:attention";

enum AttentionProducts {
    /// Without products, our kernels read the keys where they lie.
    Forward(Option<ForwardProducts>),
    Backward {
        products: BackwardProducts,
        /// The type in which our kernel multiplies unmasked heads, unless oneDNN must.
        unmasked: Option<DataType>,
    },
    Bias(ScoreProducts),
}

pub(in crate::ops) fn lower(
    shape: TileShape,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let is_ours = pass.is_backward()
        && whole.prefers_kernels(
            "the gradient holds whole rows of scores, so its tiles are too small for oneDNN",
        );
    let shape = if is_ours {
        TileShape { height: shape.height.min(TileShape::SHORT), ..shape }
    } else {
        shape
    };
    let products = match pass {
        Pass::Forward => AttentionProducts::Forward(forward_products(shape, tensors, whole)?),
        _ => {
            let mut make = |operation| whole.routine_primitive(operation);
            let make = &mut (!is_ours).then_some(&mut make as &mut Maker<'_>);
            match pass {
                Pass::Backward => AttentionProducts::Backward {
                    products: BackwardProducts::new(shape, make)?,
                    unmasked: is_ours.then(|| factor_type(tensors)),
                },
                _ => AttentionProducts::Bias(ScoreProducts::new(shape, make)?),
            }
        }
    };
    // The held tensors that the call has follow its arguments.
    let mut positions = tensors.inputs.len()..;
    let held = tensors.held.each_ref().map(|tensor| tensor.as_ref().and_then(|_| positions.next()));
    whole.routine(NAME, move |call, perform| {
        products.hand_over(problem(call, shape, &held)?, call, perform)
    });
    Ok(())
}

/// The narrowest type that holds all inputs, and that the CPU multiplies.
fn factor_type(tensors: &NamedTensors<'_>) -> DataType {
    let is_bf16 = tensors.inputs.iter().all(|input| input.data_type() == DataType::Bf16);
    if is_bf16 && has_bf16_products() { DataType::Bf16 } else { DataType::F32 }
}

/// Chooses who multiplies, and in which type.
fn forward_products(
    shape: TileShape,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<Option<ForwardProducts>> {
    if shape.height == TileShape::FEW_ROWS
        && whole.prefers_kernels(
            "a few queries are bound by memory, and our kernels read the keys where they lie",
        )
    {
        return Ok(None);
    }
    let data_type = factor_type(tensors);
    let is_bf16 = data_type == DataType::Bf16;
    let products =
        |make: Option<&mut Maker<'_>>| ForwardProducts::new(shape, data_type, make).map(Some);
    let reason = match whole.backend() {
        Backend::OneDnn => {
            return products(Some(&mut |operation| whole.routine_primitive(operation)));
        }
        // Only oneDNN's code runs on AMX, which repays its start even on short heads.
        Backend::Auto if shape.height > TileShape::SHORT || (is_bf16 && has_amx()) => {
            whole.prefers_kernels(
                "oneDNN multiplies each tile, and our softmax takes it from the cache",
            );
            match products(Some(&mut |operation| whole.tuned_routine_primitive(operation))) {
                Err(Error::Unsupported { .. }) => "oneDNN has no tuned code for it on this CPU",
                tuned => return tuned,
            }
        }
        _ => "oneDNN's cost for each product would show on heads this short",
    };
    whole.prefers_kernels(reason);
    products(None)
}

fn problem<'a>(
    call: &RoutineCall<'a>,
    shape: TileShape,
    held: &[Option<usize>],
) -> Result<Problem<'a>> {
    let held = |slot: usize| held[slot].map(|index| call.input(index)).transpose();
    let (q, k) = (call.input(0)?, call.input(1)?);
    let scale = f64::from_bits(call.scalars.bits(SCALE));
    Ok(Problem {
        q,
        k,
        v: call.input(2)?,
        bias: held(BIAS_SLOT)?,
        mask: held(MASK_SLOT)?,
        lengths: held(LENGTHS_SLOT)?,
        scale: if scale.is_nan() { (shape.depth.max(1) as f64).sqrt().recip() } else { scale }
            as f32,
        cached: match call.scalars.bits(CACHED) {
            ALL_BUT_THE_QUERIES => k.dims()[2].saturating_sub(q.dims()[2]),
            cached => usize::try_from(cached).unwrap_or(usize::MAX),
        },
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
                match products.as_ref().and_then(ForwardProducts::type_on_kernel) {
                    Some(data_type) if problem.is_unmasked() => {
                        perform(&UnmaskedForward::new(problem, y, data_type))
                    }
                    _ => perform(&Forward::new(problem, y, products.as_ref())),
                }
            }
            (Self::Bias(products), Some(d_bias)) => {
                perform(&BiasGradient { problem, products, dy: call.input(3)?, d_bias })
            }
            (Self::Backward { products, unmasked }, dq) => {
                let (dy, dk, dv) = (call.input(3)?, call.output(1), call.output(2));
                match *unmasked {
                    Some(data_type) if problem.has_unmasked_gradient() => {
                        perform(&UnmaskedBackward { problem, data_type, dy, dq, dk, dv })
                    }
                    _ => perform(&Backward { problem, products, dy, dq, dk, dv }),
                }
            }
            (_, None) => unreachable!("a routine runs only if it has something to write"),
        }
    }
}
