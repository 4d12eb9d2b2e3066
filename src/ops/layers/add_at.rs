//! The gradient of an operator that picks elements, and tells their indices.

use super::pooling::has_inner;
use crate::kernel::MAX_TERMS;
use crate::kernel::layers::add_at::{AddingAt, AddingInBands};
use crate::plan::{Shaped, TILE, Tiling, Whole};
use crate::{DataType, Result};

/// Makes each element of dx the sum of the elements of dy whose indices name it along the last axis. At most `overlap` do.
pub(super) fn add_at(
    whole: &mut Whole<'_, '_>,
    tensors @ [dx, indices, dy]: [&Shaped; 3],
    overlap: usize,
) -> Result<()> {
    if !dx.is_wanted() || indices.len() == 0 {
        return whole.fill(dx, 0.0);
    }
    let (is_long, work) = (overlap > MAX_TERMS, dx.len().max(indices.len()));
    let is_direct =
        !is_long && !dx.accumulates() && [dx, dy].iter().all(|it| it.data_type() == DataType::F32);
    let has_channels = dx.rank() == 3 && dx.dims[1] > 1;
    if is_direct && has_channels && tensors.into_iter().all(Shaped::is_channels_last) {
        let [dx, indices, dy] = &tensors.map(Shaped::transposed);
        let kernel = AddingInBands::new(dx.dims[0], whole.threads_for(work));
        let threads = whole.threads_for(work).min(dx.dims[0] * kernel.bands);
        return whole.undivided(kernel, threads, 0, dx, &[indices, dy]);
    }
    let tiling = Tiling { heads: 2, tail: 1, budget: Some(TILE) };
    whole.in_parallel(work, |whole| {
        whole.tiles(tensors, tiling, |tile, parts| {
            let along_rows = !has_inner(&parts[0], 1);
            let [dx, indices, dy] =
                parts.map(|part| if along_rows { part } else { part.transposed() });
            let totals = if is_long { tile.local(DataType::F64, &dx.dims) } else { dx.clone() };
            tile.run(AddingAt { along_rows }, &[&totals], &[&indices, &dy])?;
            if is_long { tile.copy(&dx, &totals) } else { Ok(()) }
        })
    })
}
