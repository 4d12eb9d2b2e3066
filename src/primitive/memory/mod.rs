//! Descriptors of tensors, and buffers that fit them.

mod buffer;
mod desc;
mod format_tag;
mod layout;
mod views;

pub use buffer::Memory;
pub use desc::MemoryDesc;
pub use format_tag::FormatTag;
pub(crate) use layout::MemoryLayout;
