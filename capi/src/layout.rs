//! Layouts that the library works out for C: those of outputs, and of views.

use std::iter::zip;

use onednn::{DataType, Layout, MAX_RANK, Pass, TensorRef};

use crate::call::{self, Naming};
use crate::settings::{signed, unsigned};
use crate::status::{Failure, Result, guard};
use crate::{
    foreign, onednn_rs_dl_data_type, onednn_rs_op, onednn_rs_pass, onednn_rs_status,
    onednn_rs_tensor, op, view,
};

/// A tensor without its memory. `onednn_rs_tensor_with_layout` joins the two.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct onednn_rs_layout {
    /// The type of the elements.
    pub dtype: onednn_rs_dl_data_type,
    /// The rank.
    pub ndim: i32,
    /// The first `ndim` are the dims.
    pub shape: [i64; 12],
    /// The first `ndim` are the strides, in elements.
    pub strides: [i64; 12],
    /// As in `onednn_rs_tensor`.
    pub block_axis: i32,
    /// As in `onednn_rs_tensor`.
    pub block_size: i32,
    /// Of a view, the bytes from its tensor's `data` to its own first element. Otherwise 0.
    pub byte_offset: u64,
    /// The bytes from the first element to the end of the last, with any padding.
    pub size: usize,
}

impl onednn_rs_layout {
    fn new(layout: &Layout, data_type: DataType) -> Result<Self> {
        let (block_axis, block_size) = match *layout.blocks() {
            [] => (0, 0),
            [block] => (block.axis() as i32, block.size() as i32),
            _ => return Err(Failure::unsupported("a layout of several blocks", "choose another")),
        };
        let size = layout.span().checked_mul(data_type.size());
        let size = size.filter(|&size| size <= isize::MAX as usize).ok_or_else(|| {
            Failure::invalid("dims", "a tensor that fits in memory", format!("{:?}", layout.dims()))
        })?;
        let [shape, strides] = [layout.dims(), layout.strides()].map(|values| {
            let mut all = [0; MAX_RANK];
            zip(&mut all, values).for_each(|(place, &value)| *place = value as i64);
            all
        });
        let (dtype, ndim) = (onednn_rs_dl_data_type::of(data_type), layout.dims().len() as i32);
        Ok(Self { dtype, ndim, shape, strides, block_axis, block_size, byte_offset: 0, size })
    }
}

/// Finds a type and a layout for each output of a pass, so that the caller need work out no dims.
/// Whichever pass is asked about, the inputs are those of the FORWARD pass, whose elements are not
/// read. A call takes outputs of any other layout too.
///
/// On entry `*count` is the room in `layouts`. It becomes the number of outputs, and as many
/// layouts as fit are stored.
///
/// # Safety
///
/// Each pointer that is not null leads to as much memory as the arguments describe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_output_layouts(
    op: *const onednn_rs_op,
    pass: onednn_rs_pass,
    inputs: *const onednn_rs_tensor,
    input_count: usize,
    layouts: *mut onednn_rs_layout,
    count: *mut usize,
) -> onednn_rs_status {
    // SAFETY: the caller's promise covers each pointer. No more layouts are written than it gave room for.
    guard(|| unsafe {
        let inputs = foreign::array("inputs", inputs, input_count)?;
        let room = *foreign::required("count", count)?;
        if room > 0 {
            foreign::check("layouts", layouts)?;
        }
        call::with_operator(op, |operator, _, views| {
            let pass = op::signature(operator, pass)?.pass;
            views.read_inputs(Naming::of(operator.signature(Pass::Forward)?), inputs)?;
            let found = operator.output_layouts(pass, &views.inputs)?;
            let described = |(layout, data_type): &_| onednn_rs_layout::new(layout, *data_type);
            // All are checked before the first is stored.
            found.iter().try_for_each(|each| described(each).map(drop))?;
            for (index, each) in found.iter().take(room).enumerate() {
                layouts.add(index).write(described(each)?);
            }
            count.write(found.len());
            Ok(())
        })
    })
}

/// Stores in `*view` the layout of `len` places along an axis, from `start` on. Along a blocked
/// axis, the view must consist of whole blocks.
///
/// # Safety
///
/// Each pointer that is not null leads to as much memory as the arguments describe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_narrow(
    tensor: *const onednn_rs_tensor,
    axis: i32,
    start: i64,
    len: i64,
    view: *mut onednn_rs_layout,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for both pointers.
    guard(|| unsafe {
        let range = [start, len];
        let range = sizes("start and length", &range)?;
        store_view(tensor, view, |whole| whole.narrow(axis as isize, range[0], range[1]))
    })
}

/// Stores in `*view` the layout whose axis i is the tensor's `axes[i]`.
///
/// # Safety
///
/// Each pointer that is not null leads to as much memory as the arguments describe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_permute(
    tensor: *const onednn_rs_tensor,
    axes: *const i64,
    count: usize,
    view: *mut onednn_rs_layout,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for each pointer.
    guard(|| unsafe {
        let axes = signed(per_axis("axes", axes, count)?);
        store_view(tensor, view, |whole| whole.permute(axes))
    })
}

/// Stores in `*view` the layout of the same elements under other dims. It is an error if that
/// would take a copy.
///
/// # Safety
///
/// Each pointer that is not null leads to as much memory as the arguments describe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn onednn_rs_reshape(
    tensor: *const onednn_rs_tensor,
    shape: *const i64,
    ndim: usize,
    view: *mut onednn_rs_layout,
) -> onednn_rs_status {
    // SAFETY: the caller vouches for each pointer.
    guard(|| unsafe {
        let dims = sizes("shape", per_axis("shape", shape, ndim)?)?;
        store_view(tensor, view, |whole| whole.reshape(dims))
    })
}

/// # Safety
///
/// That of [`foreign::array`].
unsafe fn per_axis<'a>(name: &str, values: *const i64, count: usize) -> Result<&'a [i64]> {
    if count > MAX_RANK {
        return Err(Failure::invalid(name, format_args!("at most {MAX_RANK} values"), count));
    }
    // SAFETY: the caller's promise carries over.
    unsafe { foreign::array(name, values, count) }
}

fn sizes<'a>(name: &str, values: &'a [i64]) -> Result<&'a [usize]> {
    unsigned(values)
        .ok_or_else(|| Failure::invalid(name, "no negative value", format_args!("{values:?}")))
}

/// # Safety
///
/// That of [`view::named`] for the tensor, and of [`foreign::store`] for the place.
unsafe fn store_view(
    tensor: *const onednn_rs_tensor,
    place: *mut onednn_rs_layout,
    change: impl FnOnce(TensorRef<'_>) -> onednn::Result<TensorRef<'_>>,
) -> Result<()> {
    // SAFETY: the caller's promise carries over.
    unsafe {
        let tensor = foreign::required("tensor", tensor)?;
        if tensor.is_packed() {
            return Err(Failure::unsupported("a view of packed weights", "pack the view instead"));
        }
        let part = change(view::named("tensor", tensor)?)?;
        let byte_offset = part.as_ptr().addr().wrapping_sub(tensor.dl.data.addr()) as u64;
        let layout = onednn_rs_layout::new(part.layout(), part.data_type())?;
        foreign::store("view", place, || Ok(onednn_rs_layout { byte_offset, ..layout }))
    }
}
