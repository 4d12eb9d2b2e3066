//! Prelu on oneDNN. Its slope gradient sums over the whole tensor, so nothing is tiled here: a
//! tensor that is not plain f32 is copied whole.

use std::iter::zip;

use super::PreluPlaces;
use crate::plan::{Builder, Nest, not_on_onednn};
use crate::primitive::{MemoryDesc, Operation};
use crate::{DataType, Result};

const MAX_ONEDNN_RANK: usize = 5;

pub(super) fn lower(
    builder: &mut Builder<'_>,
    tensors: PreluPlaces,
    is_in_place: bool,
) -> Result<()> {
    let PreluPlaces { dims, slope_dims, x, slope, dy, output, d_slope } = tensors;
    let is_backward = dy.is_some();
    let mut arguments = Vec::new();
    for (place, dims) in
        [(x, &dims), (slope, &slope_dims)].into_iter().chain(dy.map(|dy| (dy, &dims)))
    {
        let mut plain = place.clone();
        if !place.suits_onednn(dims) {
            plain = builder.staging_for(&place, dims)?;
            builder.copy(Nest::new(dims, [plain.clone(), place]))?;
        }
        arguments.push(plain);
    }
    let mut copies_out = Vec::new();
    // The primitive cannot work in place, nor skip a gradient.
    for (place, dims, is_aliased) in [(output, &dims, is_in_place), (d_slope, &slope_dims, false)]
        .into_iter()
        .take(1 + usize::from(is_backward))
    {
        arguments.push(match place {
            Some(place) if place.suits_onednn(dims) && !is_aliased => place,
            Some(place) => {
                let plain = builder.staging_for(&place, dims)?;
                copies_out.push(Nest::new(dims, [place, plain.clone()]));
                plain
            }
            None => builder.shared(DataType::F32, dims)?,
        });
    }

    let (data, weights) = merged_dims(&dims, &slope_dims);
    if data.len() > MAX_ONEDNN_RANK {
        return Err(not_on_onednn(format_args!(
            "a slope with dims {slope_dims:?}, shared along every other axis,"
        )));
    }
    let (data, weights) = (MemoryDesc::dense_f32(&data)?, MemoryDesc::dense_f32(&weights)?);
    let operation = if is_backward {
        Operation::prelu_backward(&data, &weights, &data, &data, &weights)
    } else {
        Operation::prelu_forward(&data, &weights, &data)
    };
    builder.whole(Nest::new(&dims, arguments), |stage, nest| stage.primitive(&nest, operation))?;
    copies_out.into_iter().try_for_each(|copy| builder.copy(copy))
}

/// Merges neighbouring dims that both have slopes of their own, or both share one. That lowers the rank, and
/// leaves the channels in dim 1, where oneDNN's tuned code wants them.
fn merged_dims(dims: &[usize], slope_dims: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let mut runs = vec![(1, 1)];
    for (&dim, &slopes) in zip(dims, slope_dims).filter(|(dim, _)| **dim > 1) {
        match runs.last_mut() {
            Some((run, run_slopes)) if (*run_slopes > 1) == (slopes > 1) => {
                (*run, *run_slopes) = (*run * dim, *run_slopes * slopes)
            }
            _ => runs.push((dim, slopes)),
        }
    }
    runs.into_iter().unzip()
}
