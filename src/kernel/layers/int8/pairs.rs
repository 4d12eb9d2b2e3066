//! Picks bytes into words of two i16s, and subtracts their zero points. The vectors here hold bits, and no floats.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute_copy;

use super::bytes::SIGN;
use crate::DataType;
use crate::kernel::layers::integer::ROUNDER;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Row;
use crate::kernel::vector::{Indices, MAX_WIDTH, Vector};

/// A vector picks from this many neighbouring bytes.
pub(super) const REACH: usize = 16;

/// In a control, this picks 0.
const NOTHING: u8 = 0x80;

/// The control of a lane that picks one byte for its low half, and if it `takes_next`, the next for its high half.
pub(super) const fn picking(offset: usize, takes_next: bool) -> u32 {
    let next = if takes_next { offset as u8 + 1 } else { NOTHING };
    u32::from_le_bytes([offset as u8, NOTHING, next, NOTHING])
}

/// Loads the bytes that a vector picks from. Any that lie past the row are 0.
#[inline(always)]
pub(super) fn bytes_from(row: Row<'_, false, u8>, start: usize) -> [u8; REACH] {
    let mut bytes = [0; REACH];
    if row.len() >= REACH && start <= row.len() - REACH {
        Row::of_mut(&mut bytes).copy_from(row.narrow(start, REACH));
    } else {
        bytes = (start..row.len())
            .rev()
            .fold(0, |all, at| all << 8 | u128::from(row.get(at)))
            .to_le_bytes();
    }
    bytes
}

#[derive(Clone, Copy)]
pub(super) struct Picker<V>(V);

impl<V: Vector> Picker<V> {
    /// Takes a control for each lane.
    #[inline(always)]
    pub(super) fn new(controls: &Indices) -> Self {
        Self(Row::of(controls).as_sheet().cast::<f32>().row(0).load(Piece::whole::<V>(0)))
    }

    /// Each lane picks the byte with its own number.
    #[inline(always)]
    pub(super) fn in_order() -> Self {
        Self::new(&from_fn(|lane| picking(lane, false)))
    }

    #[inline(always)]
    pub(super) fn low(self, bytes: [u8; REACH]) -> V {
        // SAFETY: a vector of each width exists only on a CPU with that arm's instructions, and no array is shorter.
        unsafe {
            match V::WIDTH {
                #[cfg(target_arch = "x86_64")]
                16 => transmute_copy(&_mm512_shuffle_epi8(
                    _mm512_broadcast_i32x4(transmute_copy(&bytes)),
                    transmute_copy(&self.0),
                )),
                #[cfg(target_arch = "x86_64")]
                8 => transmute_copy(&_mm256_shuffle_epi8(
                    _mm256_broadcastsi128_si256(transmute_copy(&bytes)),
                    transmute_copy(&self.0),
                )),
                _ => {
                    let pick = |control: u32| {
                        bytes.get(usize::from(control as u8)).map_or(0, |&byte| u32::from(byte))
                    };
                    let controls = self.0.elements().map(f32::to_bits);
                    let words: [u32; MAX_WIDTH] =
                        controls.map(|it| pick(it) | pick(it >> 16) << 16);
                    transmute_copy(&words)
                }
            }
        }
    }

    /// Picks for the high halves what [`low`](Self::low) picks for the low ones.
    #[inline(always)]
    pub(super) fn high(self, bytes: [u8; REACH]) -> V {
        Self(self.0.shift_left(16).add_bits(f32::from_bits(u32::from(NOTHING) * 0x101))).low(bytes)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Centring<V> {
    /// [`SIGN`] in both halves of each word, if the bytes are i8.
    flips: V,
    /// The zero points as u8, in both halves.
    zero_points: V,
}

impl<V: Vector> Centring<V> {
    /// The zero points are floats.
    #[inline(always)]
    pub(super) fn new(data_type: DataType, zero_points: V) -> Self {
        let sign = if data_type == DataType::I8 { SIGN } else { 0 };
        let low = (zero_points + (f32::from(sign) + ROUNDER)).and_bits(f32::from_bits(0xff));
        let flips = f32::from_bits(u32::from(sign) * 0x1_0001).into();
        Self { flips, zero_points: low.add_bits(low.shift_left(16)) }
    }

    /// The bytes that stand for 0, in the low halves.
    #[inline(always)]
    pub(super) fn zeros(self) -> V {
        self.zero_points.add_bits(self.flips).and_bits(f32::from_bits(0xff))
    }

    /// Turns the byte in each half into the i16 that it stands for.
    #[inline(always)]
    pub(super) fn centred(self, pairs: V) -> V {
        let vectors = [pairs, self.flips, self.zero_points];
        // SAFETY: a vector of each width exists only on a CPU with that arm's instructions, and no array is shorter.
        unsafe {
            match V::WIDTH {
                #[cfg(target_arch = "x86_64")]
                16 => {
                    let [words, flips, zero_points] = transmute_copy(&vectors);
                    transmute_copy(&_mm512_sub_epi16(_mm512_xor_si512(words, flips), zero_points))
                }
                #[cfg(target_arch = "x86_64")]
                8 => {
                    let [words, flips, zero_points] = transmute_copy(&vectors);
                    transmute_copy(&_mm256_sub_epi16(_mm256_xor_si256(words, flips), zero_points))
                }
                _ => {
                    let [words, flips, zero_points]: [[i16; 8]; 3] = transmute_copy(&vectors);
                    let halves: [i16; 8] = from_fn(|at| (words[at] ^ flips[at]) - zero_points[at]);
                    transmute_copy(&halves)
                }
            }
        }
    }
}
