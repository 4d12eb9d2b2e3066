//! Transposes a sheet of 32-bit words.
#![allow(unsafe_code)]

use super::row::Sheet;
use super::work::vectorised;
use crate::kernel::vector::Vector;

/// The side of the squares that a vector transposes.
pub(super) const SQUARE: usize = 8;

/// Writes to the corner of `to`. Both dims of `from` are multiples of [`SQUARE`].
pub(super) fn transpose(from: Sheet<'_>, to: Sheet<'_, true>) {
    assert!(from.rows().is_multiple_of(SQUARE) && from.len().is_multiple_of(SQUARE));
    let to = to.corner(from.len(), from.rows());
    let ((source, _), (target, _)) = (from.extent(), to.extent());
    let [from_stride, to_stride] =
        [from.stride(), to.stride()].map(|stride| stride * size_of::<f32>());
    vectorised!(V => for row in (0..from.rows()).step_by(SQUARE) {
        for column in (0..from.len()).step_by(SQUARE) {
            // SAFETY: the assertion keeps the square inside `from`, and the narrowing its image inside `to`.
            unsafe {
                V::transpose(
                    (source.add(row * from_stride + column * size_of::<f32>()), from_stride),
                    (target.add(column * to_stride + row * size_of::<f32>()), to_stride),
                );
            }
        }
    });
}
