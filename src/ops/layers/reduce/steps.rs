//! The steps of a reduction, for every layer that has one. y has the rank of x, and 1 for each reduced axis.

use crate::Result;
use crate::kernel::elementwise::Elementwise;
use crate::kernel::rectifier::Class;
use crate::ops::layers::fusion::Extras;
use crate::ops::layers::product::multiply;
use crate::plan::{Descs, Form, Job, Shaped, Whole};
use crate::primitive::Role::{Dst, Src};
use crate::primitive::{Eltwise, Operation, PostOp, Reduction};

/// Longer rows are reduced in groups, and those in groups again, so that a sum does not drift.
const GROUP: usize = 4096;
/// So many fill a vector.
const MIN_COLUMNS: usize = 16;

pub(in crate::ops::layers) fn reduce(
    whole: &mut Whole<'_, '_>,
    function: Reduction,
    x: &Shaped,
    y: &Shaped,
) -> Result<()> {
    if !y.is_wanted() || x.len() == 0 {
        return whole.fill(y, if function == Reduction::Sum { 0.0 } else { f64::NAN });
    }
    if x.len() == y.len() {
        return whole.copy(y, x);
    }
    let mut order = x.order();
    order.sort_by_key(|&axis| x.dims[axis] > 1);
    let (rows, len) = (y.len(), x.len() / y.len());
    let is_reduced = |axis: &usize| x.dims[*axis] != y.dims[*axis];
    let (outer, inner) = order.split_at(order.iter().rposition(is_reduced).expect("one is") + 1);
    let columns: usize = inner.iter().map(|&axis| x.dims[axis]).product();
    let first = outer.iter().position(is_reduced).expect("one is");
    let adds = matches!(function, Reduction::Sum | Reduction::Mean);
    if let Some(kept) = outer
        .iter()
        .rposition(|axis| !is_reduced(axis))
        .filter(|&kept| kept > first && columns == 1)
    {
        // The innermost axes need no copy, and leave less to be copied.
        let mut dims = x.dims.clone();
        order[kept + 1..].iter().for_each(|&axis| dims[axis] = 1);
        let partial = whole.scratch(&dims)?;
        reduce(whole, function, x, &partial)?;
        return reduce(whole, function, &partial, y);
    }
    if adds && columns >= MIN_COLUMNS && len <= GROUP && outer[first..].iter().all(is_reduced) {
        return whole.scoped(|whole| {
            let x = whole.input(&x.permuted(&order), &[rows / columns, len, columns])?;
            let y = whole.output(&y.permuted(&order), &[rows / columns, 1, columns])?;
            sum_columns(whole, [&x, &y], (function == Reduction::Mean).then(|| 1.0 / len as f32))
        });
    }
    // oneDNN has tuned code for the last axis alone. Otherwise the axes keep their order in memory.
    order.sort_by_key(is_reduced);
    whole.scoped(|whole| {
        let x = whole.input(&x.permuted(&order), &[rows, len])?;
        let y = whole.output(&y.permuted(&order), &[rows, 1])?;
        match function {
            Reduction::Max | Reduction::Min => extremes(whole, function, &x, &y),
            Reduction::Mean => in_groups(whole, Reduction::Sum, [&x, &y], Some(1.0 / len as f32)),
            _ => in_groups(whole, function, [&x, &y], None),
        }
    })
}

/// A product with a row of ones, which reads x where it lies.
fn sum_columns(whole: &mut Whole<'_, '_>, [x, y]: [&Shaped; 2], scale: Option<f32>) -> Result<()> {
    let ones = whole.scratch(&[1, 1, x.dims[1]])?;
    whole.fill(&ones, 1.0)?;
    let functions = Vec::from_iter(scale.map(|scale| Eltwise::Linear { scale, shift: 0.0 }));
    multiply(whole, [&ones, x, y], &Extras { functions, ..Extras::default() })
}

/// oneDNN starts from the last finite number, and may skip a NaN. So the greatest class of a row says
/// whether to believe it.
fn extremes(whole: &mut Whole<'_, '_>, function: Reduction, x: &Shaped, y: &Shaped) -> Result<()> {
    let sign = if function == Reduction::Max { 1.0 } else { -1.0 };
    let (found, class, classes) =
        (whole.scratch(&y.dims)?, whole.scratch(&y.dims)?, whole.scratch(&x.dims)?);
    in_groups(whole, function, [x, &found], None)?;
    whole.map(&classes, x, Elementwise::new::<Class>, sign)?;
    in_groups(whole, Reduction::Max, [&classes, &class], None)?;
    whole.formula(y, &[&found, &class], move |[found, class, _]| match class {
        0.0 => f64::from(sign) * f64::NEG_INFINITY,
        1.0 => found,
        _ => f64::NAN,
    })
}

fn in_groups(
    whole: &mut Whole<'_, '_>,
    function: Reduction,
    [x, y]: [&Shaped; 2],
    scale: Option<f32>,
) -> Result<()> {
    let (rows, len) = (x.dims[0], x.dims[1]);
    if len <= GROUP {
        return along_last_axis(whole, function, [x, y], scale);
    }
    let (groups, rest) = (len / GROUP, len % GROUP);
    let partial = whole.scratch(&[rows, len.div_ceil(GROUP)])?;
    let grouped = whole.input(&x.narrow(1, 0, len - rest), &[rows, groups, GROUP])?;
    along_last_axis(
        whole,
        function,
        [&grouped, &partial.narrow(1, 0, groups).with_new_axis(2)],
        None,
    )?;
    match rest {
        0 => {}
        1 => whole.copy(&partial.narrow(1, groups, 1), &x.narrow(1, len - 1, 1))?,
        _ => along_last_axis(
            whole,
            function,
            [&x.narrow(1, len - rest, rest), &partial.narrow(1, groups, 1)],
            None,
        )?,
    }
    in_groups(whole, function, [&partial, y], scale)
}

fn along_last_axis(
    whole: &mut Whole<'_, '_>,
    function: Reduction,
    [x, y]: [&Shaped; 2],
    scale: Option<f32>,
) -> Result<()> {
    let describe = |descs: &Descs| {
        let scaling = scale.map(|scale| PostOp::Eltwise(Eltwise::Linear { scale, shift: 0.0 }));
        Operation::reduction(function, &descs[Src(0)], &descs[Dst]).then(scaling)
    };
    let cut = (0..x.rank() - 1).max_by_key(|&axis| x.dims[axis]);
    whole.run(Job::new(&describe).read(Src(0), x, Form::RowMajor, cut).write(
        Dst,
        y,
        Form::RowMajor,
        cut,
    ))
}

pub(in crate::ops::layers) fn spread_mean(
    whole: &mut Whole<'_, '_>,
    dy: &Shaped,
    dx: &Shaped,
) -> Result<()> {
    if !dx.is_wanted() {
        return Ok(());
    }
    let (share, terms) = (whole.scratch(&dy.dims)?, (dx.len() / dy.len()) as f64);
    whole.formula(&share, &[dy], move |[dy, ..]| dy / terms)?;
    whole.copy(dx, &share)
}

pub(super) fn spread_extreme(
    whole: &mut Whole<'_, '_>,
    function: Reduction,
    [x, dy, dx]: [&Shaped; 3],
) -> Result<()> {
    if !dx.is_wanted() {
        return Ok(());
    }
    let (y, ties, is_extreme) =
        (whole.scratch(&dy.dims)?, whole.scratch(&dy.dims)?, whole.scratch(&x.dims)?);
    reduce(whole, function, x, &y)?;
    whole.formula(&is_extreme, &[x, &y], |[x, y, _]| f64::from(x == y))?;
    reduce(whole, Reduction::Sum, &is_extreme, &ties)?;
    whole.formula(dx, &[&is_extreme, dy, &ties], |[is_extreme, dy, ties]| is_extreme * dy / ties)
}
