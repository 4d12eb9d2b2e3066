//! Runs primitives between guard pages, and compares them with a reference.

pub(crate) mod bounds;
pub mod case;
pub mod generator;
pub mod reference;
pub mod tensor;

use std::ffi::CStr;
use std::fmt::Debug;

use onednn::primitive::{
    Argument, Engine, Memory, MemoryDesc, Operation, Primitive, PrimitiveDesc, Role, Stream,
};
use onednn::{Context, DataType, Element, Error, Result};

pub fn typed(dims: &[usize], data_type: DataType, tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, data_type, tag.parse().unwrap()).unwrap()
}

pub fn tagged(dims: &[usize], tag: &str) -> MemoryDesc {
    typed(dims, DataType::F32, tag)
}

pub fn row_major(dims: &[usize]) -> MemoryDesc {
    tagged(dims, &"abcdefghijkl"[..dims.len()])
}

pub fn strided(dims: &[usize], strides: &[usize]) -> MemoryDesc {
    MemoryDesc::strided(dims, DataType::F32, strides).unwrap()
}

pub fn is_integer(data_type: DataType) -> bool {
    matches!(data_type, DataType::I8 | DataType::U8 | DataType::I32)
}

pub fn describe(operation: &Operation) -> Result<PrimitiveDesc> {
    PrimitiveDesc::new(Engine::cpu()?, operation)
}

pub fn primitive(operation: &Operation) -> Primitive {
    Primitive::new(&describe(operation).unwrap()).unwrap()
}

/// Panics if oneDNN fails where no check of ours foresaw it.
pub(crate) fn create(operation: &Operation, threads: usize, case: impl Debug) -> Result<Primitive> {
    let made = Context::builder().threads(threads).build()?.primitive(operation);
    made.inspect_err(|error| assert!(!matches!(error, Error::Library { .. }), "{error}: {case:?}"))
}

pub fn stream() -> Stream {
    Stream::new(Engine::cpu().unwrap()).unwrap()
}

pub fn is_generated(desc: &PrimitiveDesc) -> bool {
    desc.implementation().starts_with("jit")
}

/// Runs a primitive that has one source and one destination.
pub fn execute<S: Element, D: Element>(
    primitive: &Primitive,
    src: &[S],
    dst: &mut [D],
) -> Result<()> {
    let desc = |role| primitive.desc().desc(role).unwrap();
    let src = Memory::borrowed(src, desc(Role::Src(0)))?;
    let mut dst = Memory::borrowed_mut(dst, desc(Role::Dst))?;
    let arguments = [Argument::input(Role::Src(0), &src), Argument::output(Role::Dst, &mut dst)];
    primitive.execute(&mut Stream::new(Engine::cpu()?)?, arguments)
}

/// The name of each of oneDNN's tags, and its rank.
pub fn library_tags() -> impl Iterator<Item = (&'static str, usize)> {
    use onednn_sys::{dnnl_fmt_tag2str, dnnl_format_tag_t as Tag};
    (Tag::dnnl_a.0..Tag::dnnl_format_tag_last.0).map_while(|tag| {
        // SAFETY: the library names each tag with a string literal.
        let name = unsafe { CStr::from_ptr(dnnl_fmt_tag2str(Tag(tag))) }.to_str().unwrap();
        if name == "format_tag_last" {
            assert!(tag > Tag::dnnl_BAcde4a4b.0, "oneDNN 3.11 has every tag up to that one");
            return None;
        }
        Some((name, name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len())))
    })
}
