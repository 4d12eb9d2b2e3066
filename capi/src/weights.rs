//! Weights that are laid out for the CPU once.

use crate::status::guard;
use crate::{foreign, onednn_rs_status, onednn_rs_tensor};

/// A copy of some weights, which takes the layout of the layer that uses it. Any number of threads
/// may share one.
pub struct onednn_rs_weights {
    /// What C passes for the weights, but for the two pointers that lead into this struct.
    tensor: onednn_rs_tensor,
    shape: Vec<i64>,
    #[cfg(feature = "layers")]
    packed: onednn::PackedWeights,
}

/// How many bits each weight of a linear layer keeps.
pub type onednn_rs_quantization = i32;

/// All of them: the weights keep their type.
pub const ONEDNN_RS_UNQUANTIZED: onednn_rs_quantization = 0;
/// 8 bits, with a scale for each row.
pub const ONEDNN_RS_INT8: onednn_rs_quantization = 1;
/// 4 bits, with a scale for each group of inputs.
pub const ONEDNN_RS_INT4: onednn_rs_quantization = 2;

/// Copies `values`, and stores the handle in `*weights`. To be quantised, they are finite floats
/// of dims `[out, in]`; x and y of their linear layer then stay floats.
///
/// # Safety
///
/// Each pointer that is not null leads to as much memory as the arguments describe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_weights_new(
    values: *const onednn_rs_tensor,
    quantization: onednn_rs_quantization,
    weights: *mut *mut onednn_rs_weights,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for both pointers.
    guard(|| unsafe {
        foreign::new_handle("weights", weights, || packing::pack(values, quantization))
    })
}

/// Copies a linear layer's weights that are quantised already: i8 or u8 of dims `[out, in]`, each of
/// which stands for (value - zero point) * scale. The scales are floats, and the zero points have
/// the type of the values. Both have one element, or else:
///
/// - for `ONEDNN_RS_INT8` the dims `[out]`, and `group` is 0;
/// - for `ONEDNN_RS_INT4` the dims `[out, groups]`, where a `group` is a multiple of 32 inputs.
///
/// # Safety
///
/// Each pointer that is not null leads to as much memory as the arguments describe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_weights_import(
    values: *const onednn_rs_tensor,
    scales: *const onednn_rs_tensor,
    zero_points: *const onednn_rs_tensor,
    quantization: onednn_rs_quantization,
    group: usize,
    weights: *mut *mut onednn_rs_weights,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for each pointer.
    guard(|| unsafe {
        foreign::new_handle("weights", weights, || {
            packing::import([values, scales, zero_points], quantization, group)
        })
    })
}

/// Stores in `*tensor` the input that stands for the weights. It is valid while they live, and may
/// be copied but not changed. Its `data` does not lead to elements.
///
/// # Safety
///
/// The weights are null or alive, and `tensor` is null or has room for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_weights_tensor(
    weights: *const onednn_rs_weights,
    tensor: *mut onednn_rs_tensor,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for both pointers.
    guard(|| unsafe {
        let own = foreign::required("weights", weights)?;
        let mut made = own.tensor;
        (made.dl.data, made.dl.shape) = (weights.cast_mut().cast(), own.shape.as_ptr());
        foreign::store("tensor", tensor, || Ok(made))
    })
}

/// Stores in `*size` the bytes that the weights take now.
///
/// # Safety
///
/// The weights are null or alive, and `size` is null or has room for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_weights_size(
    weights: *const onednn_rs_weights,
    size: *mut usize,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for both pointers.
    guard(|| unsafe {
        foreign::store("size", size, || packing::size(foreign::required("weights", weights)?))
    })
}

/// Frees weights. Null is allowed.
///
/// # Safety
///
/// The weights came from this library, and no call uses them or their tensor now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_weights_free(weights: *mut onednn_rs_weights) {
    // SAFETY: the caller's promise carries over.
    unsafe { foreign::free_handle(weights) }
}

#[cfg(feature = "layers")]
pub(crate) use packing::view_of;

#[cfg(feature = "layers")]
mod packing {
    use std::ptr;

    use onednn::{PackedWeights, Quantization, TensorRef};

    use crate::status::{Failure, Result};
    use crate::tensor::Mark;
    use crate::*;

    /// # Safety
    ///
    /// That of [`view::named`].
    pub(super) unsafe fn pack(
        values: *const onednn_rs_tensor,
        quantization: onednn_rs_quantization,
    ) -> Result<onednn_rs_weights> {
        // SAFETY: the caller's promise carries over.
        let values = unsafe { view::named("values", values)? };
        Ok(handle(match quantization {
            ONEDNN_RS_UNQUANTIZED => PackedWeights::new(values)?,
            ONEDNN_RS_INT8 => PackedWeights::quantized(values, Quantization::Int8)?,
            ONEDNN_RS_INT4 => PackedWeights::quantized(values, Quantization::Int4)?,
            other => return Err(Failure::invalid("quantization", "0 to 2", other)),
        }))
    }

    /// # Safety
    ///
    /// That of [`view::named`], for each tensor.
    pub(super) unsafe fn import(
        [values, scales, zero_points]: [*const onednn_rs_tensor; 3],
        quantization: onednn_rs_quantization,
        group: usize,
    ) -> Result<onednn_rs_weights> {
        // SAFETY: the caller's promise carries over.
        let read = |name, tensor| unsafe { view::named(name, tensor) };
        let (values, scales) = (read("values", values)?, read("scales", scales)?);
        let zero_points = read("zero_points", zero_points)?;
        Ok(handle(match (quantization, group) {
            (ONEDNN_RS_INT8, 0) => PackedWeights::from_int8(values, scales, zero_points)?,
            (ONEDNN_RS_INT8, _) => return Err(Failure::invalid("group", "0, for 8 bits", group)),
            (ONEDNN_RS_INT4, _) => PackedWeights::from_int4(values, group, scales, zero_points)?,
            (other, _) => return Err(Failure::invalid("quantization", "1 or 2", other)),
        }))
    }

    pub(super) fn size(weights: &onednn_rs_weights) -> Result<usize> {
        Ok(weights.packed.size())
    }

    fn handle(packed: PackedWeights) -> onednn_rs_weights {
        let view = packed.view();
        let dl = onednn_rs_dl_tensor {
            data: ptr::null_mut(),
            device: onednn_rs_dl_device { device_type: ONEDNN_RS_DL_CPU, device_id: 0 },
            ndim: view.dims().len() as i32,
            dtype: onednn_rs_dl_data_type::of(view.data_type()),
            shape: ptr::null(),
            strides: ptr::null(),
            byte_offset: 0,
        };
        let reserved = Mark::Packed.pointer();
        let tensor = onednn_rs_tensor { dl, block_axis: 0, block_size: 0, reserved };
        let shape = view.dims().iter().map(|&dim| dim as i64).collect();
        onednn_rs_weights { tensor, shape, packed }
    }

    /// The weights that a marked tensor stands for. A change to it would have no effect, so it is refused.
    ///
    /// # Safety
    ///
    /// The tensor came from [`onednn_rs_weights_tensor`], of weights that live for `'a`.
    pub(crate) unsafe fn view_of<'a>(tensor: &onednn_rs_tensor) -> Result<TensorRef<'a>> {
        // SAFETY: only that function sets the mark, and it puts the handle in `data`.
        let weights: &onednn_rs_weights =
            unsafe { foreign::required("weights", tensor.dl.data.cast_const().cast())? };
        let fixed = |it: &onednn_rs_tensor| {
            let dl = it.dl;
            (dl.device.device_type, dl.dtype, dl.strides, dl.byte_offset, it.block_size)
        };
        let view = weights.packed.view();
        // SAFETY: the caller vouches for the shape.
        let dims = unsafe { view::shape(&tensor.dl)? };
        if fixed(tensor) != fixed(&weights.tensor) || dims != view.dims() {
            let expected = "the tensor that onednn_rs_weights_tensor gave";
            return Err(Failure::invalid("packed weights", expected, "a changed one"));
        }
        Ok(view)
    }
}

/// The functions are exported in any case, so that one header serves every build.
#[cfg(not(feature = "layers"))]
mod packing {
    use super::onednn_rs_weights;
    use crate::onednn_rs_tensor;
    use crate::status::{Failure, Result};

    fn refuse<T>() -> Result<T> {
        Err(Failure::without_layers("packing weights"))
    }

    pub(super) fn pack(_: *const onednn_rs_tensor, _: i32) -> Result<onednn_rs_weights> {
        refuse()
    }

    pub(super) fn import(
        _: [*const onednn_rs_tensor; 3],
        _: i32,
        _: usize,
    ) -> Result<onednn_rs_weights> {
        refuse()
    }

    pub(super) fn size(_: &onednn_rs_weights) -> Result<usize> {
        refuse()
    }
}
