//! The steps of a max pooling whose indices are positions in x, as PyTorch's are, and not the numbers of taps.

use super::tensors::PoolingTensors;
use crate::kernel::layers::positions::{Locating, WindowOrigins};
use crate::ops::layers::add_at::add_at;
use crate::ops::layers::spread::{WITH_TABLES, by_row_if_possible};
use crate::plan::{Shaped, Whole};
use crate::primitive::WindowAxis;
use crate::{DataType, Result};

impl PoolingTensors {
    /// `pool` runs the forward pass, and gives each maximum's distance from the origin of its window.
    pub(super) fn with_positions(
        self,
        whole: &mut Whole<'_, '_>,
        pool: impl FnOnce(Self, &mut Whole<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        if self.is_backward {
            return self.add_at_positions(whole, WindowAxis::overlap(&self.axes));
        }
        let Some(indices) = self.indices.clone().filter(Shaped::is_wanted) else {
            return pool(Self { indices: None, ..self }, whole);
        };
        let offsets = whole.typed_scratch_like(&self.x, DataType::I32, &indices.dims)?;
        let origins = whole.typed_scratch(DataType::I32, &indices.dims[2..])?;
        let (flat, kernel) =
            (whole.output(&origins, &[origins.len()])?, WindowOrigins(self.axes.clone()));
        whole.serially(|tile| tile.run(kernel, &[&flat], &[]))?;
        whole.scoped(|whole| pool(Self { indices: Some(offsets.clone()), ..self }, whole))?;
        locate(whole, &indices, &offsets, Some(&origins))
    }

    /// The backward pass, in which at most `overlap` windows share a position.
    pub(super) fn add_at_positions(&self, whole: &mut Whole<'_, '_>, overlap: usize) -> Result<()> {
        let Some(indices) = self.indices.as_ref().filter(|_| self.x.is_wanted()) else {
            return Ok(());
        };
        let planes =
            |tensor: &Shaped| [tensor.dims[0], tensor.dims[1], tensor.dims[2..].iter().product()];
        let dx = whole.output(&self.x, &planes(&self.x))?;
        let (indices, dy) =
            (whole.input(indices, &planes(indices))?, whole.input(&self.y, &planes(&self.y))?);
        add_at(whole, [&dx, &indices, &dy], overlap)
    }
}

/// Writes the sums of the offsets and the origins of their windows, in the type of the indices.
pub(super) fn locate(
    whole: &mut Whole<'_, '_>,
    indices: &Shaped,
    offsets: &Shaped,
    origins: Option<&Shaped>,
) -> Result<()> {
    let origins = &origins.cloned().unwrap_or(Shaped::zeros(&[])).with_rank(indices.rank());
    whole.in_parallel(indices.len(), |whole| {
        whole.tiles(
            [indices, offsets, origins],
            WITH_TABLES,
            |tile, [indices, offsets, mut origins @ ..]| {
                by_row_if_possible(&mut origins);
                tile.run(Locating, &[&indices], &[&offsets, &origins[0]])
            },
        )
    })
}
