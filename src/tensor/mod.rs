//! Element types, layouts, borrowed views, the owned tensor, and destinations.

pub(crate) mod buffer;
#[cfg(feature = "layers")]
mod deferred;
mod display;
mod element;
mod format;
mod input;
mod layout;
#[cfg(feature = "ndarray")]
mod ndarray;
mod output;
mod owned;
mod pages;
mod raw;
mod recycler;
mod reshape;
mod setting;
mod view;
mod view_mut;

#[cfg(feature = "layers")]
pub(crate) use deferred::Deferred;
pub use element::{DataType, Element};
pub use format::Format;
pub use input::{Input, InputMut};
pub(crate) use layout::MAX_BLOCK_SIZE;
pub use layout::{Block, IntoLayout, Layout};
pub use output::Output;
pub(crate) use output::Request;
pub use owned::Tensor;
pub(crate) use raw::Spec;
pub use recycler::Recycler;
pub use reshape::Position;
pub use setting::Setting;
pub(crate) use setting::{Held, borrowed_setting};
pub use view::TensorRef;
pub use view_mut::TensorMut;

use crate::{Error, Result};

/// The highest rank of a tensor.
pub const MAX_RANK: usize = 12;

/// Turns an axis that may count from the end into an index below `rank`.
pub(crate) fn resolve_axis(axis: isize, rank: usize) -> Result<usize> {
    let origin = if axis < 0 { rank } else { 0 };
    origin.checked_add_signed(axis).filter(|&index| index < rank).ok_or(Error::Axis { axis, rank })
}

/// Steps `index` to the next position in row-major order. Returns false once it wraps around.
#[inline]
pub(crate) fn advance(index: &mut [usize], dims: &[usize]) -> bool {
    for (position, &dim) in index.iter_mut().zip(dims).rev() {
        *position += 1;
        if *position < dim {
            return true;
        }
        *position = 0;
    }
    false
}
