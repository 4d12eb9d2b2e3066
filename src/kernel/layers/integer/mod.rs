//! Products of bytes and of nibbles, with exact sums on every CPU, and the `linear` layer on quantised weights.
//!
//! The loops that round and pack fuse no multiplication with an addition, so they give the same integers on every
//! instruction set.

mod byte_rows;
mod byte_weights;
mod bytes;
mod linear;
mod nibble_weights;
mod nibbles;
mod outliers;
mod row_bytes;
mod weights;

pub(crate) use byte_rows::BytePrimitives;
pub(crate) use byte_weights::ByteWeights;
pub(super) use bytes::multiply;
pub(crate) use linear::QuantizedLinear;
pub(crate) use nibble_weights::{GROUP, NibbleWeights};
pub(crate) use weights::QuantizedWeights;

/// Adding this to a number below 2²² rounds it, and leaves the integer in the low bits.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;

#[inline(always)]
fn rounded(value: f32) -> f32 {
    value + ROUNDER - ROUNDER
}

/// The low byte of the nearest integer.
#[inline(always)]
fn low_byte(value: f32) -> u8 {
    (value + ROUNDER).to_bits() as u8
}
