//! The products of one tile with one block of keys, and the layouts in which they read the keys. oneDNN's
//! primitives and our kernel take the same layouts.

use super::non_finite::clear_non_finite;
use super::primitives::{
    Maker, Primitives, Remainder, adding, padded, panels_desc, rows_desc, terms_per_word,
};
use super::{BLOCK, PANEL, PITCH};
use crate::kernel::layers::matrix::Matrix;
use crate::kernel::layers::number::{Float, Number};
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::prefetcher::Prefetcher;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::tile_product::{Writing, multiply};
use crate::kernel::layers::transpose::transpose;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::isa::multiplier::with_float_multiplier;
use crate::kernel::vector::{Floats, Vector};
use crate::primitive::Operation;
use crate::{DataType, Result};

/// The part of a tile that a product needs. A primitive takes all rows of its sheets, and may take more keys.
#[derive(Clone, Copy)]
pub(super) struct Extent<'a> {
    pub(super) rows: usize,
    pub(super) keys: usize,
    pub(super) scratchpad: Row<'a, true, u8>,
    pub(super) prefetcher: &'a Prefetcher,
}

impl Extent<'_> {
    fn on_kernel<T: Number>(
        self,
        data_type: DataType,
        c: Sheet<'_, true>,
        a: Sheet<'_, true, T>,
        b: Sheet<'_, true>,
        writing: Writing,
    ) {
        with_float_multiplier!(data_type, M => multiply::<M>(c, a.read_only().cast(), b.read_only(), writing, self.prefetcher));
    }
}

/// c = a·keysᵀ, which has a column for each key.
pub(super) struct ColumnProduct {
    pub(super) primitives: Option<Primitives>,
    data_type: DataType,
    /// The elements in a row of a, with their padding.
    pub(super) depth: usize,
    /// The rows of a panel, with their padding and without.
    padded_words: usize,
    words: usize,
}

impl ColumnProduct {
    pub(super) fn new(
        height: usize,
        depth: usize,
        data_type: DataType,
        make: &mut Option<&mut Maker<'_>>,
    ) -> Result<Self> {
        // A pair of terms is never split, since the odd one out would be paired with whatever follows it.
        let (words, depth) =
            (depth.max(1).div_ceil(terms_per_word(data_type)), padded(depth, data_type));
        let primitives = Primitives::new(data_type, make, |keys| {
            let terms = words * terms_per_word(data_type);
            let (a, b) = (
                rows_desc([height, terms], data_type, depth)?,
                panels_desc([terms, keys], data_type, PANEL)?,
            );
            Ok(Operation::matmul(&a, &b, None, &rows_desc([height, keys], DataType::F32, PITCH)?))
        })?;
        Ok(Self {
            primitives,
            data_type,
            depth,
            padded_words: depth / terms_per_word(data_type),
            words,
        })
    }

    /// Takes the room for one packed block of keys.
    pub(super) fn panels<'a>(&self, room: &mut Room<'a>) -> Sheet<'a, true> {
        room.sheet(BLOCK / PANEL * self.padded_words, PANEL)
    }

    /// Takes the room through which [`pack`](Self::pack) passes keys that need padding or converting.
    pub(super) fn staging<'a, T: Float>(&self, room: &mut Room<'a>) -> Sheet<'a, true, T> {
        room.sheet(PANEL, self.depth)
    }

    pub(super) fn pack<T: Float>(
        &self,
        keys: Matrix<'_>,
        staging: Sheet<'_, true, T>,
        panels: Sheet<'_, true>,
    ) {
        let is_ready = keys.data_type == self.data_type && keys.len() == self.depth;
        for (panel, rows) in chunks(0..keys.rows(), PANEL).enumerate() {
            let (keys, covered) =
                (keys.narrow_rows(rows), |count| Primitives::covered(&self.primitives, count));
            let in_place = keys.bytes().filter(|_| is_ready && covered(keys.rows()) == keys.rows());
            let words = in_place.and_then(Sheet::try_cast).unwrap_or_else(|| {
                let staging = staging.narrow_rows(0, covered(keys.rows()));
                staging.narrow_rows(keys.rows(), staging.rows() - keys.rows()).clear();
                keys.load(staging);
                staging.cast().read_only()
            });
            transpose(words, panels.narrow_rows(panel * self.padded_words, self.padded_words));
        }
    }

    pub(super) fn multiply<T: Float>(
        &self,
        a: Sheet<'_, true, T>,
        panels: Sheet<'_, true>,
        c: Sheet<'_, true>,
        extent: Extent<'_>,
    ) -> Result<()> {
        let (covered, first_row) = (Primitives::covered(&self.primitives, extent.keys), |key| {
            key / PANEL * self.padded_words
        });
        if let Some(primitives) = &self.primitives {
            return primitives.run(covered, extent.scratchpad, |key| {
                [
                    Remainder::at(a, 0, 0),
                    Remainder::at(panels, first_row(key), 0),
                    Remainder::at(c, 0, key),
                ]
            });
        }
        for keys in chunks(0..covered, PANEL) {
            let c = c.narrow_rows(0, extent.rows).narrow_columns(keys.start, keys.len());
            extent.on_kernel(
                self.data_type,
                c,
                a,
                panels.narrow_rows(first_row(keys.start), self.words),
                Writing::Overwrite,
            );
        }
        Ok(())
    }
}

/// c += a·keys, which has a term for each key.
pub(super) struct TermProduct {
    pub(super) primitives: Option<Primitives>,
    data_type: DataType,
    panel_width: usize,
    panel_count: usize,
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
        make: &mut Option<&mut Maker<'_>>,
    ) -> Result<Self> {
        let pads_little =
            |width: &usize| 4 * depth.next_multiple_of(*width) <= 5 * depth.next_multiple_of(16);
        let panel_width = [PANEL, 48, 32].into_iter().find(pads_little).unwrap_or(16);
        let panel_count = depth.div_ceil(panel_width).max(1);
        let primitives = Primitives::new(data_type, make, |keys| {
            let (a, b) = (
                rows_desc([height, keys], data_type, PITCH)?,
                panels_desc([keys, panel_width], data_type, panel_width)?,
            );
            let c = rows_desc([height, panel_width], DataType::F32, panel_count * panel_width)?;
            Ok(adding(Operation::matmul(&a, &b, None, &c)))
        })?;
        Ok(Self { primitives, data_type, panel_width, panel_count })
    }

    /// The elements in a row of c, with their padding.
    pub(super) fn depth(&self) -> usize {
        self.panel_count * self.panel_width
    }

    /// The elements of each row of a that the product reads for this many keys. The further ones must be 0.
    pub(super) fn covered(&self, keys: usize) -> usize {
        Primitives::covered(&self.primitives, keys)
    }

    pub(super) fn panels<'a>(&self, room: &mut Room<'a>) -> TermPanels<'a> {
        let mut sheet = |terms_per_word| {
            room.sheet(self.panel_count * BLOCK / terms_per_word, self.panel_width)
        };
        TermPanels {
            singles: sheet(1),
            pairs: (terms_per_word(self.data_type) == 2).then(|| sheet(2)),
        }
    }

    /// Packs zeros in place of NaN and infinity, which a weight of 0 would not hide. Returns whether there were any.
    pub(super) fn pack(&self, keys: Matrix<'_>, panels: TermPanels<'_>) -> bool {
        let (covered, mut has_non_finite) = (self.covered(keys.rows()), false);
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
        extent: Extent<'_>,
    ) -> Result<()> {
        let (b, per_word) =
            (panels.pairs.unwrap_or(panels.singles), terms_per_word(self.data_type));
        for panel in 0..self.panel_count {
            let b = b.narrow_rows(panel * BLOCK / per_word, BLOCK / per_word);
            let c = c.narrow_columns(panel * self.panel_width, self.panel_width);
            match &self.primitives {
                Some(primitives) => {
                    primitives.run(self.covered(extent.keys), extent.scratchpad, |key| {
                        [
                            Remainder::at(a, 0, key),
                            Remainder::at(b, key / per_word, 0),
                            Remainder::at(c, 0, 0),
                        ]
                    })?
                }
                None => {
                    let b = b.narrow_rows(0, extent.keys.div_ceil(per_word));
                    extent.on_kernel(
                        self.data_type,
                        c.narrow_rows(0, extent.rows),
                        a,
                        b,
                        Writing::Add,
                    );
                }
            }
        }
        Ok(())
    }
}

/// Joins each two rows of f32s that came from bf16s into one row of pairs.
fn interleave(singles: Sheet<'_, true>, pairs: Sheet<'_, true>) {
    vectorised!(V => for row in 0..pairs.rows() {
        let (even, odd, pairs) = (singles.row(2 * row), singles.row(2 * row + 1), pairs.row(row));
        for piece in (0..pairs.len() / V::WIDTH).map(|vector| Piece::whole::<V>(vector * V::WIDTH)) {
            pairs.store(piece, even.load::<V>(piece).shift_right(16).add_bits(odd.load::<V>(piece)));
        }
    });
}

/// c += aᵀ·weights in f32, which is the transposed gradient of a block of keys or values.
pub(super) struct GradientProduct {
    pub(super) primitives: Option<Primitives>,
    depth: usize,
}

impl GradientProduct {
    pub(super) fn new(
        height: usize,
        depth: usize,
        make: &mut Option<&mut Maker<'_>>,
    ) -> Result<Self> {
        let (depth, f32) = (depth.max(1), DataType::F32);
        let primitives = Primitives::new(f32, make, |keys| {
            let (b, c) =
                (rows_desc([height, keys], f32, PITCH)?, rows_desc([depth, keys], f32, PITCH)?);
            Ok(adding(Operation::matmul(&rows_desc([depth, height], f32, height)?, &b, None, &c)))
        })?;
        Ok(Self { primitives, depth })
    }

    pub(super) fn multiply(
        &self,
        transposed: Sheet<'_, true>,
        weights: Sheet<'_, true>,
        c: Sheet<'_, true>,
        extent: Extent<'_>,
    ) -> Result<()> {
        let covered = Primitives::covered(&self.primitives, extent.keys);
        if let Some(primitives) = &self.primitives {
            return primitives.run(covered, extent.scratchpad, |key| {
                [
                    Remainder::at(transposed, 0, 0),
                    Remainder::at(weights, 0, key),
                    Remainder::at(c, 0, key),
                ]
            });
        }
        let c = c.corner(self.depth, covered);
        extent.on_kernel(
            DataType::F32,
            c,
            transposed,
            weights.narrow_rows(0, extent.rows),
            Writing::Add,
        );
        Ok(())
    }
}
