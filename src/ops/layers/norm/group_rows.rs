//! A group norm of row-major images, which the kernels take one group at a time.

use super::tensors::{NormTensors, or_skipped};
use crate::Result;
use crate::kernel::layers::groups::{GroupRows, GroupRowsGradient, GroupShape};
use crate::plan::{Shaped, Tiling, Whole};

/// A channel with fewer positions would leave most of a vector empty.
const MIN_POSITIONS: usize = 8;
/// A larger group would not stay in the cache.
const MAX_ELEMENTS: usize = 1 << 20;

const BY_GROUP: Tiling = Tiling { heads: 1, tail: 2, budget: None };

/// x, dy and the result, with the dims `[N, groups, channels of a group, positions]`.
pub(super) struct ChannelGroups {
    x: Shaped,
    dy: Shaped,
    result: Shaped,
}

impl ChannelGroups {
    /// Returns `None` if the tensors have no such view, or if whole groups would not keep the threads busy.
    pub(super) fn of(norm: &NormTensors, whole: &Whole<'_, '_>, width: usize) -> Option<Self> {
        let (images, channels) = (norm.x.dims[0], norm.x.dims[1]);
        let dims @ [_, groups, _, positions] =
            [images, channels / width, width, norm.x.len() / (images * channels)];
        let view = |tensor: &Shaped| match tensor.is_skipped {
            true => Some(Shaped::skipped(&dims)),
            false => tensor.reshaped(&dims).filter(|view| view.stride(3) == 1),
        };
        let is_even = is_even(images * groups, whole.threads_for(norm.x.len()));
        if !is_even || positions < MIN_POSITIONS || width * positions > MAX_ELEMENTS {
            return None;
        }
        Some(Self {
            x: view(&norm.x)?,
            dy: view(&or_skipped(&norm.dy, &dims))?,
            result: view(&norm.result)?,
        })
    }

    /// Views parameters, or their gradients for each image, as `[1 or N, groups, 1, channels of a group]`.
    fn by_group(&self, dense: &Shaped) -> Shaped {
        let (groups, width) = (self.x.dims[1], self.x.dims[2]);
        match dense.is_skipped {
            true => Shaped::skipped(&[1, 1, 1, width]),
            false => dense
                .reshaped(&[dense.len() / (groups * width), groups, 1, width])
                .expect("it is dense"),
        }
    }

    /// The parameters are dense f32.
    pub(super) fn forward(
        &self,
        whole: &mut Whole<'_, '_>,
        shape: GroupShape,
        statistics: [&Shaped; 2],
        parameters: [&Shaped; 2],
    ) -> Result<()> {
        let ([mean, variance], [scale, shift]) =
            (&statistics.map(as_cells), &parameters.map(|it| self.by_group(it)));
        whole.in_parallel(2 * self.x.len(), |whole| {
            whole.tiles(
                [&self.x, &self.result, mean, variance, scale, shift],
                BY_GROUP,
                |tile, [x, y, small @ ..]| {
                    let [mean, variance, scale, shift] = &small.map(|it| it.moved(0, 1));
                    tile.run(
                        GroupRows(shape),
                        &[&y, &mean.transposed(), &variance.transposed()],
                        &[&x, scale, shift],
                    )
                },
            )
        })
    }

    /// γ and each image's parts of the gradients of the parameters are dense f32.
    pub(super) fn backward(
        &self,
        whole: &mut Whole<'_, '_>,
        shape: GroupShape,
        statistics: [&Shaped; 2],
        scale: &Shaped,
        parts: [&Shaped; 2],
    ) -> Result<()> {
        let ([mean, variance], [d_scale, d_shift]) =
            (&statistics.map(as_cells), &parts.map(|it| self.by_group(it)));
        let tensors = [
            &self.x,
            &self.dy,
            &self.result,
            mean,
            variance,
            &self.by_group(scale),
            d_scale,
            d_shift,
        ];
        whole.in_parallel(2 * self.x.len(), |whole| {
            whole.tiles(tensors, BY_GROUP, |tile, [x, dy, dx, small @ ..]| {
                let [mean, variance, scale, d_scale, d_shift] = &small.map(|it| it.moved(0, 1));
                let inputs = [&x, &dy, &mean.transposed(), &variance.transposed(), scale];
                tile.run(GroupRowsGradient(shape), &[&dx, d_scale, d_shift], &inputs)
            })
        })
    }
}

/// Whether these threads finish at about the same time, if each takes whole pieces.
pub(super) fn is_even(pieces: usize, threads: usize) -> bool {
    4 * pieces.next_multiple_of(threads) <= 5 * pieces
}

/// Views a statistic as `[N, groups, 1, 1]`.
fn as_cells(statistic: &Shaped) -> Shaped {
    statistic.with_new_axis(2).with_new_axis(2)
}
