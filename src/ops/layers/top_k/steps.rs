//! The steps of top-k, argmax and the gradient. The kernels see the axis last, and its positions as u32.

use super::TopKKey;
use crate::kernel::layers::top_k::Selection;
use crate::ops::layers::Indexed;
use crate::ops::layers::add_at::add_at;
use crate::ops::named::NamedTensors;
use crate::ops::{Call, Pass};
use crate::plan::{Shaped, TILE, Tiling, Whole};
use crate::tensor::resolve_axis;
use crate::{DataType, Error, Result};

/// Every type of index holds a position below this.
const MAX_LEN: usize = 1 << 31;

const ROWS: Tiling = Tiling { heads: 1, tail: 1, budget: Some(TILE) };

pub(in crate::ops::layers) fn indexed(key: TopKKey, call: &Call<'_>) -> Result<Option<Indexed>> {
    if !call.pass.is_backward() {
        return Ok(None);
    }
    let dims = call.outputs[0].spec().layout.dims();
    let count = dims[resolve_axis(key.axis, dims.len())?];
    Ok(Some(Indexed { count, things: "elements along the axis", may_be_none: false }))
}

pub(in crate::ops) fn lower(
    key: TopKKey,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (x, values, indices) = match (&tensors.inputs[..], &tensors.outputs[..]) {
        ([x], [indices]) => (x, None, indices),
        ([x], [values, indices]) => (x, Some(values), indices),
        ([indices, dy], [dx]) => (dx, Some(dy), indices),
        _ => unreachable!("the tensors fit the signature"),
    };
    let (dims, axis) = (key.output_dims(x.dims())?, resolve_axis(key.axis, x.dims().len())?);
    indices.expect_index()?;
    let values = values.map_or(Ok(Shaped::skipped(&dims)), |values| values.checked(&dims))?;
    let indices = indices.checked(&dims)?;
    if x.dims()[axis] > MAX_LEN {
        return Err(Error::unsupported(
            format_args!("a search along over {MAX_LEN} elements"),
            "take the axis in parts",
        ));
    }
    whole.needs_kernels("top-k or argmax")?;

    let last = x.dims().len() - 1;
    let [values, indices] = [values, indices]
        .map(|it| if key.keeps_axis { it } else { it.with_new_axis(axis) }.moved(axis, last));
    match pass.is_backward() {
        true => add_at(whole, [&x.shaped().moved(axis, last), &indices, &values], 1),
        false => select(whole, key, [&x.shaped().moved(axis, last), &values, &indices]),
    }
}

fn select(
    whole: &mut Whole<'_, '_>,
    key: TopKKey,
    tensors @ [x, values, indices]: [&Shaped; 3],
) -> Result<()> {
    if !values.is_wanted() && !indices.is_wanted() {
        return Ok(());
    }
    whole.in_parallel(x.len(), |whole| {
        whole.tiles(tensors, ROWS, |tile, [x, values, indices]| {
            let positions = tile.local(DataType::U32, &indices.dims);
            let workspace =
                tile.local(DataType::I64, &[Selection::workspace_len(key.k, x.dims[1])]);
            tile.run(
                Selection { takes_smallest: key.takes_smallest },
                &[&values, &positions, &workspace],
                &[&x],
            )?;
            if indices.is_skipped { Ok(()) } else { tile.copy(&indices, &positions) }
        })
    })
}
