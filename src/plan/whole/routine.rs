//! Makes a program of one routine.

use super::steps::Whole;
use crate::plan::routine::{Performer, RoutineCall};
use crate::primitive::{Operation, Primitive};
use crate::{Error, Result};

impl Whole<'_, '_> {
    /// Makes `routine` all that the program runs. It gets each call that has something to write.
    pub(crate) fn routine(
        &mut self,
        name: &'static str,
        routine: impl Fn(&RoutineCall<'_>, Performer<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let draft = &mut self.builder.draft;
        draft.name(name.into());
        draft.footprint += size_of_val(&routine);
        draft.report.threads = self.max_threads;
        draft.routine = Some(Box::new(routine));
    }

    /// Makes a primitive that each of a routine's threads runs on its own.
    pub(crate) fn routine_primitive(&mut self, operation: Operation) -> Result<Primitive> {
        let primitive = self.builder.draft.primitive(operation, 1)?;
        self.builder.draft.name(primitive.desc().implementation().to_owned().into());
        Ok(primitive)
    }

    /// Does the same, but refuses reference code.
    pub(crate) fn tuned_routine_primitive(&mut self, operation: Operation) -> Result<Primitive> {
        match self
            .builder
            .draft
            .primitive(operation.clone(), 1)?
            .desc()
            .implementation()
            .starts_with("ref")
        {
            true => Err(Error::unsupported("reference code", "our kernels are faster")),
            false => self.routine_primitive(operation),
        }
    }
}
