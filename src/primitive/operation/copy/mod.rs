//! The copies, with what oneDNN gets wrong in them.

mod exact;
mod family;
mod faults;

pub(crate) use {exact::ExactCopy, family::CopyFamily, faults::CopyFault};
