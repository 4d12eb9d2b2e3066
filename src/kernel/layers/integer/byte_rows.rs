//! Rows of x as bytes, and their products with weights of 8 bits.
//!
//! Each row gets a scale and a zero point of its own. Where outliers leave the rest of a row only a few steps, what
//! rounding has lost becomes a second row of bytes, which gives that row the precision of 16 bits. So the integer
//! product is always a plain one, and only such rows cost double.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

use super::bytes::{PANEL, multiply_panels};
use super::linear::CHUNK;
use super::{ByteWeights, ROUNDER, low_byte, rounded};
use crate::kernel::layers::number::Number;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::isa::bytes::{ByteMultiplier, with_byte_multiplier};
use crate::kernel::vector::isa::multiplier::Multiplier;
use crate::kernel::vector::{Floats, Vector};
use crate::primitive::{MemoryDesc, Operation, Primitive};
use crate::{DataType, Result};

/// The steps between a row's least and greatest element. One of the 255 is left for rounding the zero point.
const STEPS: f32 = 254.0;

/// A row gets a second one if its elements, zeros aside, are fewer steps than this from 0 on average.
/// With 6, a small decoder's perplexity rises by over 1%. With 8, an encoder has a second row for one in 14.
const FEWEST_STEPS: f64 = 8.0;

/// The zero point of a second row.
const MIDDLE: f32 = 128.0;

/// The terms whose sum is sure to fit an i32.
const MAX_TERMS: usize = 1 << 16;

/// The elements from one row of sums to the next. It is no power of two, so that the rows spread over the cache.
const PITCH: usize = CHUNK + 16;

/// oneDNN's products of a tile of rows with a chunk of the columns, and with one panel.
pub(crate) struct BytePrimitives {
    height: usize,
    by_columns: Vec<(usize, Primitive)>,
    /// Whether the rows that do not fill a tile run on oneDNN too.
    takes_all_rows: bool,
}

impl BytePrimitives {
    pub(crate) fn new(
        height: usize,
        inputs: usize,
        takes_all_rows: bool,
        mut make: impl FnMut(Operation) -> Result<Primitive>,
    ) -> Result<Self> {
        let terms = ByteWeights::padded(inputs);
        let a = MemoryDesc::strided(&[height, terms], DataType::U8, &[terms, 1])?;
        let primitive = |columns| {
            let b = MemoryDesc::new(&[terms, columns], DataType::I8, "BA16a64b4a".parse()?)?;
            let c = MemoryDesc::strided(&[height, columns], DataType::I32, &[PITCH, 1])?;
            Ok((columns, make(Operation::matmul(&a, &b, None, &c))?))
        };
        Ok(Self {
            height,
            by_columns: [CHUNK, PANEL].into_iter().map(primitive).collect::<Result<_>>()?,
            takes_all_rows,
        })
    }

    /// Multiplies the first rows of a by all the panels.
    fn run(
        &self,
        c: Sheet<'_, true, u32>,
        a: Sheet<'_, true, u8>,
        panels: Sheet<'_, false, u8>,
        scratchpad: Row<'_, true, u8>,
    ) -> Result<()> {
        let mut done = 0;
        for (columns, primitive) in &self.by_columns {
            while c.len() - done >= *columns {
                let b =
                    panels.narrow_rows(done / PANEL * a.len() / 4, columns / PANEL * a.len() / 4);
                let operands = [
                    a.extent(),
                    b.extent(),
                    c.narrow_columns(done, *columns).extent(),
                    scratchpad.as_sheet().extent(),
                ];
                let sizes = primitive.argument_sizes().chain([primitive.desc().scratchpad_size()]);
                assert!(zip(sizes, operands).all(|(needed, (_, size))| needed <= size));
                // SAFETY: the assertion checks the size of each buffer. The weights' padding is zero, and c and the
                // scratchpad are distinct, writable scratch.
                unsafe { primitive.execute_unchecked(|index| operands[index].0, operands[3].0) }?;
                done += columns;
            }
        }
        Ok(())
    }
}

/// A thread's quantised rows.
pub(super) struct ByteRows<'a> {
    weights: &'a ByteWeights,
    panels: Sheet<'a, false, u8>,
    primitives: Option<&'a BytePrimitives>,
    /// Each row of x, followed by its second row if it has one.
    bytes: Sheet<'a, true, u8>,
    /// Where each row of x starts among those, and where the last ends.
    starts: Row<'a, true, u32>,
    /// One for each row of x.
    scales: Row<'a, true, RowScale>,
    sums: Sheet<'a, true, u32>,
    /// The rows of bytes that oneDNN has multiplied by the current chunk.
    multiplied: Cell<usize>,
    scratchpad: Row<'a, true, u8>,
}

impl<'a> ByteRows<'a> {
    /// Takes the room for `rows` rows, of which our kernel multiplies `at_once` together.
    pub(super) fn new<'r: 'a>(
        room: &mut Room<'r>,
        weights: &'a ByteWeights,
        primitives: Option<&'a BytePrimitives>,
        rows: usize,
        at_once: usize,
    ) -> Self {
        let scratchpads = primitives
            .iter()
            .flat_map(|it| &it.by_columns)
            .map(|(_, it)| it.desc().scratchpad_size());
        Self {
            weights,
            panels: weights.panels(),
            primitives,
            bytes: room.sheet(2 * rows, weights.terms),
            starts: room.row(rows + 1),
            scales: room.row(rows),
            sums: room.sheet(2 * if primitives.is_some() { rows } else { at_once }, PITCH),
            multiplied: Cell::new(0),
            scratchpad: room.row(scratchpads.fold(0, usize::max)),
        }
    }

    /// Quantises a row of x, once all earlier ones are.
    pub(super) fn set(&self, row: usize, x: &[f32]) {
        let start = if row == 0 { 0 } else { self.starts.get(row) as usize };
        // SAFETY: the rows are distinct scratch of this thread, and no other view of them is in use meanwhile.
        let [first, second] =
            [start, start + 1].map(|index| unsafe { self.bytes.row(index).into_slice() });
        let (scale, has_second) = vectorised!(V => quantize(x, first, second));
        self.starts.set(row, start as u32);
        self.starts.set(row + 1, (start + 1 + usize::from(has_second)) as u32);
        self.scales.set(row, scale);
    }

    /// Lets oneDNN multiply the first `rows` rows by a chunk of the columns, as far as they fill its tiles.
    pub(super) fn start_chunk(&self, rows: usize, columns: Range<usize>) -> Result<()> {
        let Some(primitives) = self.primitives else { return Ok(()) };
        let (words, width) = (self.weights.terms / 4, columns.len().next_multiple_of(PANEL));
        let panels = self.panels.narrow_rows(columns.start / PANEL * words, width / PANEL * words);
        let (height, end, mut done) = (primitives.height, self.starts.get(rows) as usize, 0);
        while done < end && (primitives.takes_all_rows || 8 * (end - done) >= 7 * height) {
            let sums = self.sums.narrow_rows(done, height).narrow_columns(0, width);
            primitives.run(sums, self.bytes.narrow_rows(done, height), panels, self.scratchpad)?;
            done += height;
        }
        self.multiplied.set(done);
        Ok(())
    }

    /// Writes the products of some rows with the chunk to y, plus the addends, which may be y.
    pub(super) fn multiply(
        &self,
        y: Sheet<'_, true>,
        addends: Sheet<'_, true>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let [start, end] = [rows.start, rows.end].map(|row| self.starts.get(row) as usize);
        let sums =
            self.sums.narrow_rows(if self.primitives.is_some() { start } else { 0 }, end - start);
        let (words, all, done) =
            (self.weights.terms / 4, self.panels, self.multiplied.get().clamp(start, end));
        let (a, c) = (
            self.bytes.narrow_rows(done, end - done).read_only(),
            sums.narrow_rows(done - start, end - done),
        );
        for slice in chunks(0..words, MAX_TERMS / 4) {
            if a.rows() > 0 {
                let panel = |panel| {
                    all.narrow_rows(
                        (columns.start / PANEL + panel) * words + slice.start,
                        slice.len(),
                    )
                };
                let panels =
                    SmallVec::<[_; CHUNK / PANEL]>::from_iter((0..y.len() / PANEL).map(panel));
                // Only the first rows find the panels in memory.
                let step = (start == 0).then_some(words * all.len());
                multiply_panels(
                    c.narrow_columns(0, y.len()),
                    a.narrow_columns(4 * slice.start, 4 * slice.len()),
                    &panels,
                    step,
                );
            }
            let (is_first, rows) = (slice.start == 0, rows.clone());
            with_byte_multiplier!(M => M::enter(
                #[inline(always)]
                || self.scale::<M>([y, if is_first { addends } else { y }, sums.cast()], rows, columns.start, is_first),
            ));
        }
    }

    /// Turns the sums into floats. The zero points count once, with the first slice of the terms.
    #[inline(always)]
    fn scale<M: ByteMultiplier>(
        &self,
        [y, addends, sums]: [Sheet<'_, true>; 3],
        rows: Range<usize>,
        first_column: usize,
        is_first_slice: bool,
    ) {
        let (len, origin) = (y.len(), self.starts.get(rows.start));
        let [scales, totals] = [
            Row::of(&self.weights.scales[first_column..][..len]),
            Row::of(&self.weights.sums[first_column..][..len]),
        ];
        let zero_points = self
            .weights
            .zero_points
            .as_ref()
            .filter(|_| is_first_slice)
            .map(|table| Row::of(&table[first_column..][..len]));
        for (index, row) in rows.enumerate() {
            let start = (self.starts.get(row) - origin) as usize;
            let sums_of = |index| sums.row(index).narrow(0, len);
            let (y, addends, first) =
                (y.row(index), addends.row(index).narrow(0, len), sums_of(start));
            let second =
                (self.starts.get(row + 1) - self.starts.get(row) == 2).then(|| sums_of(start + 1));
            let RowScale { scale, zero_point, sum } = self.scales.get(row);
            let [zero_point, middle] = if is_first_slice { [zero_point, MIDDLE] } else { [0.0; 2] };
            for vector in 0..len / M::Vector::WIDTH {
                let piece = Piece::whole::<M::Vector>(vector * M::Vector::WIDTH);
                let totals = totals.load::<M::Vector>(piece);
                let mut steps = M::to_floats(first.load(piece)) - totals * zero_point;
                if let Some(second) = second {
                    steps = steps
                        + (M::to_floats(second.load(piece)) - totals * middle) * STEPS.recip();
                }
                if let Some(zero_points) = zero_points {
                    steps = steps - zero_points.load::<M::Vector>(piece) * sum;
                }
                y.store(
                    piece,
                    steps.mul_add(
                        scales.load::<M::Vector>(piece) * scale,
                        addends.load::<M::Vector>(piece),
                    ),
                );
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RowScale {
    /// It is NaN if the row has a NaN or an infinity.
    scale: f32,
    zero_point: f32,
    /// The sum of the row's elements, in steps.
    sum: f32,
}

impl Number for RowScale {}

/// Writes the bytes of x, and returns whether it wrote the second row too.
#[inline(always)]
fn quantize(x: &[f32], first: &mut [u8], second: &mut [u8]) -> (RowScale, bool) {
    first[x.len()..].fill(0);
    second[x.len()..].fill(0);
    // As integers, the bits of positive floats are in order, and so are those of negative ones.
    let (mut above, mut below) = (0_i32, (-0.0_f32).to_bits());
    for value in x {
        (above, below) = (above.max(value.to_bits().cast_signed()), below.max(value.to_bits()));
    }
    let (greatest, least) = (f32::from_bits(above.cast_unsigned()), f32::from_bits(below));
    if !(greatest.is_finite() && least.is_finite()) {
        first.fill(0);
        return (RowScale { scale: f32::NAN, ..RowScale::default() }, false);
    }
    let scale = (greatest / STEPS - least / STEPS).max(f32::MIN_POSITIVE);
    let inverse = scale.recip();
    let zero_point = rounded(-least * inverse + 0.5);
    // Adding this to a number of steps rounds it, and leaves its byte in the low bits.
    let (shift, zero) = (ROUNDER + zero_point, low_byte(zero_point));
    zip(x, &mut *first).for_each(|(value, byte)| *byte = (value * inverse + shift).to_bits() as u8);

    let (count, distance) = (x.len() as f64, distance_from(zero, &first[..x.len()]));
    let mut sum = distance_from(0, first) - count * f64::from(zero);
    let nonzeros = || x.iter().filter(|&&value| value != 0.0).count() as f64;
    let has_second = distance < FEWEST_STEPS * count && distance < FEWEST_STEPS * nonzeros();
    if has_second {
        for (value, byte) in zip(x, &mut *second) {
            let steps = value * inverse;
            let kept = steps + shift - shift;
            *byte = low_byte((steps - kept) * STEPS + MIDDLE);
        }
        sum += (distance_from(0, second) - count * f64::from(MIDDLE)) / f64::from(STEPS);
    }
    (
        RowScale {
            scale: if greatest == least { 0.0 } else { scale },
            zero_point,
            sum: sum as f32,
        },
        has_second,
    )
}

/// The sum of the bytes' distances from one of them. x86 has an instruction for that.
#[inline(always)]
fn distance_from(origin: u8, bytes: &[u8]) -> f64 {
    let mut total = 0.0;
    // A sum of i32s holds those of this many bytes.
    for bytes in bytes.chunks(MAX_TERMS) {
        total += f64::from(bytes.iter().fold(0_i32, |sum, &byte| {
            sum.wrapping_add(i32::from(byte).wrapping_sub(origin.into()).wrapping_abs())
        }));
    }
    total
}
