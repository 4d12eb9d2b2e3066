//! Products of bytes and of nibbles, with exact sums on every CPU.

#![allow(dead_code, unused_imports, reason = "the quantised layers are on their way")]

mod bytes;

pub(super) use bytes::multiply;
