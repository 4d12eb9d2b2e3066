//! The steps of a product of a few rows, which our kernels compute at the speed of memory.

use super::fusion::Extras;
use crate::kernel::layers::few_rows::{FewRowProduct, MAX_ROWS};
use crate::plan::{Shaped, Tiling, Whole};
use crate::primitive::MemoryDesc;
use crate::{Backend, DataType, Result};

/// Each thread takes its part of b in one tile, so that the prefetching never starts anew.
const ONE_TILE: Option<usize> = Some(usize::MAX);

/// Whether our kernels should compute a·b, if they can read b.
pub(super) fn has_few_rows(backend: Backend, [a, b]: [&Shaped; 2]) -> bool {
    /// Smaller weights do not repay the steps around the kernel.
    const MIN_WEIGHTS: usize = 1 << 16;
    let is_large = b.len() >= MIN_WEIGHTS || backend == Backend::Native;
    backend != Backend::OneDnn && b.rank() == 2 && a.dims[0] <= MAX_ROWS && is_large
}

/// Whether each column of b is contiguous, as in the plain weights of a linear layer.
pub(super) fn has_dense_columns(b: &Shaped) -> bool {
    b.stride(0) == 1 && b.block(0) == 1 && b.block(1) == 1
}

/// Computes the product where b lies, which [`has_dense_columns`].
pub(super) fn on_columns(
    whole: &mut Whole<'_, '_>,
    [a, b, c]: [&Shaped; 3],
    extras: &Extras,
) -> Result<()> {
    let (a, sums) = (whole.dense(a)?, whole.scratch(&c.dims)?);
    let (kernel, tiling) =
        (FewRowProduct::Transposed(b.data_type()), Tiling { heads: 1, tail: 1, budget: ONE_TILE });
    whole.in_parallel(b.len(), |whole| {
        whole.tiles([&b.transposed().bytes(), &sums.transposed()], tiling, |tile, [b, c]| {
            tile.run(kernel, &[&c.transposed()], &[&a, &b])
        })
    })?;
    finish(whole, c, &sums, extras)
}

/// Computes the product with b packed in the panels of `desc`.
pub(super) fn on_panels(
    whole: &mut Whole<'_, '_>,
    [a, b, c]: [&Shaped; 3],
    desc: &MemoryDesc,
    extras: &Extras,
) -> Result<()> {
    let (&[terms, columns], width) = (desc.padded_dims(), desc.blocks()[1].size()) else {
        unreachable!("b is a matrix")
    };
    let (kernel, terms_per_row) = match desc.blocks().len() {
        3 => (FewRowProduct::PanelsOfPairs, 2),
        _ => (FewRowProduct::Panels(b.data_type()), 1),
    };
    let (rows, panels) = (c.dims[0], columns / width);
    let dims = [panels, terms / terms_per_row, width * terms_per_row * b.data_type().size()];
    let packed = whole.packed_as(b, desc, DataType::U8, &dims)?;
    let (a, padded) = (whole.dense(a)?, whole.scratch(&[rows, columns])?);
    let by_panel = padded.reshaped(&[rows, panels, width]).expect("it is dense").moved(1, 0);
    whole.in_parallel(b.len(), |whole| {
        whole.tiles(
            [&packed, &by_panel],
            Tiling { heads: 1, tail: 2, budget: ONE_TILE },
            |tile, [b, c]| tile.run(kernel, &[&c], &[&a, &b]),
        )
    })?;
    finish(whole, c, &padded.narrow(1, 0, c.dims[1]), extras)
}

fn finish(whole: &mut Whole<'_, '_>, c: &Shaped, sums: &Shaped, extras: &Extras) -> Result<()> {
    whole.prefers_kernels("a few rows are bound by memory, and our kernels prefetch");
    for addend in extras.bias.iter().chain(&extras.residual) {
        whole.copy(&sums.accumulating(true), addend)?;
    }
    whole.copy(c, sums)
}
