//! Rows of x as bytes, and their products with weights of 8 bits.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::iter::zip;
use std::ops::Range;

use smallvec::SmallVec;

use super::ByteWeights;
use super::bytes::{PANEL, multiply_panels};
use super::linear::{CHUNK, Target};
use super::row_bytes::{MIDDLE, RowScale, STEPS, quantize};
use crate::kernel::layers::number::{Float, with_float};
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::Floats;
use crate::kernel::vector::isa::bytes::{ByteMultiplier, with_byte_multiplier};
use crate::kernel::vector::isa::multiplier::Multiplier;
use crate::primitive::{MemoryDesc, Operation, Primitive};
use crate::{DataType, Result};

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

    /// Quantises the rows of x from `first` on, once all earlier ones are. `x` holds the bytes of floats of this type.
    pub(super) fn set(&self, first: usize, x: Sheet<'_, false, u8>, data_type: DataType) {
        /// A CPU's own prefetcher stops at each page, and rests while a row is read for the second time.
        const AHEAD: usize = 2048;
        let x = x.with_habits(AHEAD.next_multiple_of(x.stride().max(1)), false);
        let mut start = if first == 0 { 0 } else { self.starts.get(first) as usize };
        self.starts.set(first, start as u32);
        with_float!(data_type, T => vectorised!(V => for row in 0..x.rows() {
            let (scale, count) = quantize::<V, T>(x.cast().row(row), self.bytes.narrow_rows(start, 2));
            start += count;
            self.starts.set(first + row + 1, start as u32);
            self.scales.set(first + row, scale);
        }));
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

    /// Whether an i32 holds each whole sum.
    pub(super) fn has_one_slice(&self) -> bool {
        self.weights.terms <= MAX_TERMS
    }

    /// Writes the products of some rows with the chunk. With several slices, the target's y holds partial sums, and so
    /// must be f32.
    pub(super) fn multiply(&self, target: Target<'_>, rows: Range<usize>, columns: Range<usize>) {
        let width = columns.len().next_multiple_of(PANEL);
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
                    SmallVec::<[_; CHUNK / PANEL]>::from_iter((0..width / PANEL).map(panel));
                // Only the first rows find the panels in memory.
                let step = (start == 0).then_some(words * all.len());
                multiply_panels(
                    c.narrow_columns(0, width),
                    a.narrow_columns(4 * slice.start, 4 * slice.len()),
                    &panels,
                    step,
                );
            }
            let (is_first, rows) = (slice.start == 0, rows.clone());
            if is_first {
                let bytes = self.bytes.narrow_rows(start, end - start);
                self.weights.outliers.add_products(sums, bytes, columns.clone());
            }
            let target = if is_first { target } else { target.adding_to_itself() };
            with_byte_multiplier!(M => with_float!(target.data_type, T => M::enter(
                #[inline(always)]
                || self.scale::<M, T>(target, sums.cast(), rows, columns.start, is_first),
            )));
        }
    }

    /// Turns the sums into floats. The zero points count once, with the first slice of the terms.
    #[inline(always)]
    fn scale<M: ByteMultiplier, T: Float>(
        &self,
        target: Target<'_>,
        sums: Sheet<'_, true>,
        rows: Range<usize>,
        first_column: usize,
        is_first_slice: bool,
    ) {
        let (y, residual) = (target.y.cast::<T>(), target.residual.map(Sheet::cast::<T>));
        let (len, origin) = (y.len(), self.starts.get(rows.start));
        let of_columns = |table: &'a [f32]| Row::of(&table[first_column..][..len]);
        let (scales, totals) = (of_columns(&self.weights.scales), of_columns(&self.weights.sums));
        let zero_points =
            self.weights.zero_points.as_deref().filter(|_| is_first_slice).map(of_columns);
        let bias = target.bias.narrow(0, len);
        for (index, row) in rows.enumerate() {
            let start = (self.starts.get(row) - origin) as usize;
            let sums_of = |index| sums.row(index).narrow(0, len);
            let (y, first) = (y.row(index), sums_of(start));
            let residual = residual.map(|residual| residual.row(index).narrow(0, len));
            let second =
                (self.starts.get(row + 1) - self.starts.get(row) == 2).then(|| sums_of(start + 1));
            let RowScale { scale, zero_point, sum } = self.scales.get(row);
            let [zero_point, middle] = if is_first_slice { [zero_point, MIDDLE] } else { [0.0; 2] };
            // The loop is compiled twice, so that the usual row has no branches for the rare terms.
            let is_usual = is_first_slice && second.is_none() && zero_points.is_none();
            with_constant(
                is_usual,
                #[inline(always)]
                |is_usual| {
                    Piece::for_each::<M::Vector>(
                        len,
                        #[inline(always)]
                        |piece| {
                            let totals = totals.load::<M::Vector>(piece);
                            let mut steps =
                                totals.mul_add(-zero_point, M::to_floats(first.load(piece)));
                            if let Some(second) = second.filter(|_| !is_usual) {
                                let lost =
                                    totals.mul_add(-middle, M::to_floats(second.load(piece)));
                                steps = lost.mul_add(STEPS.recip(), steps);
                            }
                            if let Some(zero_points) = zero_points.filter(|_| !is_usual) {
                                steps = zero_points.load::<M::Vector>(piece).mul_add(-sum, steps);
                            }
                            let mut addend = M::Vector::from(0.0);
                            if is_usual || is_first_slice {
                                addend = bias.load(piece);
                            }
                            if let Some(residual) = residual {
                                addend = addend + residual.fetch::<M::Vector>(piece);
                            }
                            y.prefetch(piece);
                            y.store(
                                piece,
                                steps.mul_add(scales.load::<M::Vector>(piece) * scale, addend),
                            );
                        },
                    );
                },
            );
        }
    }
}

/// Gives `work` a flag that the compiler knows.
#[inline(always)]
fn with_constant(flag: bool, work: impl Fn(bool)) {
    if flag { work(true) } else { work(false) }
}
