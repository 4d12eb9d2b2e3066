//! A prepared call.

use std::fmt;
use std::sync::Arc;

use super::keyed::Key;
use super::{Call, KeyedProgram};
use crate::plan::{Needs, Scalars};
use crate::{Output, Result, TensorRef};

/// One pass of an operator, prepared for tensors of given types and layouts.
///
/// Running a plan skips the cache. It may be cloned cheaply, run from many threads at once, and
/// kept after its context is gone.
///
/// ```
/// use onednn::{Pass, Softmax, TensorMut, TensorRef};
///
/// let (logits, mut probabilities) = ([0.0_f32; 20], [0.0_f32; 20]);
/// let x = TensorRef::new(&logits, &[2, 10])?;
/// let mut y = TensorMut::new(&mut probabilities, &[2, 10])?;
///
/// let plan = Softmax::new(-1).plan(Pass::Forward, &[x], &[y.overwrite()])?;
/// println!("{} runs it, since {}", plan.implementation(), plan.reason());
/// plan.run(&[x], &mut [y.overwrite()])?;
/// assert_eq!(probabilities, [0.1; 20]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan {
    pub(super) keyed: Arc<KeyedProgram>,
    pub(super) scalars: Scalars,
    /// The bytes of packed weights that had another layout when the plan was made.
    pub(super) repacked_size: usize,
    pub(super) needs: Needs,
}

impl Plan {
    /// Runs on tensors with the types, layouts and requests that the plan was made for.
    /// The tensors that the operator holds come after the other inputs: a softmax's bias, mask,
    /// lengths and temperatures; a layer's bias and then its residual; a norm's scale and
    /// then its shift; or an attention's bias, mask and lengths. Only an attention's backward passes take a bias, and
    /// none takes a residual or a shift.
    ///
    /// The plan of an attention also takes other dims and layouts, as long as D and Dv stay. Its scratch and
    /// its threads then follow those, and so may its number of cached keys.
    pub fn run(&self, inputs: &[TensorRef<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        let Key { operator, pass, held, .. } = self.keyed.key;
        let call = Call { operator, pass, held, inputs, outputs, scalars: self.scalars };
        call.run_on(&self.keyed)
    }

    /// The code that runs, in order and joined by ` + `: oneDNN's names, such as `jit:avx2`, and
    /// ours, which start with `native:`. It is `none` if there is nothing to do.
    pub fn implementation(&self) -> &str {
        &self.keyed.program.report.implementation
    }

    /// Why that code was chosen, for people to read.
    pub fn reason(&self) -> &str {
        self.keyed.program.report.reason
    }

    /// Whether elements move from one memory format into another.
    pub fn reorders(&self) -> bool {
        self.keyed.program.report.reorders || self.repacked_size > 0
    }

    /// The bytes of tensors that a run copies through scratch, for the sake of their type, layout
    /// or request. Packed weights count if they had another layout when the plan was made.
    pub fn copied_size(&self) -> usize {
        self.keyed.program.report.staged_size.saturating_add(self.repacked_size)
    }

    /// The bytes of scratch that a run needs.
    pub fn scratch_size(&self) -> usize {
        self.needs.scratch_size
    }

    /// The most threads that a run uses. Small work takes one.
    pub fn threads(&self) -> usize {
        self.needs.threads
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("pass", &self.keyed.key.pass)
            .field("implementation", &self.implementation())
            .field("reason", &self.reason())
            .field("reorders", &self.reorders())
            .field("threads", &self.threads())
            .finish()
    }
}
