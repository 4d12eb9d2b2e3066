//! Which scores of one tile and one block of keys are kept, and what is added to them.

use std::ops::Range;

use super::BLOCK;
use super::problem::{Problem, Queries};
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::vector::Vector;

#[derive(Clone, Copy)]
pub(super) struct ScoreWindow<'a> {
    /// For each row, the end of the keys that it may keep. It is 0 for the rows that only fill the tile up.
    ends: Row<'a, true, u32>,
    mask: Option<Sheet<'a, true, u8>>,
    bias: Option<Sheet<'a, true>>,
    scale: f32,
}

/// One row of a window.
#[derive(Clone, Copy)]
pub(super) struct KeptKeys<'a> {
    pub(super) end: usize,
    mask: Option<Row<'a, true, u8>>,
    bias: Option<Row<'a, true>>,
    scale: f32,
}

impl<'a> ScoreWindow<'a> {
    pub(super) fn new(room: &mut Room<'a>, problem: &Problem<'_>) -> Self {
        let height = problem.shape.height;
        Self {
            ends: room.row(height),
            mask: problem.mask.map(|_| room.sheet(height, BLOCK)),
            bias: problem.bias.map(|_| room.sheet(height, BLOCK)),
            scale: problem.scale,
        }
    }

    /// Moves the window to some queries and keys. Returns how many of the keys, from the first on, need a score.
    pub(super) fn open(
        &self,
        problem: &Problem<'_>,
        queries: &Queries,
        keys: Range<usize>,
    ) -> usize {
        let keys = keys.start..keys.end.min(problem.end_of_keys(queries));
        if keys.is_empty() {
            return 0;
        }
        self.ends.clear();
        for (_, positions, ends) in queries.by_head(self.ends.folded(1)) {
            for (row, query) in positions.enumerate() {
                ends.row(row)
                    .set(0, problem.horizon(query).min(keys.end).saturating_sub(keys.start) as u32);
            }
        }
        let mut count = keys.len();
        if let Some((tensor, mask)) = problem.mask.zip(self.mask) {
            for (head, positions, to) in queries.by_head(mask) {
                queries.part(tensor, head, positions, keys.clone()).load_bytes(to);
            }
            count = (0..queries.len()).map(|row| self.trim(mask, row)).fold(0, usize::max);
        }
        if let Some((tensor, bias)) = problem.bias.zip(self.bias).filter(|_| count > 0) {
            for (head, positions, to) in queries.by_head(bias.narrow_columns(0, count)) {
                queries.part(tensor, head, positions, keys.start..keys.start + count).load(to);
            }
        }
        count
    }

    /// Moves the end of a row back to the last key that the mask keeps, and returns it.
    fn trim(&self, mask: Sheet<'_, true, u8>, row: usize) -> usize {
        const WORD: usize = size_of::<u64>();
        let (mut end, words) = (self.ends.get(row) as usize, mask.cast::<u64>().row(row));
        while end > 0 {
            match end.is_multiple_of(WORD) && words.get(end / WORD - 1) == 0 {
                true => end -= WORD,
                false if mask.row(row).get(end - 1) == 0 => end -= 1,
                false => break,
            }
        }
        self.ends.set(row, end as u32);
        end
    }

    /// Whether it has neither a mask nor a bias.
    pub(super) fn is_plain(&self) -> bool {
        self.mask.is_none() && self.bias.is_none()
    }

    /// The same window, with the compiler told that it is plain.
    #[inline(always)]
    pub(super) fn assuming_plain(&self) -> Self {
        Self { mask: None, bias: None, ..*self }
    }

    #[inline(always)]
    pub(super) fn rows<const ROWS: usize>(&self, first: usize) -> [KeptKeys<'a>; ROWS] {
        let mut rows = [self.row(first); ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = self.row(first + index);
        }
        rows
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> KeptKeys<'a> {
        KeptKeys {
            end: self.ends.get(row) as usize,
            mask: self.mask.map(|mask| mask.row(row)),
            bias: self.bias.map(|bias| bias.row(row)),
            scale: self.scale,
        }
    }
}

impl KeptKeys<'_> {
    #[inline(always)]
    pub(super) fn has_mask(self) -> bool {
        self.mask.is_some()
    }

    pub(super) fn contains(self, key: usize) -> bool {
        key < self.end && self.mask.is_none_or(|mask| mask.get(key) != 0)
    }

    /// Keeps the elements of a piece of the keys before `end` that the mask keeps, and replaces all others.
    #[inline(always)]
    pub(super) fn or<V: Vector>(self, piece: Piece, value: V, otherwise: f32) -> V {
        let value = match self.mask {
            Some(mask) => V::select(mask.load_bools::<V>(piece.start), value, otherwise),
            None => value,
        };
        piece.or(value, otherwise)
    }

    /// Scales the products of a piece of the keys, and adds the bias.
    #[inline(always)]
    pub(super) fn scores<V: Vector>(self, piece: Piece, products: V) -> V {
        match self.bias {
            Some(bias) => products.mul_add(self.scale, bias.load::<V>(piece)),
            None => products * self.scale,
        }
    }
}
