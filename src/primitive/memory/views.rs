//! Conversions between memories and the operators' views, which copy nothing.
#![allow(unsafe_code)]

use super::buffer::{check_padding, settled_layout};
use super::{FormatTag, Memory, MemoryDesc, MemoryLayout};
use crate::tensor::borrowed_setting;
use crate::tensor::buffer::Buffer;
use crate::{Error, Input, Layout, Result, TensorMut, TensorRef};

/// Borrows a view for reading. A scalar gets the dims `[1]`.
///
/// It is an error if oneDNN cannot describe the view, or its padding is not zero.
///
/// ```
/// use onednn::primitive::{FormatTag, Memory, MemoryDesc};
/// use onednn::{DataType::F32, Format, Layout, Tensor, TensorRef};
///
/// let image = Tensor::zeros(Layout::new(&[1, 3, 4, 4], Format::Blocked8)?, F32)?;
/// let memory = Memory::try_from(image.view())?;
/// assert_eq!(*memory.desc(), MemoryDesc::new(&[1, 3, 4, 4], F32, FormatTag::NCHW8C)?);
/// assert_eq!(TensorRef::try_from(&memory)?.as_ptr(), image.as_ptr());
/// # Ok::<(), onednn::Error>(())
/// ```
///
/// The tensor stays borrowed:
///
/// ```compile_fail,E0505
/// let tensor = onednn::Tensor::from_slice(&[1, 2], &[2]).unwrap();
/// let memory = onednn::primitive::Memory::try_from(tensor.view()).unwrap();
/// drop(tensor);
/// memory.desc();
/// ```
impl<'a> TryFrom<TensorRef<'a>> for Memory<'a> {
    type Error = Error;

    fn try_from(view: TensorRef<'a>) -> Result<Self> {
        let (desc, start) = describe(&view)?;
        // SAFETY: `describe` reaches the view's elements and padding alone, which it shares for `'a`.
        unsafe {
            check_padding(settled_layout(&desc)?, start, view.data_type().size())?;
            Ok(Self::over_view(&desc, start, false))
        }
    }
}

/// Borrows a view for reading and writing, and sets its padding to zero.
///
/// It is an error if oneDNN cannot describe the view.
impl<'a> TryFrom<TensorMut<'a>> for Memory<'a> {
    type Error = Error;

    fn try_from(view: TensorMut<'a>) -> Result<Self> {
        let ((desc, start), size) = (describe(&view.view())?, view.data_type().size());
        // SAFETY: `describe` reaches the view's elements and padding alone, which it gives up for `'a`.
        unsafe {
            settled_layout(&desc)?.for_each_padding(|range| {
                start.add(range.start * size).write_bytes(0, range.len() * size);
            });
            Ok(Self::over_view(&desc, start, true))
        }
    }
}

/// Views a memory. It is an error if its layout is opaque, or has more than one block.
impl<'a> TryFrom<&'a Memory<'_>> for TensorRef<'a> {
    type Error = Error;

    fn try_from(memory: &'a Memory<'_>) -> Result<Self> {
        let (layout, data_type) = (layout_of(memory.desc())?, memory.desc().data_type());
        // SAFETY: `layout_of` reaches the memory's elements and padding alone, shared for `'a`.
        unsafe { Self::from_raw_parts(memory.as_ptr().cast(), layout, data_type) }
    }
}

/// Views a memory for writing. It is an error as for a [`TensorRef`], or if the memory is read-only.
///
/// ```compile_fail,E0502
/// # use onednn::{DataType::F32, TensorMut, primitive::*};
/// let mut memory = Memory::zeros(&MemoryDesc::new(&[2], F32, FormatTag::A)?)?;
/// let view = TensorMut::try_from(&mut memory)?;
/// memory.as_slice::<f32>()?;
/// view.dims();
/// # Ok::<(), onednn::Error>(())
/// ```
impl<'a> TryFrom<&'a mut Memory<'_>> for TensorMut<'a> {
    type Error = Error;

    fn try_from(memory: &'a mut Memory<'_>) -> Result<Self> {
        let (layout, data_type) = (layout_of(memory.desc())?, memory.desc().data_type());
        // SAFETY: as for a `TensorRef`, and the borrow is exclusive. Operators leave padding zero.
        unsafe { Self::from_raw_parts(memory.as_mut_ptr()?.cast(), layout, data_type) }
    }
}

impl Input for Memory<'_> {
    fn tensor(&self) -> Result<TensorRef<'_>> {
        self.try_into()
    }
}

borrowed_setting!([] Memory<'_>);

/// The descriptor that puts each element where the view has it, and an origin that is not null.
fn describe(view: &TensorRef<'_>) -> Result<(MemoryDesc, *mut u8)> {
    let (layout, data_type) = (view.layout(), view.data_type());
    let start =
        if layout.is_empty() { Buffer::EMPTY.as_ptr() } else { view.try_as_ptr()?.cast_mut() };
    let refusal = || {
        let what = format_args!("a oneDNN memory of {layout:?}");
        Error::unsupported(what, "oneDNN has no such format, so reorder it into the plain one")
    };
    if layout.blocks().is_empty() {
        return match MemoryDesc::strided(view.dims(), data_type, layout.strides()) {
            Err(Error::Overlap { .. }) => Err(refusal()),
            desc => Ok((desc?, start)),
        };
    }
    // oneDNN makes a blocked descriptor only from a tag.
    let tag = MemoryLayout::strided(view.dims(), layout.strides(), layout.blocks().to_vec())
        .ok()
        .and_then(|own| FormatTag::of_blocked(&own));
    Ok((MemoryDesc::new(view.dims(), data_type, tag.ok_or_else(refusal)?)?, start))
}

fn layout_of(desc: &MemoryDesc) -> Result<Layout> {
    let MemoryLayout { dims, strides, blocks, .. } = settled_layout(desc)?;
    match blocks[..] {
        [] if !desc.is_opaque() => Layout::strided(dims, strides),
        [block] if !desc.is_opaque() => {
            Layout::blocked(dims, strides, block.axis() as isize, block.size())
        }
        _ => Err(Error::unsupported(
            format_args!("a view of {desc:?}"),
            "reorder it into a layout with one block at most",
        )),
    }
}
