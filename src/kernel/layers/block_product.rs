//! One block of a product of any size, for the CPUs on which oneDNN has only reference code.
//!
//! It takes some terms at a time. Their part of a stays in the second-level cache, and one panel of b in the first.

use super::number::{Float, with_float};
use super::piece::{Piece, chunks};
use super::prefetcher::Prefetcher;
use super::row::Sheet;
use super::tile_product::{Writing, multiply};
use super::transpose::{SQUARE, transpose};
use super::work::{Sources, Targets, TileKernel, vectorised};
use crate::kernel::vector::WideVector;
use crate::kernel::vector::isa::multiplier::Singles;
use crate::{DataType, Result};

/// The columns of a panel of b.
pub(crate) const PANEL: usize = 16;

/// The terms that are taken at a time.
const DEPTH: usize = 256;

/// What each row of a factor's sheet holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lines {
    Rows,
    Columns,
    /// All the rows of one panel, end to end. Only b comes in this form.
    Panels,
}

#[derive(Clone, Copy)]
pub(crate) struct Factor {
    pub(crate) data_type: DataType,
    pub(crate) lines: Lines,
}

/// Outputs: c, whose rows are padded to whole panels, and then the scratch of [`scratch_dims`](Self::scratch_dims).
/// Inputs: the bytes of a and b. c, a and b have the dims `[blocks, lines, len]`.
#[derive(Clone, Copy)]
pub(crate) struct BlockProduct {
    pub(crate) a: Factor,
    pub(crate) b: Factor,
    pub(crate) terms: usize,
    pub(crate) columns: usize,
}

/// Where some terms of the factors go, if the product cannot read them as they lie.
#[derive(Clone, Copy)]
struct Scratch<'a> {
    a: Sheet<'a, true>,
    panel: Sheet<'a, true>,
    /// Some lines on their way to being transposed.
    lines: Sheet<'a, true>,
}

impl BlockProduct {
    /// The dims of each sheet of scratch, for blocks of this many rows.
    pub(crate) fn scratch_dims(&self, rows: usize) -> [[usize; 2]; 3] {
        let [rows, depth] = [rows, self.terms.min(DEPTH)].map(|len| len.next_multiple_of(SQUARE));
        [[rows, depth], [depth, PANEL], [SQUARE, rows.max(depth)]]
    }

    fn block<V: WideVector>(
        &self,
        c: Sheet<'_, true>,
        [a, b]: [Sheet<'_, false, u8>; 2],
        scratch: Scratch<'_>,
    ) {
        let prefetcher = Prefetcher::default();
        for terms in chunks(0..self.terms, DEPTH) {
            let (first, depth) = (terms.start, terms.len());
            let a = with_float!(self.a.data_type, T => match self.a.lines {
                Lines::Columns => {
                    turned(a.cast::<T>().narrow_rows(first, depth), scratch.lines, scratch.a)
                }
                _ => widened(a.cast::<T>().narrow_columns(first, depth), scratch.a),
            });
            let a = a.narrow_rows(0, c.rows());
            for columns in chunks(0..self.columns, PANEL) {
                let (left, width) = (columns.start, columns.len());
                let panel = with_float!(self.b.data_type, T => match self.b.lines {
                    Lines::Rows => {
                        let part = b.cast::<T>().narrow_rows(first, depth);
                        padded(part.narrow_columns(left, width), scratch.panel)
                    }
                    Lines::Columns => {
                        let part = b.cast::<T>().narrow_columns(first, depth);
                        turned(part.narrow_rows(left, width), scratch.lines, scratch.panel)
                    }
                    Lines::Panels => {
                        let panel = b.cast::<T>().row(left / PANEL).folded(PANEL);
                        widened(panel.narrow_rows(first, depth), scratch.panel)
                    }
                });
                let c = c.narrow_columns(left, width.next_multiple_of(V::WIDTH));
                let writing = if first == 0 { Writing::Overwrite } else { Writing::Add };
                multiply::<Singles<V>>(c, a, panel.narrow_rows(0, depth), writing, &prefetcher);
            }
        }
    }
}

impl TileKernel for BlockProduct {
    const NAME: &'static str = "native:matmul";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let [a, panel, lines] = [1, 2, 3].map(|index| outputs[index].sheet(0));
        for block in 0..outputs[0].dims()[1] {
            let factors = [0, 1].map(|index| inputs[index].sheet_of::<u8>([0, block]));
            self.block::<V>(outputs[0].sheet(block), factors, Scratch { a, panel, lines });
        }
        Ok(())
    }
}

/// Returns a sheet as f32, which is the sheet itself or a copy in `to`.
fn widened<'a, T: Float>(from: Sheet<'a, false, T>, to: Sheet<'a, true>) -> Sheet<'a> {
    if size_of::<T>() == size_of::<f32>() { from.cast() } else { padded(from, to) }
}

/// Copies a sheet to the first rows of `to`, and fills each of those up with zeros.
fn padded<'a, T: Float>(from: Sheet<'_, false, T>, to: Sheet<'a, true>) -> Sheet<'a> {
    vectorised!(V => for row in 0..from.rows() {
        let (from, to) = (from.row(row), to.row(row));
        Piece::for_each::<V>(
            to.len(),
            #[inline(always)]
            |piece| to.store(piece, from.load::<V>(Piece::within::<V>(piece.start, from.len()))),
        );
    });
    to.read_only()
}

/// Transposes a sheet into the corner of `to`, and fills those rows up with zeros.
fn turned<'a, T: Float>(
    from: Sheet<'_, false, T>,
    lines: Sheet<'_, true>,
    to: Sheet<'a, true>,
) -> Sheet<'a> {
    let lines = lines.narrow_columns(0, from.len().next_multiple_of(SQUARE));
    for left in (0..to.len()).step_by(SQUARE) {
        let first = left.min(from.rows());
        let part = from.narrow_rows(first, SQUARE.min(from.rows() - first));
        let squares = if (part.rows(), part.len()) == (SQUARE, lines.len()) {
            widened(part, lines)
        } else {
            lines.narrow_rows(part.rows(), SQUARE - part.rows()).clear();
            padded(part, lines)
        };
        transpose(squares, to.narrow_columns(left, SQUARE));
    }
    to.read_only()
}
