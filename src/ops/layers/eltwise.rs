//! An element-wise primitive as a step of its own, for the layers that `Backend::OneDnn` composes.

use crate::Result;
use crate::plan::{Descs, Form, Job, Shaped, Whole};
use crate::primitive::Role::{Dst, Src};
use crate::primitive::{Eltwise, Operation};

/// Returns the function of x, in new scratch.
pub(super) fn eltwise(whole: &mut Whole<'_, '_>, function: Eltwise, x: &Shaped) -> Result<Shaped> {
    let y = whole.scratch(&x.dims)?;
    whole.scoped(|whole| {
        let (x, y) = (whole.input(x, &[x.len()])?, whole.output(&y, &[x.len()])?);
        let describe =
            |descs: &Descs| Operation::eltwise_forward(function, &descs[Src(0)], &descs[Dst]);
        let job = Job::new(&describe).read(Src(0), &x, Form::Precise, Some(0));
        whole.run(job.write(Dst, &y, Form::Precise, Some(0)))
    })?;
    Ok(y)
}
