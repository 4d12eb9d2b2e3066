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
const SHORT_ROW: usize = 128;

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
    // From the outermost axis in memory.
    let mut order = x.order();
    order.sort_by_key(|&axis| x.dims[axis] > 1);
    let is_reduced = |axis: &usize| x.dims[*axis] != y.dims[*axis];
    let runs = Vec::from_iter(order.chunk_by(|a, b| is_reduced(a) == is_reduced(b)));
    let (innermost, is_one_run) =
        (runs[runs.len() - 1], runs.iter().filter(|run| is_reduced(&run[0])).count() == 1);
    if is_reduced(&innermost[0]) && !is_one_run {
        // Those axes need no copy, and leave less to be copied.
        let mut dims = x.dims.clone();
        innermost.iter().for_each(|&axis| dims[axis] = 1);
        let partial = whole.scratch(&dims)?;
        reduce(whole, function, x, &partial)?;
        return reduce(whole, function, &partial, y);
    }

    let (rows, len) = (y.len(), x.len() / y.len());
    let columns: usize = innermost.iter().map(|&axis| y.dims[axis]).product();
    let scale = (function == Reduction::Mean).then(|| 1.0 / len as f32);
    let adds = matches!(function, Reduction::Sum | Reduction::Mean);
    // oneDNN's reduction has tuned code for the last axis alone, and is slow on short rows.
    let is_product = adds && is_one_run && len <= GROUP && columns >= MIN_COLUMNS;
    let columns = if is_product { columns } else { 1 };
    if !is_product {
        order.sort_by_key(is_reduced);
    }
    whole.scoped(|whole| {
        let x = whole.input(&x.permuted(&order), &[rows / columns, len, columns])?;
        let y = whole.output(&y.permuted(&order), &[rows / columns, 1, columns])?;
        if is_product || (adds && len <= SHORT_ROW && rows >= MIN_COLUMNS) {
            return multiply_by_ones(whole, [&x, &y], scale);
        }
        let (x, y) = (whole.input(&x, &[rows, len])?, whole.output(&y, &[rows, 1])?);
        match adds {
            true => in_groups(whole, Reduction::Sum, [&x, &y], scale),
            false => extremes(whole, function, &x, &y),
        }
    })
}

/// Sums the middle one of three axes, and reads x where it lies.
fn multiply_by_ones(
    whole: &mut Whole<'_, '_>,
    [x, y]: [&Shaped; 2],
    scale: Option<f32>,
) -> Result<()> {
    let ones = whole.scratch(&[1, 1, x.dims[1]])?;
    whole.fill(&ones, 1.0)?;
    let functions = Vec::from_iter(scale.map(|scale| Eltwise::Linear { scale, shift: 0.0 }));
    let extras = &Extras { functions, ..Extras::default() };
    match x.dims[2] {
        1 => multiply(whole, [&x.transposed(), &ones.transposed(), y], extras),
        _ => multiply(whole, [&ones, x, y], extras),
    }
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
