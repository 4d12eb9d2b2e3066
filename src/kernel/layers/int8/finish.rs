//! Turns a tile of exact sums into a tile of y.

use std::ops::Range;

use super::bytes::{from_integers, store_four, with_element};
use super::tables::{ChannelTable, Constant};
use crate::DataType;
use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::prefetcher::Stripes;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::slab::Slab;
use crate::kernel::layers::work::{Sources, Targets, vectorised};
use crate::kernel::vector::{Floats, Quad, Vector, four};

/// What follows the sums. Each type is u8, i8 or f32.
#[derive(Clone, Copy)]
pub(crate) struct Finish {
    pub(crate) y_type: DataType,
    pub(crate) residual_type: Option<DataType>,
    pub(crate) has_relu: bool,
}

/// A part of y, whose dims are `[batches, rows, columns]`.
pub(super) struct Patch {
    pub(super) batch: usize,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum TileSums<'a> {
    /// The bits of both are i32s. Each column's correction is still to be added.
    Integers {
        sums: Sheet<'a>,
        corrections: Option<Row<'a>>,
    },
    Floats(Sheet<'a>),
}

/// The steps from a sum to y, for one vector of columns. `F` is that vector, or a quad of it.
#[derive(Clone, Copy)]
struct ColumnSteps<F> {
    multiplier: F,
    offset: F,
    steps_per_unit: f32,
    floor: f32,
    zero_point: f32,
}

impl<V: Vector> ColumnSteps<V> {
    #[inline(always)]
    fn of_four(each: [Self; 4]) -> ColumnSteps<Quad<V>> {
        let Self { steps_per_unit, floor, zero_point, .. } = each[0];
        let (multiplier, offset) =
            (Quad(four!(|i| each[i].multiplier)), Quad(four!(|i| each[i].offset)));
        ColumnSteps { multiplier, offset, steps_per_unit, floor, zero_point }
    }

    #[inline(always)]
    fn four_times(self) -> ColumnSteps<Quad<V>> {
        Self::of_four([self; 4])
    }
}

impl<F: Floats> ColumnSteps<F> {
    /// oneDNN rounds after each of these steps, so none may be fused.
    #[inline(always)]
    fn apply<Y, R>(self, sum: F, residual: Option<F>) -> F {
        let mut value = sum * self.multiplier + self.offset;
        if let Some(residual) = residual {
            value = (value + residual) * self.steps_per_unit;
        }
        if size_of::<R>() > size_of::<Y>() {
            value = F::select(value.equals(value), value, 0.0);
        }
        value.at_least(self.floor) + self.zero_point
    }
}

/// Finishes sums that a kernel has in its registers, for one vector of columns of a y without a residual.
#[derive(Clone, Copy)]
pub(super) struct ColumnWriter<'a, V> {
    steps: ColumnSteps<V>,
    y: Sheet<'a, true, u8>,
    y_type: DataType,
}

impl<V: Vector> ColumnWriter<'_, V> {
    /// Writes up to four rows from their sums, which are i32s.
    #[inline(always)]
    pub(super) fn write(&self, first: usize, count: usize, Quad(sums): Quad<V>) {
        let values =
            self.steps.four_times().apply::<u8, u8>(Quad(four!(|i| from_integers(sums[i]))), None);
        let y = self.y.narrow_rows(first, count);
        if count == 4 && self.y_type != DataType::F32 {
            return store_four(y, self.y_type == DataType::I8, values);
        }
        with_element!(self.y_type, Y => four!(|i| if i < count {
            y.cast::<Y>().row(i).store(Piece::whole::<V>(0), values.0[i]);
        }));
    }
}

/// The operands of a kernel that ends in a [`Finish`]. y is its first output, and its first inputs are the tables of each
/// batch, the constants and the residual.
#[derive(Clone, Copy)]
pub(super) struct Finisher<'a> {
    finish: Finish,
    y: Slab<'a, true>,
    tables: Slab<'a>,
    constants: Row<'a>,
    residual: Slab<'a>,
    steps_per_unit: f32,
}

impl Patch {
    #[inline(always)]
    fn of<'a, const WRITES: bool, T: Float>(&self, slab: Slab<'a, WRITES>) -> Sheet<'a, WRITES, T> {
        let rows = slab.sheet_of([0, self.batch]).narrow_rows(self.rows.start, self.rows.len());
        rows.narrow_columns(self.columns.start, self.columns.len())
    }

    fn region<const WRITES: bool>(&self, slab: Slab<'_, WRITES>) -> Stripes {
        match slab.present() {
            Some(slab) if slab.holds::<u8>() => region_of(self.of::<WRITES, u8>(slab)),
            Some(slab) => region_of(self.of::<WRITES, f32>(slab)),
            None => Stripes::default(),
        }
    }
}

pub(super) fn region_of<const WRITES: bool, T: Number>(sheet: Sheet<'_, WRITES, T>) -> Stripes {
    let [len, stride] = [sheet.len(), sheet.stride()].map(|count| count * size_of::<T>());
    Stripes { start: sheet.extent().0.addr(), rows: sheet.rows(), len, stride }
}

impl<'a> Finisher<'a> {
    /// Also returns the kernel's own two inputs.
    pub(super) fn new(
        finish: Finish,
        outputs: &Targets<'a>,
        inputs: &Sources<'a>,
    ) -> (Self, [Slab<'a>; 2]) {
        let &[tables, constants, residual, x, weights, ..] = inputs;
        let constants = constants.sheet(0).row(0);
        let steps_per_unit = constants.get(Constant::Divisor as usize).recip();
        (Self { finish, y: outputs[0], tables, constants, residual, steps_per_unit }, [x, weights])
    }

    #[inline(always)]
    pub(super) fn constant(&self, constant: Constant) -> f32 {
        self.constants.get(constant as usize)
    }

    #[inline(always)]
    pub(super) fn table(&self, table: ChannelTable, patch: &Patch) -> Row<'a> {
        let row = self.tables.sheet(patch.batch).row(table as usize);
        row.narrow(patch.columns.start, patch.columns.len())
    }

    /// The memory that `write` will touch.
    pub(super) fn regions(&self, patch: &Patch) -> [Stripes; 2] {
        [patch.region(self.residual), patch.region(self.y)]
    }

    /// Writes a patch from the corner of the sums.
    #[inline(never)]
    pub(super) fn write(&self, patch: &Patch, sums: TileSums<'_>) {
        let Finish { y_type, residual_type, .. } = self.finish;
        with_element!(y_type, Y => with_element!(residual_type.unwrap_or(DataType::U8), R => {
            vectorised!(V => self.write_as::<V, Y, R>(patch, sums))
        }));
    }

    /// The patch has the columns of one whole vector.
    #[inline(always)]
    pub(super) fn column_writer<V: Vector>(&self, patch: &Patch) -> ColumnWriter<'a, V> {
        assert!(self.finish.residual_type.is_none());
        let y = with_element!(self.finish.y_type, Y => patch.of::<true, Y>(self.y).cast());
        let steps = self.steps(self.tables_of(patch), Piece::whole::<V>(0));
        ColumnWriter { steps, y, y_type: self.finish.y_type }
    }

    #[inline(always)]
    fn tables_of(&self, patch: &Patch) -> [Row<'a>; 2] {
        [self.table(ChannelTable::Multiplier, patch), self.table(ChannelTable::Offset, patch)]
    }

    #[inline(always)]
    fn steps<V: Vector>(
        &self,
        [multipliers, offsets]: [Row<'_>; 2],
        piece: Piece,
    ) -> ColumnSteps<V> {
        ColumnSteps {
            multiplier: multipliers.load(piece),
            offset: offsets.load(piece),
            steps_per_unit: self.steps_per_unit,
            floor: if self.finish.has_relu { 0.0 } else { f32::NEG_INFINITY },
            zero_point: self.constant(Constant::YZeroPoint),
        }
    }

    /// Rows are often short, so the walk goes down a few columns at a time, with their tables in registers.
    #[inline(always)]
    fn write_as<V: Vector, Y: Float, R: Float>(&self, patch: &Patch, sums: TileSums<'_>) {
        let (y, len, tables) =
            (patch.of::<true, Y>(self.y), patch.columns.len(), self.tables_of(patch));
        let residual = self.residual.present().map(|residual| patch.of::<false, R>(residual));
        let (sums, corrections, is_integer) = match sums {
            TileSums::Integers { sums, corrections } => (sums, corrections, true),
            TileSums::Floats(sums) => (sums, None, false),
        };
        let sums = sums.corner(y.rows(), len);
        let is_signed = self.finish.y_type == DataType::I8;
        macro_rules! correction_of {
            ($piece:expr) => {
                match corrections {
                    Some(row) => row.load::<V>($piece),
                    None => V::from(0.0),
                }
            };
        }
        /// Finishes the quad that `$part` takes from each sheet, as four rows of one vector.
        macro_rules! write_quad {
            ($steps:expr, $corrections:expr, $sheet:ident => $part:expr) => {{
                let (all, $sheet) = (Piece::whole::<V>(0), sums);
                let sums = Quad(four!(|i| from_integers(
                    $part.row(i).load::<V>(all).add_bits($corrections[i])
                )));
                let values = match residual {
                    Some($sheet) => {
                        $steps.apply::<Y, R>(sums, Some(Quad(four!(|i| $part.row(i).load(all)))))
                    }
                    None => $steps.apply::<Y, R>(sums, None),
                };
                let $sheet = y;
                store_four($part.cast(), is_signed, values);
            }};
        }
        // Only bytes gain from being packed four vectors at a time.
        let in_quads = is_integer && size_of::<Y>() == 1 && size_of::<R>() == 1;
        let quads_end = if in_quads { len - len % (4 * V::WIDTH) } else { 0 };
        for start in (0..quads_end).step_by(4 * V::WIDTH) {
            let pieces = four!(|i| Piece::whole::<V>(start + i * V::WIDTH));
            let steps = ColumnSteps::of_four(four!(|i| self.steps::<V>(tables, pieces[i])));
            let corrections = four!(|i| correction_of!(pieces[i]));
            for row in 0..y.rows() {
                write_quad!(steps, corrections, it => it.row(row).narrow(start, 4 * V::WIDTH).folded(V::WIDTH));
            }
        }
        Piece::for_each::<V>(
            len - quads_end,
            #[inline(always)]
            |piece| {
                let piece = Piece { start: quads_end + piece.start, ..piece };
                let (steps, correction) = (self.steps::<V>(tables, piece), correction_of!(piece));
                let quads = if in_quads && piece.count == V::WIDTH { y.rows() / 4 } else { 0 };
                for quad in 0..quads {
                    write_quad!(steps.four_times(), [correction; 4], it => {
                        it.narrow_rows(4 * quad, 4).narrow_columns(piece.start, V::WIDTH)
                    });
                }
                for row in 4 * quads..y.rows() {
                    let sum = sums.row(row).load::<V>(piece);
                    let sum =
                        if is_integer { from_integers(sum.add_bits(correction)) } else { sum };
                    let value = match residual {
                        Some(rows) => steps.apply::<Y, R>(sum, Some(rows.row(row).load(piece))),
                        None => steps.apply::<Y, R>(sum, None),
                    };
                    y.row(row).store(piece, value);
                }
            },
        );
    }
}
