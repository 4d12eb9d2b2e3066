//! The one function that runs every operator.

use crate::call::{self, Naming};
use crate::status::guard;
use crate::{
    foreign, onednn_rs_op, onednn_rs_output, onednn_rs_pass, onednn_rs_status, onednn_rs_tensor,
};

/// Runs one pass of an operator. Any number of threads may call this at once.
///
/// | kind          | pass                 | inputs                 | outputs        | in place |
/// | ------------- | -------------------- | ---------------------- | -------------- | -------- |
/// | softmaxes     | FORWARD              | x                      | y              | x        |
/// |               | BACKWARD_FROM_OUTPUT | y, dy                  | dx             | dy       |
/// | activations   | FORWARD              | x                      | y              | x        |
/// |               | BACKWARD             | x, dy                  | dx             | dy       |
/// |               | BACKWARD_FROM_OUTPUT | y, dy                  | dx             | dy       |
/// | PRELU         | FORWARD              | x, slope               | y              | x        |
/// |               | BACKWARD             | x, slope, dy           | dx, d_slope    | dy       |
/// | ADD to MAX    | FORWARD              | a, b                   | y              | a        |
/// |               | BACKWARD             | a, b, dy               | da, db         | dy       |
/// | CROSS_ENTROPY | FORWARD              | logits, labels         | loss           |          |
/// |               | FORWARD_TRAINING     | logits, labels         | d_logits, loss | logits   |
/// |               | BACKWARD             | logits, labels, d_loss | d_logits       | logits   |
/// | CONCAT, STACK | FORWARD              | parts...               | joined         |          |
/// |               | BACKWARD             | d_joined               | d_parts...     |          |
/// | SPLIT         | FORWARD              | joined                 | parts...       |          |
/// |               | BACKWARD             | d_parts...             | d_joined       |          |
/// | SUM           | FORWARD              | terms...               | sum            | term 0   |
/// |               | BACKWARD             | d_sum                  | d_terms...     |          |
/// | REORDER       | FORWARD; BACKWARD    | x; dy                  | y; dx          |          |
///
/// The comment of each layer's kind lists its tensors.
///
/// The first output may be exactly the input in the last column. Otherwise an output must lie
/// apart from every other tensor: in another range of bytes, or in a disjoint box of one array.
///
/// # Safety
///
/// Each pointer that is not null leads to as much memory as the arguments describe. During the
/// call, no other thread writes that memory, or reads the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_run(
    op: *const onednn_rs_op,
    pass: onednn_rs_pass,
    inputs: *const onednn_rs_tensor,
    input_count: usize,
    outputs: *const onednn_rs_output,
    output_count: usize,
) -> onednn_rs_status {
    // SAFETY: the caller's promise covers each pointer, and those inside what they point at.
    guard(|| unsafe {
        let inputs = foreign::array("inputs", inputs, input_count)?;
        let outputs = foreign::array("outputs", outputs, output_count)?;
        call::with_operator(op, |operator, settings, views| {
            let naming = Naming::of(crate::op::signature(operator, pass)?);
            let pass = views.check(naming, inputs, outputs, settings.tensors())?;
            Ok(operator.run(pass, &views.inputs, &mut views.requests)?)
        })
    })
}
