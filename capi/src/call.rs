//! From the arguments of a call in C to an operator and its checked tensors.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt::Display;

use onednn::{Names, Operator, Output, Pass, Signature, TensorRef};

use crate::overlap::{self, Footprint, Shadow};
use crate::settings::{SettingTensor, Settings};
use crate::status::{Failure, Result};
use crate::view::{self, Destination};
use crate::{
    ONEDNN_RS_IN_PLACE, ONEDNN_RS_INVALID_ARGUMENT, ONEDNN_RS_OUT_OF_MEMORY, context, foreign,
    onednn_rs_op, onednn_rs_output, onednn_rs_tensor, operators,
};

/// The most tensors that a thread keeps room for between calls.
const KEPT_TENSORS: usize = 4096;

/// Lends the operator that `op` describes, its settings, and lists for its tensors.
///
/// # Safety
///
/// Each pointer in `op` that is not null leads to what it describes. `work` reads no tensor of the
/// settings before it has checked that no output overlaps it.
#[inline(always)]
pub(crate) unsafe fn with_operator(
    op: *const onednn_rs_op,
    mut work: impl FnMut(&dyn Operator, &Settings<'static>, &mut Views) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller vouches for the struct, which holds only numbers and raw pointers.
    let op = &unsafe { foreign::growable("op", op, onednn_rs_op::FIRST_SIZE)? };
    // SAFETY: the caller vouches for the context.
    let context = unsafe { context::or_global(op.context)? };
    Lists::with_spare(|Lists { settings, views }| {
        // SAFETY: the caller's promise carries over, and the next call reads the settings anew.
        unsafe { settings.read(op)? };
        operators::lend(op, settings, context, &mut |operator| {
            settings.check_all_taken()?;
            work(operator, settings, views)
        })
    })
}

/// The lists are reused, but nothing in them is used after the call that put it there.
#[derive(Default)]
pub(crate) struct Lists {
    settings: Settings<'static>,
    pub(crate) views: Views,
}

impl Lists {
    /// Lends this thread's lists, or new ones while the thread is ending.
    #[inline]
    pub(crate) fn with_spare(mut work: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        thread_local! {
            static SPARE: RefCell<Lists> = RefCell::default();
        }
        let reuse = |spare: &RefCell<Self>| {
            let mut lists = spare.borrow_mut();
            let result = work(&mut lists);
            let Self { settings, views } = &*lists;
            let longest = views.inputs.capacity().max(views.outputs.capacity());
            if longest.max(settings.capacity()) > KEPT_TENSORS {
                *lists = Self::default();
            }
            result
        };
        SPARE.try_with(reuse).unwrap_or_else(|_| work(&mut Self::default()))
    }
}

/// The tensors that a call takes.
#[derive(Clone, Copy)]
pub(crate) struct Naming<'a> {
    pub(crate) signature: &'static Signature,
    /// The tensors of the settings, which a plan takes after the other inputs.
    pub(crate) held: &'a [&'static str],
}

impl Naming<'_> {
    #[inline]
    pub(crate) fn of(signature: &'static Signature) -> Self {
        Self { signature, held: &[] }
    }

    fn input(self, index: usize) -> Cow<'static, str> {
        match self.signature.inputs.count().and_then(|count| index.checked_sub(count)) {
            Some(index) => self.held[index].into(),
            None => self.signature.inputs.name(index),
        }
    }

    fn output(self, index: usize) -> Cow<'static, str> {
        self.signature.outputs.name(index)
    }
}

#[inline]
fn check_count(what: &str, names: Names, further: &[&str], count: usize) -> Result<()> {
    let expected = match names {
        _ if count.checked_sub(further.len()).is_some_and(|own| names.fits(own)) => return Ok(()),
        Names::These(names) => {
            let names = [names, further].concat();
            format!("{} ({})", names.len(), names.join(", "))
        }
        Names::Numbered(kind) => format!("at least one {kind}"),
    };
    Err(Failure::invalid(what, expected, count))
}

/// A call's tensors.
#[derive(Default)]
pub(crate) struct Views {
    pub(crate) inputs: Vec<TensorRef<'static>>,
    outputs: Vec<Destination<'static>>,
    /// The outputs as the crate takes them, once they have been checked.
    pub(crate) requests: Vec<Output<'static>>,
    shadows: Vec<Shadow>,
}

impl Views {
    /// Fills `inputs` and `requests` with views that do not alias, and returns the pass that takes
    /// them. That is the one in place if the first output replaces an input.
    ///
    /// # Safety
    ///
    /// Each tensor's pointers lead to what it describes. While the views are used, no other thread
    /// writes that memory, or reads the outputs.
    #[inline(always)]
    pub(crate) unsafe fn check(
        &mut self,
        naming: Naming<'_>,
        inputs: &[onednn_rs_tensor],
        outputs: &[onednn_rs_output],
        held: &[SettingTensor<'_>],
    ) -> Result<Pass> {
        // SAFETY: the caller vouches for the memory, and aliasing is checked before a view is used.
        unsafe {
            self.read_inputs(naming, inputs)?;
            self.read_outputs(naming, outputs)?;
        }
        let replaced = self.replaced_input(naming, inputs, outputs)?;
        self.check_apart(naming, inputs, replaced, held)?;

        make_room(&mut self.requests, outputs.len())?;
        self.requests.extend(self.outputs.drain(..).map(Output::from));
        let Some(input) = replaced else { return Ok(naming.signature.pass) };
        self.inputs.remove(input);
        Ok(naming.signature.pass.in_place())
    }

    /// # Safety
    ///
    /// That of [`view::input`].
    #[inline(always)]
    pub(crate) unsafe fn read_inputs(
        &mut self,
        naming: Naming<'_>,
        inputs: &[onednn_rs_tensor],
    ) -> Result<()> {
        check_count("number of inputs", naming.signature.inputs, naming.held, inputs.len())?;
        make_room(&mut self.inputs, inputs.len())?;
        for (index, input) in inputs.iter().enumerate() {
            // SAFETY: the caller's promise carries over.
            unsafe { view::input(input, |view| self.inputs.push(view)) }
                .map_err(|failure| failure.about(naming.input(index)))?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// That of [`view::destination`].
    #[inline(always)]
    unsafe fn read_outputs(
        &mut self,
        naming: Naming<'_>,
        outputs: &[onednn_rs_output],
    ) -> Result<()> {
        check_count("number of outputs", naming.signature.outputs, &[], outputs.len())?;
        make_room(&mut self.outputs, outputs.len())?;
        for (index, output) in outputs.iter().enumerate() {
            // SAFETY: the caller's promise carries over.
            unsafe { view::destination(output, |view| self.outputs.push(view)) }
                .map_err(|failure| failure.about(naming.output(index)))?;
        }
        Ok(())
    }

    /// The input that the first output replaces, if the call is in place.
    #[inline]
    fn replaced_input(
        &self,
        naming: Naming<'_>,
        inputs: &[onednn_rs_tensor],
        outputs: &[onednn_rs_output],
    ) -> Result<Option<usize>> {
        let replaced = naming.signature.replaced.filter(|&index| {
            let input = &self.inputs[index];
            matches!(&self.outputs[0], Destination::Overwrite(output)
                if !inputs[index].is_packed()
                    && Footprint::from(output).coincides(input.into())
                    && output.data_type() == input.data_type())
        });
        let mut others = outputs.iter().enumerate().skip(usize::from(replaced.is_some()));
        let Some((index, _)) = others.find(|(_, output)| output.request == ONEDNN_RS_IN_PLACE)
        else {
            return Ok(replaced);
        };
        let problem = match naming.signature.replaced {
            Some(input) if index == 0 => format!(
                "in place, it must have the address, type and layout of {}",
                naming.input(input)
            ),
            _ => "this output cannot be computed in place".to_owned(),
        };
        Err(Failure::new(ONEDNN_RS_INVALID_ARGUMENT, problem).about(naming.output(index)))
    }

    /// No signature has both many inputs and many outputs, so the loop over the inputs is linear.
    ///
    /// Packed weights are left out: no output can reach them, and asking for their address would unpack them.
    #[inline]
    fn check_apart(
        &mut self,
        naming: Naming<'_>,
        inputs: &[onednn_rs_tensor],
        replaced: Option<usize>,
        held: &[SettingTensor<'_>],
    ) -> Result<()> {
        for tensor in held.iter().filter(|tensor| !tensor.is_packed) {
            if let Some(output) = self.output_over(&tensor.view) {
                return Err(overlapping(naming.output(output), tensor.name));
            }
        }
        for (index, input) in self.inputs.iter().enumerate() {
            if Some(index) != replaced
                && !inputs[index].is_packed()
                && let Some(output) = self.output_over(input)
            {
                return Err(overlapping(naming.output(output), naming.input(index)));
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
            Some((first, second)) => Err(overlapping(naming.output(first), naming.output(second))),
            None => Ok(()),
        }
    }

    /// An output that may overlap the input.
    #[inline]
    fn output_over(&self, input: &TensorRef<'_>) -> Option<usize> {
        self.outputs.iter().position(|output| {
            output.written().is_some_and(|output| overlap::may_overlap(output.into(), input.into()))
        })
    }
}

/// Empties a list, and reserves room for `len` items.
#[inline]
fn make_room<T>(list: &mut Vec<T>, len: usize) -> Result<()> {
    list.clear();
    reserve(list, len)
}

/// Reserves room for `more` items, in a way that cannot abort.
#[inline]
pub(crate) fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    list.try_reserve(more).map_err(|_| {
        Failure::new(ONEDNN_RS_OUT_OF_MEMORY, format_args!("out of memory for a list of {more}"))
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
