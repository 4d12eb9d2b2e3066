//! The plan of a linear layer on quantised weights.

use super::Quantization;
use super::fusion::Extras;
use super::packed::quantization_of_weights;
use crate::kernel::layers::integer::{BytePrimitives, QuantizedLinear};
use crate::ops::Call;
use crate::plan::{Whole, not_on_onednn};
use crate::{Backend, Error, Result};

/// From this many rows in an item on, a product repays oneDNN's cost for each.
const MANY_ROWS: usize = 48;

/// Refuses weights that are not of the kind that a plan was made for. Their type and layout do not tell them apart.
pub(super) fn check_weights(planned: Option<Quantization>, call: &Call<'_>) -> Result<()> {
    let (found, describe) = (quantization_of_weights(call.inputs), |kind| match kind {
        Some(kind) => format!("weights in {kind:?}"),
        None => "weights that are not quantised".to_owned(),
    });
    if found == planned {
        Ok(())
    } else {
        Err(Error::invalid("input 1 of the plan", describe(planned), describe(found)))
    }
}

pub(super) fn lower(
    quantization: Quantization,
    rows: usize,
    dims @ [_, inputs]: [usize; 2],
    extras: &Extras,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let threads = QuantizedLinear::threads_for(rows, dims, whole.threads_for(usize::MAX));
    let height = QuantizedLinear::height_for(rows, inputs, threads);
    let primitives = primitives(quantization, height, inputs, whole)?;
    let activation = extras.activation.map(|activation| activation.on_tiles());
    let held = extras.held();
    whole.routine("native:quantized_linear", move |call, perform| {
        perform(&QuantizedLinear {
            x: call.input(0)?,
            weights: call.quantized(1).expect("`check_weights` has passed"),
            bias: held.bias(call)?,
            residual: held.residual(call)?,
            y: call.output(0).expect("a routine runs only if it has something to write"),
            activation: activation.as_ref(),
            primitives: primitives.as_ref(),
            height,
            threads,
        })
    });
    Ok(())
}

/// oneDNN's products, unless our kernels multiply.
fn primitives(
    quantization: Quantization,
    height: usize,
    inputs: usize,
    whole: &mut Whole<'_, '_>,
) -> Result<Option<BytePrimitives>> {
    let backend = whole.backend();
    let mut on_onednn = || {
        BytePrimitives::new(height, inputs, backend == Backend::OneDnn, |operation| {
            whole.tuned_routine_primitive(operation)
        })
    };
    let reason = match (quantization, backend) {
        (Quantization::Int4, Backend::OneDnn) => {
            return Err(not_on_onednn("a product with weights of 4 bits"));
        }
        (Quantization::Int4, _) => "oneDNN expands weights of 4 bits anew in each call",
        (_, Backend::OneDnn) => {
            return on_onednn().map(Some).map_err(|error| match error {
                Error::Unsupported { .. } => not_on_onednn(
                    "an exact product of bytes without VNNI, or of over 65,536 terms,",
                ),
                other => other,
            });
        }
        (_, Backend::Auto) if height >= MANY_ROWS => match on_onednn() {
            Err(Error::Unsupported { .. }) => {
                "oneDNN has no exact product of these bytes on this CPU"
            }
            primitives => {
                whole.prefers_kernels(
                    "oneDNN multiplies the bytes, and our kernels quantise x and scale y",
                );
                return primitives.map(Some);
            }
        },
        _ => "a few rows are bound by memory, and our kernels prefetch",
    };
    whole.prefers_kernels(reason);
    Ok(None)
}
