//! One use of an operator.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use super::{Operator, Pass, Plan, bounds, cross_entropy, softmax};
use crate::plan::Scalars;
use crate::{Context, Error, Output, Result, TensorRef};

pub(super) struct Call<'a> {
    pub(super) operator: Operator,
    pub(super) pass: Pass,
    pub(super) inputs: &'a [TensorRef<'a>],
    /// Borrowed exclusively by whoever runs the call.
    pub(super) outputs: &'a [Output<'a>],
    /// They are no part of the key.
    pub(super) scalars: Scalars,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(
        operator: Operator,
        pass: Pass,
        inputs: &'a [TensorRef<'a>],
        outputs: &'a [Output<'a>],
    ) -> Self {
        Self { operator, pass, inputs, outputs, scalars: Scalars::default() }
    }

    /// Arguments are validated when a plan is built, so a call that finds one needs no more checks
    /// than those of what the key leaves out.
    pub(super) fn run(&self, context: Option<&Context>) -> Result<()> {
        self.check_outputs()?;
        or_global(context)?.run(self)
    }

    pub(super) fn plan(&self, context: Option<&Context>) -> Result<Plan> {
        self.check_outputs()?;
        or_global(context)?.plan(self)
    }

    #[inline(always)]
    pub(super) fn check_outputs(&self) -> Result<()> {
        for (index, output) in self.outputs.iter().enumerate() {
            output.check(index == 0 && self.pass.is_in_place())?;
        }
        Ok(())
    }

    /// Checks the values of inputs, where an operator restricts them. Returns the scalars to run with,
    /// if those values change them.
    #[inline]
    pub(super) fn check_values(&self) -> Result<Option<Scalars>> {
        match self.operator {
            Operator::Softmax(key) if key.restricts_values() => {
                softmax::check_values(key, self).map(|()| None)
            }
            Operator::CrossEntropy(key) => cross_entropy::count_labels(key, self).map(Some),
            _ => Ok(None),
        }
    }
}

#[inline]
fn or_global(context: Option<&Context>) -> Result<&Context> {
    match context {
        Some(context) => Ok(context),
        None => Context::global(),
    }
}

impl Hash for Call<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.operator.hash(state);
        self.pass.hash(state);
        for input in self.inputs {
            input.spec().hash(state);
        }
        for output in self.outputs {
            output.spec().hash(state);
            output.request().hash(state);
        }
    }
}

/// Lends any number of outputs as a slice, in a list that the thread reuses.
pub(super) fn with_outputs<'a>(
    outputs: impl IntoIterator<Item = impl Into<Output<'a>>>,
    work: impl FnOnce(&mut [Output<'a>]) -> Result<()>,
) -> Result<()> {
    const KEPT_OUTPUTS: usize = 4096;
    thread_local! {
        static SPARE: Cell<Vec<Output<'static>>> = const { Cell::new(Vec::new()) };
    }

    let mut list: Vec<Output<'a>> = SPARE.try_with(Cell::take).unwrap_or_default();
    for output in outputs {
        if list.len() == list.capacity() {
            grow(&mut list)?;
        }
        list.push(output.into());
    }
    let result = work(&mut list);
    if list.capacity() <= KEPT_OUTPUTS {
        // Collecting in place keeps the allocation, and sheds the lifetime with the elements.
        let emptied = list.into_iter().map_while(|_| None).collect();
        let _ = SPARE.try_with(|spare| spare.set(emptied));
    }
    result
}

/// The outputs come from an iterator, which may never end.
#[cold]
fn grow(list: &mut Vec<Output<'_>>) -> Result<()> {
    bounds::check_pieces(list.len() + 1)?;
    list.try_reserve(1).map_err(|_| Error::OutOfMemory { bytes: 2 * size_of_val(&list[..]) })
}
