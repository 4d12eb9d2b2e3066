//! oneDNN's products of one tile with one block of keys, and the layouts in which they read the keys.
//!
//! Each has a primitive for a few numbers of keys, and takes any other number in pieces of those.
#![allow(unsafe_code)]

use super::non_finite::clear_non_finite;
use super::{BLOCK, PITCH};
use crate::kernel::layers::matrix::Matrix;
use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::transpose::transpose;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::{Floats, Vector};
use crate::primitive::{Attributes, MemoryDesc, Operation, PostOp, Primitive};
use crate::{DataType, Result};

/// The columns in a panel of oneDNN's layout.
const PANEL: usize = 64;

/// Makes a primitive for one thread.
pub(crate) type Maker<'m> = &'m mut dyn FnMut(Operation) -> Result<Primitive>;

/// How many terms share a 32-bit word. oneDNN pads the terms of a panel to 16 words.
fn terms_per_word(data_type: DataType) -> usize {
    size_of::<f32>() / data_type.size()
}

fn padded(terms: usize, data_type: DataType) -> usize {
    terms.max(1).next_multiple_of(16 * terms_per_word(data_type))
}

fn rows_desc(dims: [usize; 2], data_type: DataType, stride: usize) -> Result<MemoryDesc> {
    MemoryDesc::strided(&dims, data_type, &[stride, 1])
}

fn panels_desc(dims: [usize; 2], data_type: DataType, width: usize) -> Result<MemoryDesc> {
    let pairs = if terms_per_word(data_type) == 2 { "2a" } else { "" };
    MemoryDesc::new(&dims, data_type, format!("BA16a{width}b{pairs}").parse()?)
}

fn adding(product: Operation) -> Operation {
    product.attributes(Attributes::default().post_op(PostOp::sum(1.0)))
}

/// The primitives of one product, each with its number of keys, from the most to the fewest.
pub(super) struct Widths(Vec<(usize, Primitive)>);

impl Widths {
    fn new(
        data_type: DataType,
        make: Maker<'_>,
        describe: impl Fn(usize) -> Result<Operation>,
    ) -> Result<Self> {
        let widths = [BLOCK, 2 * PANEL, PANEL, 32, 16]
            .into_iter()
            .filter(|&keys| padded(keys, data_type) == keys);
        widths.map(|keys| Ok((keys, make(describe(keys)?)?))).collect::<Result<_>>().map(Self)
    }

    /// How many keys the pieces for `count` of them take. Only the last piece can be narrower than a panel.
    pub(super) fn covered(&self, count: usize) -> usize {
        let fitting =
            self.0.iter().rev().map(|(keys, _)| *keys).find(|&keys| keys >= count % PANEL);
        count / PANEL * PANEL + fitting.filter(|_| !count.is_multiple_of(PANEL)).unwrap_or(0)
    }

    fn primitives(&self) -> impl Iterator<Item = &Primitive> {
        self.0.iter().map(|(_, primitive)| primitive)
    }

    /// Runs the pieces that cover `count` keys. `operands` gives a, b and c for the piece that starts at a key.
    fn run(
        &self,
        count: usize,
        scratchpad: Row<'_, true, u8>,
        operands: impl Fn(usize) -> [Operand; 3],
    ) -> Result<()> {
        let (mut start, end) = (0, self.covered(count));
        for (keys, primitive) in &self.0 {
            while end - start >= *keys {
                let operands = operands(start);
                assert!(
                    primitive
                        .argument_sizes()
                        .zip(&operands)
                        .all(|(size, operand)| size <= operand.size)
                );
                let (pad, pad_size) = scratchpad.as_sheet().extent();
                assert!(primitive.desc().scratchpad_size() <= pad_size);
                // SAFETY: the assertions check the size of each buffer, and all are distinct, writable scratch. No
                // product reads the padding of a panel's columns, and packing zeroes that of its terms.
                unsafe { primitive.execute_unchecked(|index| operands[index].start, pad) }?;
                start += keys;
            }
        }
        Ok(())
    }
}

/// Takes the scratchpad that serves all of some products.
pub(super) fn scratchpad<'a>(room: &mut Room<'a>, products: &[&Widths]) -> Row<'a, true, u8> {
    let sizes =
        products.iter().flat_map(|it| it.primitives()).map(|it| it.desc().scratchpad_size());
    room.row(sizes.fold(0, usize::max))
}

/// The rest of a sheet, from one of its elements on.
struct Operand {
    start: *mut u8,
    size: usize,
}

impl Operand {
    fn at<T: Number>(sheet: Sheet<'_, true, T>, row: usize, column: usize) -> Self {
        let (start, size) = sheet
            .narrow_rows(row, sheet.rows() - row)
            .narrow_columns(column, sheet.len() - column)
            .extent();
        Self { start, size }
    }
}

/// c = a·keysᵀ, which has a column for each key.
pub(super) struct ColumnProduct {
    pub(super) widths: Widths,
    /// The elements in a row of a, with their padding.
    pub(super) depth: usize,
    /// The rows of a panel.
    words: usize,
}

impl ColumnProduct {
    pub(super) fn new(
        height: usize,
        depth: usize,
        data_type: DataType,
        make: Maker<'_>,
    ) -> Result<Self> {
        // A pair of terms is never split, since the odd one out would be paired with whatever follows it.
        let (terms, depth) =
            (depth.max(1).next_multiple_of(terms_per_word(data_type)), padded(depth, data_type));
        let a = rows_desc([height, terms], data_type, depth)?;
        let widths = Widths::new(data_type, make, |keys| {
            let (b, c) = (
                panels_desc([terms, keys], data_type, PANEL)?,
                rows_desc([height, keys], DataType::F32, PITCH)?,
            );
            Ok(Operation::matmul(&a, &b, None, &c))
        })?;
        Ok(Self { widths, depth, words: depth / terms_per_word(data_type) })
    }

    /// Takes the room for one packed block of keys.
    pub(super) fn panels<'a>(&self, room: &mut Room<'a>) -> Sheet<'a, true> {
        room.sheet(BLOCK / PANEL * self.words, PANEL)
    }

    /// Takes the room through which [`pack`](Self::pack) passes the keys.
    pub(super) fn staging<'a, T: Float>(&self, room: &mut Room<'a>) -> Sheet<'a, true, T> {
        room.sheet(PANEL, self.depth)
    }

    pub(super) fn pack<T: Float>(
        &self,
        keys: Matrix<'_>,
        staging: Sheet<'_, true, T>,
        panels: Sheet<'_, true>,
    ) {
        for (panel, rows) in chunks(0..keys.rows(), PANEL).enumerate() {
            let staging = staging.narrow_rows(0, self.widths.covered(rows.len()));
            staging.narrow_rows(rows.len(), staging.rows() - rows.len()).clear();
            keys.narrow_rows(rows).load(staging);
            transpose(
                staging.cast().read_only(),
                panels.narrow_rows(panel * self.words, self.words),
            );
        }
    }

    pub(super) fn multiply<T: Float>(
        &self,
        a: Sheet<'_, true, T>,
        panels: Sheet<'_, true>,
        c: Sheet<'_, true>,
        count: usize,
        scratchpad: Row<'_, true, u8>,
    ) -> Result<()> {
        self.widths.run(count, scratchpad, |key| {
            [
                Operand::at(a, 0, 0),
                Operand::at(panels, key / PANEL * self.words, 0),
                Operand::at(c, 0, key),
            ]
        })
    }
}

/// c += a·keys, which has a term for each key.
pub(super) struct TermProduct {
    pub(super) widths: Widths,
    panel_width: usize,
    panel_count: usize,
    terms_per_word: usize,
}

/// A block of keys in the panels of a [`TermProduct`].
#[derive(Clone, Copy)]
pub(super) struct TermPanels<'a> {
    singles: Sheet<'a, true>,
    /// The same keys with two in each word, if the product takes those.
    pairs: Option<Sheet<'a, true>>,
}

impl TermProduct {
    pub(super) fn new(
        height: usize,
        depth: usize,
        data_type: DataType,
        make: Maker<'_>,
    ) -> Result<Self> {
        let pads_little =
            |width: &usize| 4 * depth.next_multiple_of(*width) <= 5 * depth.next_multiple_of(16);
        let panel_width = [PANEL, 48, 32].into_iter().find(pads_little).unwrap_or(16);
        let panel_count = depth.div_ceil(panel_width).max(1);
        let c = rows_desc([height, panel_width], DataType::F32, panel_count * panel_width)?;
        let widths = Widths::new(data_type, make, |keys| {
            let (a, b) = (
                rows_desc([height, keys], data_type, PITCH)?,
                panels_desc([keys, panel_width], data_type, panel_width)?,
            );
            Ok(adding(Operation::matmul(&a, &b, None, &c)))
        })?;
        Ok(Self { widths, panel_width, panel_count, terms_per_word: terms_per_word(data_type) })
    }

    /// The elements in a row of c, with their padding.
    pub(super) fn depth(&self) -> usize {
        self.panel_count * self.panel_width
    }

    pub(super) fn panels<'a>(&self, room: &mut Room<'a>) -> TermPanels<'a> {
        let mut sheet = |terms_per_word| {
            room.sheet(self.panel_count * BLOCK / terms_per_word, self.panel_width)
        };
        TermPanels { singles: sheet(1), pairs: (self.terms_per_word == 2).then(|| sheet(2)) }
    }

    /// Packs zeros in place of NaN and infinity, which a weight of 0 would not hide. Returns whether there were any.
    pub(super) fn pack(&self, keys: Matrix<'_>, panels: TermPanels<'_>) -> bool {
        let (covered, mut has_non_finite) = (self.widths.covered(keys.rows()), false);
        for panel in 0..self.panel_count {
            let singles = panels.singles.narrow_rows(panel * BLOCK, covered);
            keys.narrow_columns(
                panel * self.panel_width..keys.len().min((panel + 1) * self.panel_width),
            )
            .load(singles);
            singles.narrow_rows(keys.rows(), covered - keys.rows()).clear();
            has_non_finite |= clear_non_finite(singles);
            if let Some(pairs) = panels.pairs {
                interleave(singles, pairs.narrow_rows(panel * BLOCK / 2, covered / 2));
            }
        }
        has_non_finite
    }

    pub(super) fn multiply<T: Float>(
        &self,
        a: Sheet<'_, true, T>,
        panels: TermPanels<'_>,
        c: Sheet<'_, true>,
        count: usize,
        scratchpad: Row<'_, true, u8>,
    ) -> Result<()> {
        let b = panels.pairs.unwrap_or(panels.singles);
        (0..self.panel_count).try_for_each(|panel| {
            self.widths.run(count, scratchpad, |key| {
                let row = (panel * BLOCK + key) / self.terms_per_word;
                [
                    Operand::at(a, 0, key),
                    Operand::at(b, row, 0),
                    Operand::at(c, 0, panel * self.panel_width),
                ]
            })
        })
    }
}

/// Joins each two rows of f32s that came from bf16s into one row of pairs.
fn interleave(singles: Sheet<'_, true>, pairs: Sheet<'_, true>) {
    vectorised!(V => for row in 0..pairs.rows() {
        for piece in (0..pairs.len()).step_by(V::WIDTH).map(Piece::whole::<V>) {
            let (even, odd) = (singles.row(2 * row).load::<V>(piece), singles.row(2 * row + 1).load::<V>(piece));
            pairs.row(row).store(piece, even.shift_right(16).add_bits(odd));
        }
    });
}

/// c += aᵀ·weights in f32, which is the transposed gradient of a block of keys or values.
pub(super) struct GradientProduct {
    pub(super) widths: Widths,
}

impl GradientProduct {
    pub(super) fn new(height: usize, depth: usize, make: Maker<'_>) -> Result<Self> {
        let (depth, f32) = (depth.max(1), DataType::F32);
        let a = rows_desc([depth, height], f32, height)?;
        let widths = Widths::new(f32, make, |keys| {
            let (b, c) =
                (rows_desc([height, keys], f32, PITCH)?, rows_desc([depth, keys], f32, PITCH)?);
            Ok(adding(Operation::matmul(&a, &b, None, &c)))
        })?;
        Ok(Self { widths })
    }

    pub(super) fn multiply(
        &self,
        transposed: Sheet<'_, true>,
        weights: Sheet<'_, true>,
        c: Sheet<'_, true>,
        count: usize,
        scratchpad: Row<'_, true, u8>,
    ) -> Result<()> {
        self.widths.run(count, scratchpad, |key| {
            [Operand::at(transposed, 0, 0), Operand::at(weights, 0, key), Operand::at(c, 0, key)]
        })
    }
}
