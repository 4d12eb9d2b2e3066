//! The gradient of an operator that picks elements, and tells their indices.

use super::pooling::has_inner;
use crate::kernel::MAX_TERMS;
use crate::kernel::layers::positions::AddingAt;
use crate::plan::{Shaped, TILE, Tiling, Whole};
use crate::{DataType, Result};

/// Makes each element of dx the sum of the elements of dy whose indices name it along the last axis. At most `overlap` do.
pub(super) fn add_at(
    whole: &mut Whole<'_, '_>,
    tensors @ [dx, indices, _]: [&Shaped; 3],
    overlap: usize,
) -> Result<()> {
    if !dx.is_wanted() || indices.len() == 0 {
        return whole.fill(dx, 0.0);
    }
    let tiling = Tiling { heads: 2, tail: 1, budget: Some(TILE) };
    whole.in_parallel(dx.len().max(indices.len()), |whole| {
        whole.tiles(tensors, tiling, |tile, parts| {
            let along_rows = !has_inner(&parts[0], 1);
            let [dx, indices, dy] =
                parts.map(|part| if along_rows { part } else { part.transposed() });
            let is_long = overlap > MAX_TERMS;
            let totals = if is_long { tile.local(DataType::F64, &dx.dims) } else { dx.clone() };
            tile.run(AddingAt { along_rows }, &[&totals], &[&indices, &dy])?;
            if is_long { tile.copy(&dx, &totals) } else { Ok(()) }
        })
    })
}
