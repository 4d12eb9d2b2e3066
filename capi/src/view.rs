//! Checks a C tensor, and makes the crate's view of the same memory.

use std::iter::zip;

use onednn::{DataType, Format, Layout, MAX_RANK, Output, TensorMut, TensorRef};

use crate::foreign;
use crate::status::{Failure, Result};
use crate::tensor::*;

/// DLPack's device types for host memory that CUDA and ROCm have pinned.
const PINNED_HOSTS: [i32; 2] = [3, 11];

/// A checked output.
pub(crate) enum Destination<'a> {
    Skip(Layout),
    Overwrite(TensorMut<'a>),
    Accumulate(TensorMut<'a>),
}

impl<'a> Destination<'a> {
    /// The tensor, unless it is skipped.
    #[inline]
    pub(crate) fn written(&self) -> Option<&TensorMut<'a>> {
        match self {
            Self::Skip(_) => None,
            Self::Overwrite(tensor) | Self::Accumulate(tensor) => Some(tensor),
        }
    }
}

impl<'a> From<Destination<'a>> for Output<'a> {
    #[inline]
    fn from(destination: Destination<'a>) -> Self {
        match destination {
            Destination::Skip(layout) => Output::skip(layout.dims()),
            Destination::Overwrite(tensor) => tensor.into(),
            Destination::Accumulate(tensor) => Output::accumulate(tensor),
        }
    }
}

// A view is over 200 bytes, and each move of one shows in the time of a small call. So these
// functions hand their result to a closure: returning it through `Result` would copy it each time.

/// # Safety
///
/// The tensor's pointers lead to what it describes, and nothing writes that while the view is read.
#[inline(always)]
pub(crate) unsafe fn input<'a, R>(
    tensor: &onednn_rs_tensor,
    keep: impl FnOnce(TensorRef<'a>) -> R,
) -> Result<R> {
    // SAFETY: the caller's promise covers the arrays, and the elements or the packed weights.
    unsafe {
        #[cfg(feature = "layers")]
        if tensor.is_packed() {
            return crate::weights::view_of(tensor).map(keep);
        }
        with_parts(
            tensor,
            #[inline(always)]
            |data, data_type, layout| TensorRef::from_raw_parts(data, *layout, data_type).map(keep),
        )
    }
}

/// An input that is an argument of its own. Errors give its name.
///
/// # Safety
///
/// That of [`input`], if the pointer is aligned and not null.
pub(crate) unsafe fn named<'a>(
    name: &str,
    tensor: *const onednn_rs_tensor,
) -> Result<TensorRef<'a>> {
    // SAFETY: the caller's promise carries over.
    unsafe { input(foreign::required(name, tensor)?, |view| view) }
        .map_err(|failure| failure.about(name))
}

/// # Safety
///
/// The tensor's pointers lead to what it describes, and nothing else uses that while the view is written.
#[inline(always)]
pub(crate) unsafe fn destination<'a>(
    output: &onednn_rs_output,
    keep: impl FnOnce(Destination<'a>),
) -> Result<()> {
    let dl = &output.tensor.dl;
    // SAFETY: the caller's promise covers the arrays and the elements.
    unsafe {
        match output.request {
            ONEDNN_RS_SKIP => {
                keep(Destination::Skip(Layout::new(shape(dl)?, Format::Plain)?));
                Ok(())
            }
            _ if output.tensor.is_packed() => {
                Err(Failure::invalid("output", "a writable tensor", "packed weights"))
            }
            _ if output.tensor.reserved == Mark::ReadOnly.pointer() => Err(Failure::invalid(
                "output",
                "a writable tensor",
                "one that DLPack marks read-only",
            )),
            ONEDNN_RS_OVERWRITE | ONEDNN_RS_IN_PLACE | ONEDNN_RS_ACCUMULATE => with_parts(
                &output.tensor,
                #[inline(always)]
                |data, data_type, layout| {
                    let tensor = TensorMut::from_raw_parts(data, *layout, data_type)?;
                    keep(match output.request {
                        ONEDNN_RS_ACCUMULATE => Destination::Accumulate(tensor),
                        _ => Destination::Overwrite(tensor),
                    });
                    Ok(())
                },
            ),
            other => Err(Failure::invalid("request", "0 to 3", other)),
        }
    }
}

/// Lends the first element's address, the type and the layout. The views check the alignment.
///
/// # Safety
///
/// `shape` and `strides`, unless null, have `ndim` elements.
#[inline(always)]
unsafe fn with_parts<R>(
    tensor: &onednn_rs_tensor,
    make_view: impl FnOnce(*mut u8, DataType, &Layout) -> onednn::Result<R>,
) -> Result<R> {
    let dl = &tensor.dl;
    if dl.device.device_type != ONEDNN_RS_DL_CPU && !PINNED_HOSTS.contains(&dl.device.device_type) {
        let what = format_args!("device type {}", dl.device.device_type);
        return Err(Failure::unsupported(
            what,
            "the CPU's, 1, and pinned host memory, 3 and 11, work",
        ));
    }
    if !tensor.reserved.is_null() && tensor.reserved != Mark::ReadOnly.pointer() {
        return Err(Failure::unsupported("a pointer in `reserved`", "set it to null"));
    }
    let data_type = dl.dtype.known()?;
    // SAFETY: the caller vouches for both arrays.
    let (dims, strides) = unsafe {
        let dims = shape(dl)?;
        // The stride of a dim of 1 is never taken, and libraries leave anything there.
        let strides = (!dl.strides.is_null())
            .then(|| sizes("strides", dl.strides, dl, |axis| dims[axis] != 1));
        (dims, strides.transpose()?)
    };
    let layout = match (tensor.block_size, strides) {
        (0, None) => Layout::new(dims, Format::Plain),
        (0, Some(strides)) => Layout::strided(dims, strides),
        _ => Ok(blocked(tensor, dims, strides)?),
    };
    let layout = layout.as_ref().map_err(Clone::clone)?;

    // An offset must not disguise a null pointer.
    let offset = if dl.data.is_null() { 0 } else { dl.byte_offset as usize };
    if dl.data.addr().saturating_add(offset) > isize::MAX as usize {
        let found = format!("{:?} + {offset}", dl.data);
        return Err(Failure::invalid("byte_offset", "a sum inside the address space", found));
    }
    Ok(make_view(dl.data.cast::<u8>().wrapping_add(offset), data_type, layout)?)
}

/// # Safety
///
/// That of [`sizes`], for `shape`.
#[inline(always)]
pub(crate) unsafe fn shape(dl: &onednn_rs_dl_tensor) -> Result<&[usize]> {
    // SAFETY: the caller's promise carries over.
    unsafe { sizes("shape", dl.shape, dl, |_| true) }
}

/// A tensor's dims or strides, where the caller keeps them. None that `matters` is negative.
///
/// # Safety
///
/// `values`, unless null, has `ndim` elements.
#[inline(always)]
unsafe fn sizes<'a>(
    name: &str,
    values: *const i64,
    dl: &'a onednn_rs_dl_tensor,
    matters: impl Fn(usize) -> bool,
) -> Result<&'a [usize]> {
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    if !(0..=MAX_RANK as i32).contains(&dl.ndim) {
        return Err(Failure::invalid("ndim", format_args!("0 to {MAX_RANK}"), dl.ndim));
    }
    // SAFETY: the caller vouches for the length, and the two integer types have the same size.
    let sizes = unsafe { foreign::array(name, values.cast::<usize>(), dl.ndim as usize)? };
    let mut signed = sizes.iter().map(|size| size.cast_signed()).enumerate();
    match signed.find(|&(axis, size)| size < 0 && matters(axis)) {
        Some((_, negative)) => Err(Failure::invalid(name, "no negative value", negative)),
        None => Ok(sizes),
    }
}

/// With no strides, the blocks follow each other in row-major order, as in nChw8c.
fn blocked(tensor: &onednn_rs_tensor, dims: &[usize], strides: Option<&[usize]>) -> Result<Layout> {
    let size = usize::try_from(tensor.block_size)
        .map_err(|_| Failure::invalid("block size", "no negative value", tensor.block_size))?;
    let with_strides =
        |strides: &[usize]| Layout::blocked(dims, strides, tensor.block_axis as isize, size);
    if let Some(strides) = strides {
        return Ok(with_strides(strides)?);
    }
    let block = with_strides(&[0; MAX_RANK][..dims.len()])?.blocks().first().copied();
    let (mut packed, mut next) = ([0; MAX_RANK], size);
    for (axis, (stride, &dim)) in zip(&mut packed, dims).enumerate().rev() {
        let is_blocked = block.is_some_and(|block| block.axis() == axis);
        *stride = next;
        next = next.saturating_mul(if is_blocked { dim.div_ceil(size) } else { dim });
    }
    Ok(with_strides(&packed[..dims.len()])?)
}
