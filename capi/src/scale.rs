//! What the bytes of a quantised tensor stand for.

use std::ffi::c_void;

/// The byte q stands for (q - zero point) * scale. Start from `onednn_rs_scale_init`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_scale {
    /// That of the tensor and its zero points: `ONEDNN_RS_DL_UINT` or `ONEDNN_RS_DL_INT`.
    pub type_code: u8,
    /// The scale of a whole tensor: positive and normal.
    pub scale: f32,
    /// The zero point of a whole tensor.
    pub zero_point: i32,
    /// Null, or a scale for each channel. The two fields above are then ignored.
    pub scales: *const f32,
    /// With `scales`, a byte for each channel. For i8 it may be null, which means zeros.
    pub zero_points: *const c_void,
    /// The length of those two arrays.
    pub channels: usize,
}

#[cfg(feature = "layers")]
mod reading {
    use onednn::{Scale, TensorRef, ZeroPoint};

    use super::onednn_rs_scale;
    use crate::status::{Failure, Result};
    use crate::{ONEDNN_RS_DL_INT, ONEDNN_RS_DL_UINT, foreign};

    impl onednn_rs_scale {
        /// Hands `borrowed` each array that the result points at.
        ///
        /// # Safety
        ///
        /// The arrays, unless null, have `channels` elements, and live for `'a`.
        pub(crate) unsafe fn read<'a>(
            &self,
            borrowed: impl FnMut(TensorRef<'a>),
        ) -> Result<Scale<'a>> {
            // SAFETY: the caller's promise carries over.
            unsafe {
                match self.type_code {
                    ONEDNN_RS_DL_UINT => self.read_as::<u8>(borrowed),
                    ONEDNN_RS_DL_INT => self.read_as::<i8>(borrowed),
                    other => Err(Failure::invalid("type_code", "0 for i8, or 1 for u8", other)),
                }
            }
        }

        /// # Safety
        ///
        /// That of [`read`](Self::read).
        unsafe fn read_as<'a, T: ZeroPoint + TryFrom<i32>>(
            &self,
            mut borrowed: impl FnMut(TensorRef<'a>),
        ) -> Result<Scale<'a>> {
            if self.scales.is_null() && self.channels == 0 {
                let zero_point = T::try_from(self.zero_point).map_err(|_| {
                    let expected = format_args!("a value of {}", T::DATA_TYPE);
                    Failure::invalid("zero point", expected, self.zero_point)
                })?;
                return Ok(Scale::new(self.scale, zero_point));
            }
            // SAFETY: the caller vouches for the array.
            let scales = unsafe { foreign::array("scales", self.scales, self.channels)? };
            borrowed(TensorRef::new(scales, &[self.channels])?);
            if self.zero_points.is_null() && self.type_code == ONEDNN_RS_DL_INT {
                return Ok(Scale::symmetric(scales));
            }
            // SAFETY: the caller vouches for the array, and any byte is a valid `T`.
            let zero_points: &[T] =
                unsafe { foreign::array("zero_points", self.zero_points.cast(), self.channels)? };
            borrowed(TensorRef::new(zero_points, &[self.channels])?);
            Ok(Scale::per_channel(scales, zero_points))
        }
    }
}
