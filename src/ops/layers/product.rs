//! The steps of a product of matrices, for every layer that is one.

use super::blocks::in_blocks;
use super::few_rows::{has_dense_columns, has_few_rows, on_columns, on_panels};
use super::fusion::{Extras, RESIDUAL};
use super::reduce::reduce;
use crate::kernel::layers::matrices::TinyProducts;
use crate::plan::{Descs, Form, Job, Shaped, TILE, Tiling, Whole, check_chunks};
use crate::primitive::Role::{Bias, Dst, Src, Weights};
use crate::primitive::{INT_LIMIT, MAX_SUMMED_TERMS, Operation, Reduction};
use crate::{Backend, Result};

/// Computes c = a·b. All three have one rank, and the batch dims of a and b broadcast to those of c.
pub(super) fn multiply(
    whole: &mut Whole<'_, '_>,
    [a, b, c]: [&Shaped; 3],
    extras: &Extras,
) -> Result<()> {
    if !c.is_wanted() {
        return Ok(());
    }
    let (batch, &[rows, columns]) = c.dims.split_last_chunk().expect("it is a matrix");
    let terms = a.dims[a.rank() - 1];
    if terms == 0 {
        // oneDNN would write nothing for an empty sum. A single term of 0 takes its place, so that the extras
        // still apply.
        let [a, b] =
            [[rows, 1], [1, columns]].map(|matrix| Shaped::zeros(&[batch, &matrix].concat()));
        return multiply(whole, [&a, &b, c], extras);
    }
    let has_one_b = b.len() == terms * columns;
    if !has_one_b
        && whole.backend() != Backend::OneDnn
        && extras.is_empty()
        && is_tiny([rows, terms, columns])
    {
        return on_kernels(whole, [a, b, c]);
    }
    let last = c.rank() - 1;
    if c.stride(last - 1) == 1 && c.stride(last) > 1 && extras.is_empty() && !extras.is_packed {
        // oneDNN writes only rows, so it gets the transposed product.
        return multiply(whole, [&b.transposed(), &a.transposed(), &c.transposed()], extras);
    }
    // If all matrices share one b, their rows form a single matrix. Otherwise only the batch axes of length 1
    // are dropped.
    let simplified = |shaped: &Shaped| {
        let (own, &[rows, columns]) = shaped.dims.split_last_chunk().expect("it is a matrix");
        let kept = (0..batch.len()).filter(|&axis| batch[axis] > 1).map(|axis| own[axis]);
        match has_one_b {
            true => vec![shaped.len() / columns, columns],
            false => kept.chain([rows, columns]).collect(),
        }
    };
    let bias = extras.bias.as_ref().map(|bias| bias.with_rank(c.rank()));
    whole.scoped(|whole| {
        let (a, b) = (whole.input(a, &simplified(a))?, whole.input(b, &simplified(b))?);
        let c = whole.output(c, &simplified(c))?;
        let residual =
            extras.residual.as_ref().map(|residual| whole.input(residual, &c.dims)).transpose()?;
        let bias = bias.map(|bias| whole.input(&bias, &simplified(&bias))).transpose()?;
        let extras = Extras { bias, residual, ..extras.clone() };
        let is_vast = |shaped: &Shaped| shaped.len() / shaped.dims[0] > INT_LIMIT / 2;
        match c.rank() > 3 && [&a, &b, &c].into_iter().any(is_vast) {
            true => one_by_one(whole, [&a, &b, &c], &extras),
            false => in_slices(whole, [&a, &b, &c], extras),
        }
    })
}

/// Whether a product takes fewer vector multiplications than oneDNN needs, in time, just to start each matrix
/// of a batch.
fn is_tiny([rows, terms, columns]: [usize; 3]) -> bool {
    const STEPS: usize = 256;
    const VECTOR: usize = 16;
    let steps = match columns {
        1 => [rows, terms.div_ceil(VECTOR) + 4, 1],
        _ => [rows.next_multiple_of(4), terms, columns.div_ceil(VECTOR)],
    };
    steps.into_iter().fold(1, usize::saturating_mul) <= STEPS
}

fn on_kernels(whole: &mut Whole<'_, '_>, [a, b, c]: [&Shaped; 3]) -> Result<()> {
    whole.prefers_kernels("oneDNN's cost for each matrix would dominate");
    whole.in_parallel(c.len().saturating_mul(a.dims[a.rank() - 1]), |whole| {
        whole.tiles(
            [c, a, b],
            Tiling { heads: 2, tail: 2, budget: Some(TILE) },
            |tile, [c, a, b]| {
                if c.dims[3] == 1 {
                    tile.run(TinyProducts::Column, &[&c.transposed()], &[&a, &b.transposed()])
                } else if a.stride(2) == 1 {
                    tile.run(TinyProducts::TransposedLeft, &[&c], &[&a.transposed(), &b])
                } else {
                    tile.run(TinyProducts::Plain, &[&c], &[&a, &b])
                }
            },
        )
    })
}

/// Takes each position of the first batch axis alone, so that the next axis can be cut.
fn one_by_one(whole: &mut Whole<'_, '_>, [a, b, c]: [&Shaped; 3], extras: &Extras) -> Result<()> {
    let matrices: usize = c.dims[..c.rank() - 2].iter().product();
    let largest = [a, b, c]
        .map(|shaped| shaped.dims[c.rank() - 2..].iter().product::<usize>())
        .into_iter()
        .fold(0, usize::max);
    let chunks = matrices.saturating_mul(largest) / (INT_LIMIT / 2);
    check_chunks(chunks, "a product", "take its batch in parts")?;
    (0..c.dims[0]).try_for_each(|index| {
        let at = |shaped: &Shaped| shaped.narrow(0, index.min(shaped.dims[0] - 1), 1);
        let (bias, residual) = (extras.bias.as_ref().map(at), extras.residual.as_ref().map(at));
        multiply(whole, [&at(a), &at(b), &at(c)], &Extras { bias, residual, ..extras.clone() })
    })
}

/// Cuts the product along its terms if their sum would drift, or if b is too large. The last slice adds the sum
/// of the others as its residual.
fn in_slices(whole: &mut Whole<'_, '_>, [a, b, c]: [&Shaped; 3], extras: Extras) -> Result<()> {
    let (last, terms) = (a.rank() - 1, a.dims[a.rank() - 1]);
    let per_term = if b.rank() > 2 { b.len() / b.dims[0] } else { b.len() } / terms;
    let len = MAX_SUMMED_TERMS.min(INT_LIMIT / 2 / per_term).max(1);
    if terms <= len {
        return one_primitive(whole, [a, b, c], &extras);
    }
    check_chunks(
        terms.div_ceil(len),
        &format!("a product over {terms} terms"),
        "take it in parts",
    )?;
    let partial = whole.scratch(&c.dims)?;
    whole.copy(&partial, &extras.residual.unwrap_or(Shaped::zeros(&c.dims)))?;
    let finish = Extras { residual: Some(partial.clone()), is_packed: false, ..extras };
    (0..terms).step_by(len).try_for_each(|start| {
        let len = len.min(terms - start);
        let (a, b) = (a.narrow(last, start, len), b.narrow(last - 1, start, len));
        match start + len == terms {
            true => one_primitive(whole, [&a, &b, c], &finish),
            false => {
                one_primitive(whole, [&a, &b, &partial.accumulating(true)], &Extras::default())
            }
        }
    })
}

fn one_primitive(
    whole: &mut Whole<'_, '_>,
    [a, b, c]: [&Shaped; 3],
    extras: &Extras,
) -> Result<()> {
    let cut = |shaped: &Shaped| (shaped.dims[0] == c.dims[0]).then_some(0);
    let describe = |descs: &Descs| {
        Operation::matmul(&descs[Src(0)], &descs[Weights], descs.get(Bias), &descs[Dst])
            .attributes(extras.attributes(descs.get(RESIDUAL)))
    };
    let is_narrow = extras.has_narrow_residual(a, c.dims[c.rank() - 1]);
    let residual_form = if is_narrow { Form::RowMajor } else { Form::Precise };
    let job = |b_form| {
        Job::new(&describe)
            .write(Dst, c, Form::Strided, Some(0))
            .read(Src(0), a, Form::Strided, cut(a))
            .read(Weights, b, b_form, cut(b).filter(|_| b.rank() > 2))
            .read(Bias, &extras.bias, Form::Precise, extras.bias.as_ref().and_then(cut))
            .read(RESIDUAL, &extras.residual, residual_form, Some(0))
            .multiplying(&[c.len(), a.dims[a.rank() - 1]])
            .taking_sum()
            .taking_narrow_weights()
    };
    let [panels, plain] = [Form::Panels, Form::Strided].map(job);
    let may_pack = extras.is_packed && b.rank() == 2;
    let has_few_rows = has_few_rows(whole.backend(), [a, b]);
    match may_pack.then(|| whole.packed_desc(&panels, &plain)).flatten() {
        Some(desc) if has_few_rows => on_panels(whole, [a, b, c], &desc, extras),
        None if has_few_rows && has_dense_columns(b) => on_columns(whole, [a, b, c], extras),
        Some(_) => whole.run(panels),
        None if whole.backend() != Backend::OneDnn && whole.is_tuned(&plain) == Some(false) => {
            in_blocks(whole, [a, b, c], extras)
        }
        None => whole.run(plain),
    }
}

/// Computes c = a·b, summed over the batch axes on which c has length 1.
pub(super) fn multiply_and_sum(whole: &mut Whole<'_, '_>, [a, b, c]: [&Shaped; 3]) -> Result<()> {
    let (own, matrix) = c.dims.split_at(c.rank() - 2);
    let joint = |axis: usize| if a.dims[axis] == 1 { b.dims[axis] } else { a.dims[axis] };
    let batch = Vec::from_iter((0..own.len()).map(joint));
    if batch == own || !c.is_wanted() {
        return multiply(whole, [a, b, c], &Extras::default());
    }
    if a.len() == 0 || b.len() == 0 {
        return whole.fill(c, 0.0);
    }
    whole.scoped(|whole| {
        if own.iter().all(|&dim| dim == 1) && a.dims[..own.len()] == b.dims[..own.len()] {
            // The whole batch is summed, so it can be one product with longer sums.
            let terms = b.len() / matrix[1];
            let a = whole.input(&a.transposed(), &[terms, matrix[0]])?.transposed();
            let (b, c) = (whole.input(b, &[terms, matrix[1]])?, whole.output(c, matrix)?);
            return multiply(whole, [&a, &b, &c], &Extras::default());
        }
        let each = whole.scratch(&[&batch, matrix].concat())?;
        multiply(whole, [a, b, &each], &Extras::default())?;
        reduce(whole, Reduction::Sum, &each, c)
    })
}
