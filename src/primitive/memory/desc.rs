//! The dims, element type and layout of a tensor.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use onednn_sys::{
    self as sys, dnnl_data_type_t, dnnl_dims_t, dnnl_format_tag_t, dnnl_memory_desc, dnnl_query_t,
    dnnl_status_t,
};

use super::FormatTag;
use super::layout::{MemoryLayout, checked_dims, overflow};
use crate::primitive::ffi::{self, Handle};
use crate::{Block, DataType, Error, Result};

const ACTION: &str = "create a memory descriptor";

/// The dims, element type and layout of a tensor, without its data. Cloning is cheap.
///
/// A scalar has the dims `[1]`. The stride of an axis of size 1 means nothing, so it is replaced
/// by a standard one, and descriptors that differ only there are equal.
///
/// ```
/// use onednn::DataType::F32;
/// use onednn::primitive::{FormatTag, MemoryDesc};
///
/// let columns = MemoryDesc::new(&[2, 3], F32, FormatTag::BA)?;
/// assert_eq!(columns, MemoryDesc::strided(&[2, 3], F32, &[1, 2])?);
///
/// let blocked = MemoryDesc::new(&[1, 3, 4, 4], F32, FormatTag::NCHW8C)?;
/// assert_eq!(blocked.padded_dims(), [1, 8, 4, 4]);
/// assert_eq!(blocked.size(), 8 * 4 * 4 * 4);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryDesc(Arc<Description>);

struct Description {
    dims: Vec<usize>,
    data_type: DataType,
    /// `None` for `FormatTag::ANY`.
    layout: Option<MemoryLayout>,
    /// oneDNN's size, where it keeps more than the layout tells: weights may end in sums. Such a
    /// tensor is opaque, so only a reorder fills it, and nothing but a primitive reads it.
    opaque_size: Option<usize>,
    raw: Handle<dnnl_memory_desc>,
}

impl MemoryDesc {
    /// A tensor in the layout that `tag` names.
    ///
    /// # Errors
    ///
    /// If the tag has another rank, the rank is above 12, the size overflows, or the type is
    /// `Bool`, `I64` or `U32`.
    pub fn new(dims: &[usize], data_type: DataType, tag: FormatTag) -> Result<Self> {
        let dims = checked_dims(dims)?;
        if tag == FormatTag::ANY {
            let raw = raw_with_tag(dims, data_type, dnnl_format_tag_t::dnnl_format_tag_any)?;
            return Ok(Self::assemble(dims.to_vec(), data_type, None, raw));
        }
        let (order, blocks) = tag.structure();
        if order.len() != dims.len() {
            let expected = format_args!("one of rank {}, for the dims {dims:?}", dims.len());
            return Err(Error::invalid("format tag", expected, tag));
        }
        let layout = MemoryLayout::packed(dims, &order, blocks)?;
        if layout.blocks.is_empty() {
            return Self::plain(layout, data_type);
        }
        let raw = raw_with_tag(dims, data_type, tag.to_raw())?;
        if !layout.is_empty() && read_layout(&raw, dims)? != layout {
            return Err(Error::unsupported(
                format_args!(
                    "the format tag {tag}, which oneDNN does not lay out as it is spelled,"
                ),
                "use another blocked tag",
            ));
        }
        Ok(Self::assemble(dims.to_vec(), data_type, Some(layout), raw))
    }

    /// A tensor whose neighbours along each axis lie `strides` elements apart.
    ///
    /// A stride of 0 repeats the data along its axis. Only the source of a reorder may have one.
    ///
    /// # Errors
    ///
    /// If the axes interleave: each must step over the whole of those with smaller strides.
    /// Otherwise as [`new`](Self::new).
    pub fn strided(dims: &[usize], data_type: DataType, strides: &[usize]) -> Result<Self> {
        Self::plain(MemoryLayout::strided(dims, strides, Vec::new())?, data_type)
    }

    fn plain(layout: MemoryLayout, data_type: DataType) -> Result<Self> {
        let (dims, strides) = (raw_dims(&layout.dims), raw_dims(&layout.strides));
        let (rank, raw_type) = (layout.dims.len() as _, raw_type(data_type)?);
        // SAFETY: a `MemoryLayout` has a rank of 1 to 12, and both arrays have 12 entries.
        let raw = unsafe {
            create(&layout.dims, |desc| {
                let (dims, strides) = (dims.as_ptr(), strides.as_ptr());
                sys::dnnl_rs_memory_desc_create_with_strides(desc, rank, dims, raw_type, strides)
            })
        }?;
        let dims = layout.dims.clone();
        Ok(Self::assemble(dims, data_type, Some(layout), raw))
    }

    fn assemble(
        dims: Vec<usize>,
        data_type: DataType,
        layout: Option<MemoryLayout>,
        raw: Handle<dnnl_memory_desc>,
    ) -> Self {
        Self(Arc::new(Description { dims, data_type, layout, opaque_size: None, raw }))
    }

    /// This tensor in the layout that a primitive chose for it.
    ///
    /// # Safety
    ///
    /// `chosen` must be a live descriptor.
    pub(crate) unsafe fn laid_out_as(&self, chosen: *const dnnl_memory_desc) -> Result<Self> {
        // SAFETY: the caller vouches for `chosen`.
        let raw =
            unsafe { Handle::create(ACTION, |desc| sys::dnnl_rs_memory_desc_clone(desc, chosen)) }?;
        let (layout, data_type) = (read_layout(&raw, self.dims())?, self.data_type());
        // SAFETY: the descriptor is alive.
        let size = unsafe { sys::dnnl_memory_desc_get_size(raw.as_ptr()) };
        let opaque_size = (size > layout.extent() * data_type.size()).then_some(size);
        if layout.blocks.is_empty() && opaque_size.is_none() {
            return Self::plain(layout, data_type);
        }
        let (dims, layout) = (self.dims().to_vec(), Some(layout));
        Ok(Self(Arc::new(Description { dims, data_type, layout, opaque_size, raw })))
    }

    /// The opaque descriptor of a workspace that has this tensor's dims.
    ///
    /// # Safety
    ///
    /// `chosen` must be a live descriptor.
    pub(crate) unsafe fn workspace_as(&self, chosen: *const dnnl_memory_desc) -> Result<Self> {
        // SAFETY: the caller vouches for `chosen`.
        let (raw, size) = unsafe {
            let raw = Handle::create(ACTION, |desc| sys::dnnl_rs_memory_desc_clone(desc, chosen))?;
            (raw, sys::dnnl_memory_desc_get_size(chosen))
        };
        let (dims, layout) = (self.dims().to_vec(), read_layout(&raw, self.dims())?);
        let data_type =
            if size < layout.len * size_of::<i32>() { DataType::U8 } else { DataType::I32 };
        let (layout, opaque_size) = (Some(layout), Some(size));
        Ok(Self(Arc::new(Description { dims, data_type, layout, opaque_size, raw })))
    }

    /// A row-major tensor of f32.
    pub(crate) fn dense_f32(dims: &[usize]) -> Result<Self> {
        Self::plain(MemoryLayout::row_major(dims)?, DataType::F32)
    }

    /// This tensor without gaps, in the order and blocks of `model`, or else row-major.
    pub(crate) fn laid_out_like(&self, model: Option<&MemoryLayout>) -> Result<Self> {
        let (dims, data_type) = (self.dims(), self.data_type());
        let layout = match model {
            Some(model) if model.blocks.is_empty() => {
                MemoryLayout::packed(dims, &model.order(), vec![])
            }
            _ => match model.and_then(FormatTag::of_blocked) {
                Some(tag) => return Self::new(dims, data_type, tag),
                None => MemoryLayout::row_major(dims),
            },
        };
        Self::plain(layout?, data_type)
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.0.data_type
    }

    /// The step along each axis, in elements; along a blocked axis, from one block to the next.
    /// `None` for [`FormatTag::ANY`].
    pub fn strides(&self) -> Option<&[usize]> {
        self.layout().map(|layout| &*layout.strides)
    }

    /// The blocks, from the outermost to the innermost. A plain layout has none.
    pub fn blocks(&self) -> &[Block] {
        self.layout().map_or(&[], |layout| &layout.blocks)
    }

    /// The dims, each rounded up to whole blocks.
    pub fn padded_dims(&self) -> &[usize] {
        self.layout().map_or(self.dims(), |layout| &layout.padded_dims)
    }

    /// The bytes that a buffer needs, padding and inner gaps included. 0 for [`FormatTag::ANY`].
    pub fn size(&self) -> usize {
        let len = self.layout().map_or(0, |layout| layout.len);
        self.0.opaque_size.unwrap_or(len * self.data_type().size())
    }

    /// The `const_dnnl_memory_desc_t`, which lives as long as this descriptor or a clone.
    pub fn as_raw(&self) -> *const c_void {
        self.as_ptr().cast()
    }

    pub(crate) fn layout(&self) -> Option<&MemoryLayout> {
        self.0.layout.as_ref()
    }

    pub(crate) fn is_opaque(&self) -> bool {
        self.0.opaque_size.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.dims().contains(&0)
    }

    pub(crate) fn as_ptr(&self) -> *const dnnl_memory_desc {
        self.0.raw.as_ptr()
    }

    fn key(&self) -> impl Eq + Hash {
        (self.dims(), self.data_type(), self.layout(), self.0.opaque_size)
    }
}

fn raw_type(data_type: DataType) -> Result<dnnl_data_type_t> {
    Ok(match data_type {
        DataType::F32 => dnnl_data_type_t::dnnl_f32,
        DataType::F64 => dnnl_data_type_t::dnnl_f64,
        DataType::Bf16 => dnnl_data_type_t::dnnl_bf16,
        DataType::F16 => dnnl_data_type_t::dnnl_f16,
        DataType::I8 => dnnl_data_type_t::dnnl_s8,
        DataType::U8 => dnnl_data_type_t::dnnl_u8,
        DataType::I32 => dnnl_data_type_t::dnnl_s32,
        DataType::Bool | DataType::I64 | DataType::U32 => {
            let expected = "a float, i8, u8 or i32";
            return Err(Error::data_type("a memory descriptor", expected, data_type));
        }
    })
}

fn raw_dims(values: &[usize]) -> dnnl_dims_t {
    std::array::from_fn(|axis| values.get(axis).map_or(0, |&value| value as _))
}

/// `dims` have passed `checked_dims`.
fn raw_with_tag(
    dims: &[usize],
    data_type: DataType,
    tag: dnnl_format_tag_t,
) -> Result<Handle<dnnl_memory_desc>> {
    let (rank, raw_dims, data_type) = (dims.len() as _, raw_dims(dims), raw_type(data_type)?);
    // SAFETY: `checked_dims` keeps the rank within the array's 12 entries.
    unsafe {
        create(dims, |desc| {
            sys::dnnl_rs_memory_desc_create_with_tag(desc, rank, raw_dims.as_ptr(), data_type, tag)
        })
    }
}

/// All that oneDNN still refuses here is a size that overflows its own estimate, which counts
/// the outermost axis twice.
///
/// # Safety
///
/// As [`Handle::create`].
unsafe fn create(
    dims: &[usize],
    constructor: impl FnOnce(*mut *mut dnnl_memory_desc) -> dnnl_status_t,
) -> Result<Handle<dnnl_memory_desc>> {
    let refusal = (dnnl_status_t::dnnl_invalid_arguments, || overflow(dims));
    // SAFETY: the caller vouches for the constructor.
    unsafe { Handle::create_or(ACTION, refusal, constructor) }
}

/// Asks oneDNN how `raw`, which has these dims, is laid out.
fn read_layout(raw: &Handle<dnnl_memory_desc>, dims: &[usize]) -> Result<MemoryLayout> {
    const ACTION: &str = "read a memory descriptor";
    let array = |query| {
        let mut values: *const dnnl_dims_t = std::ptr::null();
        // SAFETY: each query below stores a pointer to an array within `raw`, or fails.
        unsafe {
            let status = sys::dnnl_memory_desc_query(raw.as_ptr(), query, (&raw mut values).cast());
            ffi::check(ACTION, status).map(|()| (*values).map(|value| value as usize))
        }
    };
    let mut block_count = 0_i32;
    // SAFETY: this query stores an `i32`.
    ffi::check(ACTION, unsafe {
        let query = dnnl_query_t::dnnl_query_inner_nblks_s32;
        sys::dnnl_memory_desc_query(raw.as_ptr(), query, (&raw mut block_count).cast())
    })?;
    let blocks = array(dnnl_query_t::dnnl_query_inner_idxs)?
        .into_iter()
        .zip(array(dnnl_query_t::dnnl_query_inner_blks)?)
        .take(block_count as usize)
        .map(|(axis, size)| Block::new(axis, size));
    let strides = array(dnnl_query_t::dnnl_query_strides)?;
    MemoryLayout::strided(dims, &strides[..dims.len()], blocks.collect())
}

impl PartialEq for MemoryDesc {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both descriptors are alive.
        let agree = || unsafe { sys::dnnl_memory_desc_equal(self.as_ptr(), other.as_ptr()) } != 0;
        Arc::ptr_eq(&self.0, &other.0)
            || (self.key() == other.key() && (!self.is_opaque() || agree()))
    }
}

impl Eq for MemoryDesc {}

impl Hash for MemoryDesc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Debug for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layout() {
            Some(layout) if self.is_opaque() => write!(f, "opaque {} {layout}", self.data_type()),
            Some(layout) => write!(f, "{} {layout}", self.data_type()),
            None => write!(f, "{} {:?} in any layout", self.data_type(), self.dims()),
        }
    }
}

#[cfg(all(test, not(onednn_installed)))]
mod tests {
    use super::*;
    use crate::primitive::*;

    /// As int8 weights from a convolution. No function of the C API makes such, so this sets the flag
    /// and the mask near the end of oneDNN's own bytes.
    fn with_sums(plain: &MemoryDesc, flag: u8) -> Result<MemoryDesc> {
        let (mut blob, mut size) = ([0_u8; 1024], 0);
        // SAFETY: the first call stores the size, which is checked before the second fills the blob.
        unsafe {
            _ = sys::dnnl_memory_desc_get_blob(std::ptr::null_mut(), &mut size, plain.as_ptr());
            _ = sys::dnnl_memory_desc_get_blob(
                blob[..size].as_mut_ptr(),
                &mut size,
                plain.as_ptr(),
            );
            (blob[size - 128], blob[size - 120], blob[size - 112]) = (flag, 1, 1);
            let create = |desc| sys::dnnl_memory_desc_create_with_blob(desc, blob.as_ptr());
            plain.laid_out_as(Handle::create(ACTION, create)?.as_ptr())
        }
    }

    #[test]
    fn weights_that_end_in_sums_are_opaque_and_only_a_reorder_fills_them() -> Result<()> {
        let plain = MemoryDesc::new(&[2, 4], DataType::I8, FormatTag::AB)?;
        let [opaque, same, other] = [1, 1, 8].map(|flag| with_sums(&plain, flag).unwrap());
        assert_eq!((opaque.size(), other.size()), (8 + 2 * 4, 8 + 2 * 4));
        assert!(opaque == same && opaque != other && opaque != plain);

        if !onednn_test_support::cpu::has_avx2() {
            onednn_test_support::notice::not_checked(
                "the reorder that writes the sums, which needs AVX2",
            );
            return Ok(());
        }
        let describe = |operation| PrimitiveDesc::new(Engine::cpu()?, &operation);
        let fill = Primitive::new(&describe(Operation::reorder(&plain, &opaque))?)?;
        let (src, mut dst) = (Memory::borrowed(&[1_i8; 8], &plain)?, Memory::zeros(&opaque)?);
        let arguments =
            [Argument::input(Role::Src(0), &src), Argument::output(Role::Dst, &mut dst)];
        fill.execute(&mut Stream::new(Engine::cpu()?)?, arguments)?;
        // SAFETY: the sums follow the eight elements, within the size above.
        assert_eq!(unsafe { dst.as_ptr().byte_add(8).cast::<[i32; 2]>().read() }, [-128 * 4; 2]);

        assert!(dst.as_slice::<i8>().is_err() && Memory::borrowed(&[0_i8; 16], &opaque).is_err());
        assert!(describe(Operation::reorder(&opaque, &plain)).is_err());
        assert!(
            describe(Operation::eltwise_forward(Eltwise::Relu { slope: 0.0 }, &plain, &opaque))
                .is_err()
        );
        Ok(())
    }
}
