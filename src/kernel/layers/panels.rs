//! One or two rows times packed weights. Memory bounds that, and oneDNN's code does not prefetch its one stream.

use super::slab::{Piece, Row, Sheet};
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::{LINE, WideVector};

/// The rows of a panel that are summed in registers. Panels are padded to a multiple of it.
const GROUP: usize = 16;
/// Each panel's width is a multiple of this.
const STRIP: usize = 16;
/// Those of a strip, in the narrowest vectors.
const MAX_VECTORS: usize = STRIP / 4;
/// In words. It is more than a group, whose lines are not read in order.
const AHEAD: usize = 2048;

/// Output: c, of the dims `[panels, rows, width]`. Inputs: a, of `[panels, rows, terms]`, and b, of
/// `[panels, 1, words]`, whose f32s stand for any four bytes. The variants say what a row of a panel holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PanelProduct {
    F32,
    Bf16,
    F16,
    /// The bf16s of two terms, side by side for each column.
    Bf16Pairs,
}

impl PanelProduct {
    pub(crate) const MAX_ROWS: usize = 2;

    #[inline(always)]
    fn terms_per_row(self) -> usize {
        if self == Self::Bf16Pairs { 2 } else { 1 }
    }

    #[inline(always)]
    fn columns_per_word(self) -> usize {
        if matches!(self, Self::Bf16 | Self::F16) { 2 } else { 1 }
    }

    /// One vector of a strip's columns, for the even or the odd term of a pair.
    #[inline(always)]
    fn load<V: WideVector>(self, words: Row<'_>, vector: usize, half: usize) -> V {
        let piece = Piece::whole::<V>(vector * V::WIDTH / self.columns_per_word());
        match self {
            Self::F32 => words.load(piece),
            Self::Bf16 => V::from_bf16(words.load_halves::<V>(piece.start)),
            Self::F16 => V::from_f16(words.load_halves::<V>(piece.start)),
            Self::Bf16Pairs if half == 0 => words.load::<V>(piece).shift_left(16),
            Self::Bf16Pairs => words.load::<V>(piece).and_bits(f32::from_bits(0xffff_0000)),
        }
    }

    /// The sums over a group of a strip's rows, for each row of a and each vector of the strip.
    #[inline(always)]
    fn sums<V: WideVector, const ROWS: usize>(
        self,
        strip: Sheet<'_>,
        factors: &[[f32; 2 * GROUP]; ROWS],
        mut prefetch: impl FnMut(usize),
    ) -> [[V; MAX_VECTORS]; ROWS] {
        // Even and odd terms have sums of their own, which halves the wait for each addition.
        let mut sums = [[[V::from(0.0); 2]; MAX_VECTORS]; ROWS];
        for pair in 0..GROUP * self.terms_per_row() / 2 {
            let rows = if self == Self::Bf16Pairs { [pair; 2] } else { [2 * pair, 2 * pair + 1] };
            (rows[0]..=rows[1]).for_each(&mut prefetch);
            for vector in 0..STRIP / V::WIDTH {
                for half in 0..2 {
                    let columns = self.load::<V>(strip.row(rows[half]), vector, half);
                    for (sums, factors) in sums.iter_mut().zip(factors) {
                        let sum = &mut sums[vector][half];
                        *sum = columns.mul_add(factors[2 * pair + half], *sum);
                    }
                }
            }
        }
        let mut totals = [[V::from(0.0); MAX_VECTORS]; ROWS];
        for row in 0..ROWS {
            for vector in 0..STRIP / V::WIDTH {
                totals[row][vector] = sums[row][vector][0] + sums[row][vector][1];
            }
        }
        totals
    }

    #[inline(always)]
    fn one_panel<V: WideVector, const ROWS: usize>(
        self,
        c: Sheet<'_, true>,
        a: Sheet<'_>,
        b: Row<'_>,
    ) {
        let (terms, len) = (GROUP * self.terms_per_row(), STRIP / self.columns_per_word());
        let pitch = c.len() / self.columns_per_word();
        (0..ROWS).for_each(|row| c.row(row).clear());
        for group in 0..a.len().div_ceil(terms) {
            // The terms past the end are 0, as the panel's padding is.
            let mut factors = [[0.0; 2 * GROUP]; ROWS];
            for (row, factors) in factors.iter_mut().enumerate() {
                for start in (0..terms).step_by(V::WIDTH) {
                    let piece = Piece::within::<V>(group * terms + start, a.len());
                    let some = a.row(row).load::<V>(piece).elements();
                    factors[start..][..V::WIDTH].copy_from_slice(&some[..V::WIDTH]);
                }
            }
            let words = b.narrow(group * GROUP * pitch, GROUP * pitch);
            for strip in 0..c.len() / STRIP {
                let sums = self.sums::<V, ROWS>(
                    words.columns(GROUP, pitch, strip * len, len),
                    &factors,
                    // The lines ahead are asked for in their own order.
                    #[inline(always)]
                    |row| {
                        if (row * len * size_of::<f32>()).is_multiple_of(LINE) {
                            words.prefetch(Piece::whole::<V>(AHEAD + (strip * GROUP + row) * len));
                        }
                    },
                );
                for (row, sums) in sums.iter().enumerate() {
                    for (vector, &sum) in sums.iter().enumerate().take(STRIP / V::WIDTH) {
                        let piece = Piece::whole::<V>(strip * STRIP + vector * V::WIDTH);
                        c.row(row).store(piece, c.row(row).load::<V>(piece) + sum);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn each_panel<V: WideVector>(self, &[c, ..]: &Targets<'_>, &[a, b, ..]: &Sources<'_>) {
        for panel in 0..c.dims()[1] {
            let (c, a, b) = (c.sheet(panel), a.sheet(panel), b.sheet(panel).row(0));
            match c.rows() {
                1 => self.one_panel::<V, 1>(c, a, b),
                _ => self.one_panel::<V, { Self::MAX_ROWS }>(c, a, b),
            }
        }
    }
}

impl TileKernel for PanelProduct {
    const NAME: &'static str = "native:matmul";

    #[inline(always)]
    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        // Each arm is compiled for its own kind of panel.
        match self {
            Self::F32 => Self::F32.each_panel::<V>(outputs, inputs),
            Self::Bf16 => Self::Bf16.each_panel::<V>(outputs, inputs),
            Self::F16 => Self::F16.each_panel::<V>(outputs, inputs),
            Self::Bf16Pairs => Self::Bf16Pairs.each_panel::<V>(outputs, inputs),
        }
        Ok(())
    }
}
