//! The one function that runs every operator.

use std::cell::RefCell;
use std::fmt::Display;

use onednn::{Names, Operator, Output, Signature, TensorRef};

use crate::operator::{self, HELD_NAMES, Held};
use crate::overlap::{self, Footprint, Shadow};
use crate::status::{Failure, Result, guard};
use crate::view::{self, Destination};
use crate::{
    ONEDNN_RS_IN_PLACE, ONEDNN_RS_INVALID_ARGUMENT, ONEDNN_RS_OUT_OF_MEMORY, context, foreign,
    onednn_rs_op, onednn_rs_output, onednn_rs_pass, onednn_rs_status, onednn_rs_tensor,
};

/// The most tensors that a thread keeps room for between calls.
const KEPT_TENSORS: usize = 4096;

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
    // SAFETY: the caller's promise covers each pointer, and those inside what they point at. An
    // operator holds only numbers and raw pointers.
    guard(|| unsafe {
        let op = &foreign::growable("op", op, onednn_rs_op::FIRST_SIZE)?;
        let inputs = foreign::array("inputs", inputs, input_count)?;
        let outputs = foreign::array("outputs", outputs, output_count)?;
        Views::with_spare(|views| run(op, pass, inputs, outputs, views))
    })
}

/// # Safety
///
/// That of [`onednn_rs_run`], for the pointers inside the arguments.
unsafe fn run(
    op: &onednn_rs_op,
    pass: onednn_rs_pass,
    inputs: &[onednn_rs_tensor],
    outputs: &[onednn_rs_output],
    views: &mut Views,
) -> Result<()> {
    let (pointers, mut held) = ([op.mask, op.lengths, op.bias, op.temperatures], None);
    // SAFETY: the caller vouches for the settings. No held tensor is read before `check_apart`.
    let (ignored_label, context) = unsafe {
        if pointers.iter().any(|pointer| !pointer.is_null()) {
            held = Some(read_held(pointers)?);
        }
        let ignored_label = foreign::optional("ignored_label", op.ignored_label)?.copied();
        (ignored_label, context::or_global(op.context)?)
    };
    op.with_operator(held.as_ref(), ignored_label, context, |operator| {
        let signature = operator::signature(operator, pass)?;
        check_count("number of inputs", signature.inputs, inputs.len())?;
        check_count("number of outputs", signature.outputs, outputs.len())?;

        // SAFETY: the caller vouches for the memory, and for other threads. That the tensors do not
        // alias each other is checked below, before any view is read or written.
        unsafe { views.fill(signature, inputs, outputs)? };
        let replaced = views.replaced_input(signature, outputs)?;
        views.check_apart(signature, replaced, held.as_ref())?;
        views.run(operator, signature, replaced)
    })
}

#[inline]
fn check_count(what: &str, names: Names, count: usize) -> Result<()> {
    let expected = match names {
        _ if names.fits(count) => return Ok(()),
        Names::These(names) => format!("{} ({})", names.len(), names.join(", ")),
        Names::Numbered(kind) => format!("at least one {kind}"),
    };
    Err(Failure::invalid(what, expected, count))
}

/// # Safety
///
/// That of [`onednn_rs_run`], for each pointer.
unsafe fn read_held<'a>(
    pointers: Held<*const onednn_rs_tensor>,
) -> Result<Held<Option<TensorRef<'a>>>> {
    let mut held = [None; _];
    for (index, name) in HELD_NAMES.into_iter().enumerate() {
        // SAFETY: the caller vouches for the description.
        let Some(tensor) = (unsafe { foreign::optional(name, pointers[index])? }) else { continue };
        // SAFETY: the caller vouches for the memory.
        unsafe { view::input(tensor, |view| held[index] = Some(view)) }
            .map_err(|failure| failure.about(name))?;
    }
    Ok(held)
}

/// A call's tensors. The lists are reused, but no view is used after the call that made it.
#[derive(Default)]
struct Views {
    inputs: Vec<TensorRef<'static>>,
    outputs: Vec<Destination<'static>>,
    /// The outputs, as the crate takes them.
    requests: Vec<Output<'static>>,
    shadows: Vec<Shadow>,
}

impl Views {
    /// Lends this thread's lists, or new ones while the thread is ending.
    #[inline]
    fn with_spare(work: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        thread_local! {
            static SPARE: RefCell<Views> = RefCell::default();
        }
        let reuse = |spare: &RefCell<Self>| {
            let mut views = spare.borrow_mut();
            let result = work(&mut views);
            if views.inputs.capacity().max(views.outputs.capacity()) > KEPT_TENSORS {
                *views = Self::default();
            }
            result
        };
        SPARE.try_with(reuse).unwrap_or_else(|_| work(&mut Self::default()))
    }

    /// # Safety
    ///
    /// That of [`view::input`] and [`view::destination`].
    #[inline]
    unsafe fn fill(
        &mut self,
        signature: &Signature,
        inputs: &[onednn_rs_tensor],
        outputs: &[onednn_rs_output],
    ) -> Result<()> {
        make_room(&mut self.inputs, inputs.len())?;
        make_room(&mut self.outputs, outputs.len())?;
        for (index, input) in inputs.iter().enumerate() {
            // SAFETY: the caller's promise carries over.
            unsafe { view::input(input, |view| self.inputs.push(view)) }
                .map_err(|failure| failure.about(signature.inputs.name(index)))?;
        }
        for (index, output) in outputs.iter().enumerate() {
            // SAFETY: the caller's promise carries over.
            unsafe { view::destination(output, |view| self.outputs.push(view)) }
                .map_err(|failure| failure.about(signature.outputs.name(index)))?;
        }
        Ok(())
    }

    /// The input that the first output replaces, if the call is in place.
    #[inline]
    fn replaced_input(
        &self,
        signature: &Signature,
        outputs: &[onednn_rs_output],
    ) -> Result<Option<usize>> {
        let replaced = signature.replaced.filter(|&index| {
            let input = &self.inputs[index];
            matches!(&self.outputs[0], Destination::Overwrite(output)
                if Footprint::from(output).coincides(input.into())
                    && output.data_type() == input.data_type())
        });
        let mut others = outputs.iter().enumerate().skip(usize::from(replaced.is_some()));
        let Some((index, _)) = others.find(|(_, output)| output.request == ONEDNN_RS_IN_PLACE)
        else {
            return Ok(replaced);
        };
        let problem = match signature.replaced {
            Some(input) if index == 0 => format!(
                "in place, it must have the address, type and layout of {}",
                signature.inputs.name(input)
            ),
            _ => "this output cannot be computed in place".to_owned(),
        };
        Err(Failure::new(ONEDNN_RS_INVALID_ARGUMENT, problem).about(signature.outputs.name(index)))
    }

    /// No signature has both many inputs and many outputs, so the first loop is linear.
    #[inline]
    fn check_apart(
        &mut self,
        signature: &Signature,
        replaced: Option<usize>,
        held: Option<&Held<Option<TensorRef<'_>>>>,
    ) -> Result<()> {
        let Signature { inputs, outputs, .. } = signature;
        for (index, tensor) in held.into_iter().flatten().enumerate() {
            if let Some(output) = tensor.as_ref().and_then(|tensor| self.output_over(tensor)) {
                return Err(overlapping(outputs.name(output), HELD_NAMES[index]));
            }
        }
        for (index, input) in self.inputs.iter().enumerate() {
            if Some(index) != replaced
                && let Some(output) = self.output_over(input)
            {
                return Err(overlapping(outputs.name(output), inputs.name(index)));
            }
        }
        if self.outputs.len() == 1 {
            return Ok(());
        }
        make_room(&mut self.shadows, self.outputs.len())?;
        let written = |index: usize| self.outputs[index].written();
        let indices = (0..self.outputs.len()).filter(|&index| written(index).is_some());
        let footprint = |index| written(index).expect("skipped outputs are left out").into();
        match overlap::find_pair(indices, &footprint, &mut self.shadows) {
            Some((first, second)) => Err(overlapping(outputs.name(first), outputs.name(second))),
            None => Ok(()),
        }
    }

    /// Runs the pass, once the tensors have been checked.
    #[inline]
    fn run(
        &mut self,
        operator: &dyn Operator,
        signature: &Signature,
        replaced: Option<usize>,
    ) -> Result<()> {
        let mut pass = signature.pass;
        if let Some(input) = replaced {
            self.inputs.remove(input);
            pass = pass.in_place();
        }
        make_room(&mut self.requests, self.outputs.len())?;
        self.requests.extend(self.outputs.drain(..).map(Output::from));
        Ok(operator.run(pass, &self.inputs, &mut self.requests)?)
    }

    /// An output that may overlap the input.
    #[inline]
    fn output_over(&self, input: &TensorRef<'_>) -> Option<usize> {
        self.outputs.iter().position(|output| {
            output.written().is_some_and(|output| overlap::may_overlap(output.into(), input.into()))
        })
    }
}

/// Empties a list, and reserves room in a way that cannot abort.
#[inline]
fn make_room<T>(list: &mut Vec<T>, len: usize) -> Result<()> {
    list.clear();
    list.try_reserve_exact(len).map_err(|_| {
        Failure::new(ONEDNN_RS_OUT_OF_MEMORY, format_args!("out of memory for {len} tensors"))
    })
}

#[cold]
fn overlapping(output: impl Display, other: impl Display) -> Failure {
    let message = format_args!(
        "{output} may overlap {other}: unless exactly in place, an output needs a range of bytes \
         of its own, or a box of its own in an array whose strides both share"
    );
    Failure::new(ONEDNN_RS_INVALID_ARGUMENT, message)
}
