//! Rows of x as groups of bytes, and their products with weights of 4 bits.
//!
//! oneDNN expands such weights anew in each call, which is slower than a product in f32.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;

use super::low_byte;
use super::nibble_weights::{GROUP, NIBBLES_SIZE, NibbleWeights, OFFSET, PANEL};
use crate::kernel::layers::number::with_float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::Sheet;
use crate::kernel::layers::team::Room;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::isa::bytes::{ByteMultiplier, with_byte_multiplier};
use crate::kernel::vector::{Floats, LINE, Vector};

/// The words of a group of x: its i8s, their sum times `-OFFSET` as an i32, and their scale.
const WORDS: usize = GROUP / 4 + 2;

/// How many blocks lie between a read and its prefetch.
const AHEAD: usize = 8;

/// A thread's quantised rows.
pub(super) struct GroupedRows<'a> {
    weights: &'a NibbleWeights,
    blocks: Sheet<'a, false, u8>,
    words: Sheet<'a, true>,
}

impl<'a> GroupedRows<'a> {
    pub(super) fn new<'r: 'a>(
        room: &mut Room<'r>,
        weights: &'a NibbleWeights,
        rows: usize,
    ) -> Self {
        Self { weights, blocks: weights.blocks(), words: room.sheet(rows, weights.groups * WORDS) }
    }

    /// Quantises a row of x, which has been filled up to whole groups with zeros.
    pub(super) fn set(&self, row: usize, x: &[f32]) {
        // SAFETY: the row is scratch of this thread, and no other view of it is in use meanwhile.
        let (groups, _) = unsafe { self.words.cast::<u8>().row(row).into_slice() }.as_chunks_mut();
        vectorised!(V => for (x, group) in zip(x.as_chunks().0, groups) {
            quantize(x, group);
        });
    }

    /// Writes the products of some rows with a chunk of the columns to y, plus the addends, which may be y.
    pub(super) fn multiply(
        &self,
        y: Sheet<'_, true>,
        addends: Sheet<'_, true>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let (x, blocks, groups) = (
            self.words.narrow_rows(rows.start, rows.len()).read_only(),
            self.blocks,
            self.weights.groups,
        );
        let blocks = blocks.with_habits(AHEAD * blocks.stride(), false);
        for (index, first) in columns.step_by(PANEL).enumerate() {
            let [y, addends] = [y, addends].map(|sheet| sheet.narrow_columns(index * PANEL, PANEL));
            let panel = blocks.narrow_rows(first / PANEL * groups, groups);
            with_byte_multiplier!(M => self.multiply_panel::<M>([y, addends], x, panel));
        }
    }

    fn multiply_panel<M: ByteMultiplier>(
        &self,
        sheets: [Sheet<'_, true>; 2],
        x: Sheet<'_>,
        panel: Sheet<'_, false, u8>,
    ) {
        let mut first = 0;
        macro_rules! blocks {
            ($($rows:literal)* x $vectors:literal) => {{$(
                while x.rows() - first >= $rows {
                    let (sheets, x) = (sheets.map(|sheet| sheet.narrow_rows(first, $rows)), x.narrow_rows(first, $rows));
                    M::enter(
                        #[inline(always)]
                        move || multiply_rows::<M, $rows, $vectors>(self.weights, sheets, x, panel),
                    );
                    first += $rows;
                }
            )*}};
        }
        // The vectors span a panel, and narrow ones come with half as many registers.
        if const { M::Vector::WIDTH == 16 } {
            blocks!(6 4 2 1 x 2);
        } else if const { M::Vector::WIDTH == 8 } {
            blocks!(2 1 x 4);
        } else {
            blocks!(1 x 8);
        }
    }
}

/// A group with a NaN or an infinity gets a scale that is one too.
#[inline(always)]
fn quantize(x: &[f32; GROUP], group: &mut [u8; WORDS * 4]) {
    // As integers, the bits of magnitudes are in order, and those of NaN come last.
    let largest =
        f32::from_bits(x.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)));
    let scale = largest / 127.0;
    let (inverse, mut sum) = (scale.max(f32::MIN_POSITIVE).recip(), 0_i32);
    for (byte, value) in zip(&mut *group, x) {
        *byte = low_byte(value * inverse);
        sum = sum.wrapping_add(byte.cast_signed().into());
    }
    let scale = if scale > 0.0 { scale.max(f32::MIN_POSITIVE) } else { scale };
    group[GROUP..][..4].copy_from_slice(&sum.wrapping_mul(-OFFSET as i32).to_le_bytes());
    group[GROUP + 4..].copy_from_slice(&scale.to_le_bytes());
}

#[inline(always)]
fn multiply_rows<M: ByteMultiplier, const ROWS: usize, const VECTORS: usize>(
    weights: &NibbleWeights,
    [y, addends]: [Sheet<'_, true>; 2],
    x: Sheet<'_>,
    panel: Sheet<'_, false, u8>,
) {
    const LOW_NIBBLES: f32 = f32::from_bits(0x0f0f_0f0f);
    let zero = M::Vector::from(0.0);
    let piece = |vector: usize| Piece { start: vector * M::Vector::WIDTH, count: M::Vector::WIDTH };
    let (x, nibbles) =
        (x.narrow_rows(0, ROWS), panel.narrow_columns(0, NIBBLES_SIZE).cast::<f32>());
    let scales = panel.narrow_columns(NIBBLES_SIZE, PANEL * weights.scale_type.size());
    let zero_points = weights.has_zero_points.then(|| weights.zero_points(panel));
    let mut totals = [[zero; VECTORS]; ROWS];
    for group in 0..panel.rows() {
        let (x, mut partials) = (x.narrow_columns(group * WORDS, WORDS), [[zero; VECTORS]; ROWS]);
        // Blocks with wide scales are a line longer, and the CPU's own prefetcher brings that.
        for line in 0..NIBBLES_SIZE / LINE + 1 {
            panel.row(group).prefetch(Piece { start: line * LINE, count: 0 });
        }
        // All branches come before the products. The compiler would move those behind a later one, and spill their
        // factors.
        let mut own_scales = [zero; VECTORS];
        with_float!(weights.scale_type, T => for (vector, own) in own_scales.iter_mut().enumerate() {
            *own = scales.cast::<T>().row(group).load(piece(vector));
        });
        if let Some(zero_points) = zero_points {
            for (row, totals) in totals.iter_mut().enumerate() {
                let sum =
                    M::to_floats(x.row(row).get(WORDS - 2).into()) * x.row(row).get(WORDS - 1);
                for (vector, total) in totals.iter_mut().enumerate() {
                    *total = sum.mul_add(
                        own_scales[vector]
                            * zero_points.row(group).load::<M::Vector>(piece(vector)),
                        *total,
                    );
                }
            }
        }
        for word in 0..GROUP / 8 {
            for vector in 0..VECTORS {
                let both = nibbles.row(group).load::<M::Vector>(piece(word * VECTORS + vector));
                let halves =
                    [both.and_bits(LOW_NIBBLES), both.shift_right(4).and_bits(LOW_NIBBLES)];
                for (row, partials) in partials.iter_mut().enumerate() {
                    for (half, &nibbles) in halves.iter().enumerate() {
                        let bytes = M::Vector::from(x.row(row).get(2 * word + half));
                        partials[vector] = M::mul_add_nibbles(nibbles, bytes, partials[vector]);
                    }
                }
            }
        }
        for row in 0..ROWS {
            let (offset, scale) =
                (M::Vector::from(x.row(row).get(WORDS - 2)), x.row(row).get(WORDS - 1));
            for vector in 0..VECTORS {
                let steps = M::to_floats(M::complete(partials[row][vector]).add_bits(offset));
                totals[row][vector] =
                    steps.mul_add(own_scales[vector] * scale, totals[row][vector]);
            }
        }
    }
    for (row, totals) in totals.iter().enumerate() {
        for (vector, &total) in totals.iter().enumerate() {
            y.row(row)
                .store(piece(vector), addends.row(row).load::<M::Vector>(piece(vector)) + total);
        }
    }
}
