//! The steps of a reduction, for every layer that has one. y has the rank of x, and 1 for each reduced axis.
//!
//! A reduction takes one axis at a time. It takes a long axis in groups, which threads share and which keep a
//! sum from drifting.

use crate::kernel::layers::Folding;
use crate::kernel::layers::reduce::{Reducing, Summand};
use crate::kernel::layers::spread::{ExtremeGradient, MeanGradient, Quotient, Repeated};
use crate::ops::layers::spread::spread_alone;
use crate::plan::{Descs, Form, Job, Shaped, TILE, Tiling, Whole};
use crate::primitive::Role::{Dst, Src};
use crate::primitive::{Eltwise, Operation, PostOp, Reduction};
use crate::{Backend, Result};

/// The most rows whose columns are reduced in one go.
const ROWS_IN_A_GROUP: usize = 256;
const TERMS_FOR_ONEDNN: usize = 4096;

pub(in crate::ops::layers) fn reduce(
    whole: &mut Whole<'_, '_>,
    function: Reduction,
    x: &Shaped,
    y: &Shaped,
) -> Result<()> {
    if !y.is_wanted() || x.len() == 0 {
        return whole.fill(y, if function == Reduction::Sum { 0.0 } else { f64::NAN });
    }
    let (folding, terms) = match function {
        Reduction::Max => (Folding::Max, 1),
        Reduction::Min => (Folding::Min, 1),
        Reduction::Mean => (Folding::Sum, x.len() / y.len()),
        _ => (Folding::Sum, 1),
    };
    whole.scoped(|whole| {
        FoldStep { folding, divisor: terms as f32, ..FoldStep::sum(Summand::Element, None) }
            .all(whole, x, y)
    })
}

/// How many narrow rows to lay side by side, so that they fill whole vectors. It is 1 if that does not pay.
pub(in crate::ops::layers) fn side_by_side(rows: usize, len: usize) -> usize {
    const VECTOR: usize = 16;
    let copies = VECTOR * (VECTOR / len).max(1);
    if len < 4 * VECTOR && rows >= VECTOR * copies { copies } else { 1 }
}

#[derive(Clone)]
pub(super) struct FoldStep {
    folding: Folding,
    summand: Summand,
    divisor: f32,
    /// They have the dims of y, for a summand that asks for them.
    extremes: Option<Shaped>,
}

impl FoldStep {
    pub(super) fn sum(summand: Summand, extremes: Option<&Shaped>) -> Self {
        Self { folding: Folding::Sum, summand, divisor: 1.0, extremes: extremes.cloned() }
    }

    pub(super) fn all(&self, whole: &mut Whole<'_, '_>, x: &Shaped, y: &Shaped) -> Result<()> {
        let reduced = Vec::from_iter((0..x.rank()).filter(|&axis| x.dims[axis] != y.dims[axis]));
        let x = &x.merged(&reduced);
        let Some(&axis) = reduced.iter().max_by_key(|&&axis| x.dims[axis]) else {
            return match self.summand {
                Summand::Element => whole.copy(y, x),
                _ => {
                    self.with_new_axis(0).along(whole, 0, &x.with_new_axis(0), &y.with_new_axis(0))
                }
            };
        };
        let (len, is_onednn) = (x.dims[axis], whole.backend() == Backend::OneDnn);
        let is_inner = |&other: &usize| (1..x.stride(axis)).contains(&x.stride(other));
        let inner: usize = (0..x.rank()).filter(is_inner).map(|other| x.dims[other]).product();
        let (group, copies) = match inner {
            _ if is_onednn && self.extremes.is_none() => (TERMS_FOR_ONEDNN, 1),
            1 => (TILE.next_multiple_of(x.block(axis)), 1),
            _ if inner == x.stride(axis) => (ROWS_IN_A_GROUP, side_by_side(len, inner)),
            _ => (ROWS_IN_A_GROUP, 1),
        };
        if len <= group && copies == 1 && x.len() / len == y.len() {
            return self.along(whole, axis, x, y);
        }

        // With rows side by side, a group is every `copies`-th position. Otherwise it is neighbouring
        // positions.
        let piece = if copies > 1 { copies } else { group.min(len) };
        let (pieces, rest) = (len / piece, len % piece);
        let (groups, of_rest) = if copies > 1 { (copies, rest) } else { (pieces, rest.min(1)) };
        let mut dims = x.dims.clone();
        dims[axis] = groups + of_rest;
        let (partial, first) =
            (whole.scratch_like(x, &dims)?, Self { divisor: 1.0, ..self.clone() });
        let of_groups =
            partial.narrow(axis, 0, groups).with_new_axis(axis + usize::from(copies == 1));
        first.with_new_axis(axis).all(whole, &x.pieces(axis, pieces, piece, piece), &of_groups)?;
        if rest > 0 {
            first.all(
                whole,
                &x.narrow(axis, len - rest, rest),
                &partial.narrow(axis, groups, of_rest),
            )?;
        }
        Self { summand: Summand::Element, extremes: None, ..*self }.all(whole, &partial, y)
    }

    fn with_new_axis(&self, axis: usize) -> Self {
        Self { extremes: self.extremes.as_ref().map(|all| all.with_new_axis(axis)), ..*self }
    }

    fn along(&self, whole: &mut Whole<'_, '_>, axis: usize, x: &Shaped, y: &Shaped) -> Result<()> {
        let extremes = self.extremes.clone().unwrap_or(Shaped::skipped(&y.dims));
        let [x, y, extremes] = &[x, y, &extremes].map(|tensor| tensor.moved(axis, x.rank() - 1));
        if whole.backend() == Backend::OneDnn && self.extremes.is_none() {
            return whole.scoped(|whole| self.on_onednn(whole, x, y));
        }
        let Self { folding, summand, divisor, .. } = *self;
        let tiling = Tiling { heads: 2, tail: 1, budget: None };
        whole.in_parallel(x.len(), |whole| {
            whole.tiles([x, y, extremes], tiling, |tile, [x, y, extremes]| {
                let is_along_rows = !(1..x.stride(2)).contains(&x.stride(1));
                let x = if is_along_rows { x } else { x.transposed() };
                let kernel = Reducing { folding, summand, is_along_rows, divisor };
                tile.run(kernel, &[&y.transposed()], &[&x, &extremes.transposed()])
            })
        })
    }

    /// oneDNN's reduction has tuned code for the last axis alone.
    fn on_onednn(&self, whole: &mut Whole<'_, '_>, x: &Shaped, y: &Shaped) -> Result<()> {
        let (x, y) =
            (whole.input(x, &[y.len(), x.len() / y.len()])?, whole.output(y, &[y.len(), 1])?);
        let function = match self.folding {
            Folding::Sum => Reduction::Sum,
            Folding::Max => Reduction::Max,
            Folding::Min => Reduction::Min,
        };
        let scaling = PostOp::Eltwise(Eltwise::Linear { scale: 1.0 / self.divisor, shift: 0.0 });
        let describe = |descs: &Descs| {
            let reduction = Operation::reduction(function, &descs[Src(0)], &descs[Dst]);
            reduction.then((self.divisor != 1.0).then(|| scaling.clone()))
        };
        let job = Job::new(&describe).read(Src(0), &x, Form::RowMajor, Some(0));
        whole.run(job.write(Dst, &y, Form::RowMajor, Some(0)))
    }
}

/// Computes the gradient of a reduction. Only that of a maximum or minimum reads x.
pub(in crate::ops::layers) fn reduce_backward(
    whole: &mut Whole<'_, '_>,
    function: Reduction,
    [x, dy, dx]: [&Shaped; 3],
) -> Result<()> {
    if !dx.is_wanted() {
        return Ok(());
    }
    if function == Reduction::Sum {
        return repeat(whole, dy, dx);
    }
    let share = &whole.scratch_like(dx, &dy.dims)?;
    if function == Reduction::Mean {
        let formula = MeanGradient((dx.len() / dy.len()) as f32);
        spread_alone(whole, formula, share, &[dy])?;
        return repeat(whole, share, dx);
    }
    let extremes = &whole.scratch_like(dx, &dy.dims)?;
    reduce(whole, function, x, extremes)?;
    whole.scoped(|whole| FoldStep::sum(Summand::Tie, Some(extremes)).all(whole, x, share))?;
    spread_alone(whole, Quotient, share, &[dy, share])?;
    spread_alone(whole, ExtremeGradient, dx, &[x, extremes, share])
}

fn repeat(whole: &mut Whole<'_, '_>, dy: &Shaped, dx: &Shaped) -> Result<()> {
    match whole.backend() {
        Backend::OneDnn => whole.copy(dx, dy),
        _ => spread_alone(whole, Repeated, dx, &[dy]),
    }
}
