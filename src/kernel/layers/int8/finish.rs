//! Turns a tile of exact sums into a tile of y.

use std::ops::Range;

use super::bytes::{from_integers, with_element};
use super::tables::{ChannelTable, Constant};
use crate::DataType;
use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::prefetcher::Stripes;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::slab::Slab;
use crate::kernel::layers::work::{Sources, Targets, vectorised};
use crate::kernel::vector::Vector;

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
    /// The sheet's bits are i32s.
    Integers(Sheet<'a>),
    Floats(Sheet<'a>),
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
        (Self { finish, y: outputs[0], tables, constants, residual }, [x, weights])
    }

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

    #[inline(always)]
    fn write_as<V: Vector, Y: Float, R: Float>(&self, patch: &Patch, sums: TileSums<'_>) {
        let (y, len) = (patch.of::<true, Y>(self.y), patch.columns.len());
        let residual = self.residual.present().map(|residual| patch.of::<false, R>(residual));
        let (TileSums::Integers(sheet) | TileSums::Floats(sheet)) = sums;
        let sheet = sheet.narrow_rows(0, y.rows()).narrow_columns(0, len);
        let (multipliers, offsets) =
            (self.table(ChannelTable::Multiplier, patch), self.table(ChannelTable::Offset, patch));
        let steps_per_unit = V::from(self.constant(Constant::Divisor).recip());
        let zero_point = V::from(self.constant(Constant::YZeroPoint));
        let floor = V::from(if self.finish.has_relu { 0.0 } else { f32::NEG_INFINITY });
        for row in 0..y.rows() {
            let (y, sheet, residual) = (y.row(row), sheet.row(row), residual.map(|it| it.row(row)));
            Piece::for_each::<V>(
                len,
                #[inline(always)]
                |piece| {
                    let sum = match sums {
                        TileSums::Integers(_) => from_integers(sheet.load::<V>(piece)),
                        TileSums::Floats(_) => sheet.load::<V>(piece),
                    };
                    // oneDNN rounds after each of these steps, so none may be fused.
                    let mut value = sum * multipliers.load::<V>(piece) + offsets.load::<V>(piece);
                    if let Some(residual) = residual {
                        value = (value + residual.load::<V>(piece)) * steps_per_unit;
                    }
                    if size_of::<R>() > size_of::<Y>() {
                        value = V::select(value.equals(value), value, 0.0);
                    }
                    y.store(piece, value.at_least(floor) + zero_point);
                },
            );
        }
    }
}
