//! A softmax that sees one block of keys after another, with the weighted sum of the values so far.

use super::softmax::{add_multiple, exponentiate, in_groups, multiply, score, vectors_of};
use super::window::{KeptKeys, ScoreWindow};
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::Vector;
use crate::kernel::vector::math::exp_of_bounded;

#[derive(Clone, Copy)]
pub(super) struct Running<'a> {
    /// Each row's highest score, which is -inf until the row keeps a key.
    highest: Row<'a, true>,
    /// The sums of the exponentials of the scores less the highest.
    sums: Row<'a, true, f64>,
    /// The values, weighted by those exponentials.
    pub(super) outputs: Sheet<'a, true>,
}

impl<'a> Running<'a> {
    pub(super) fn new(room: &mut Room<'a>, rows: usize, len: usize) -> Self {
        Self { highest: room.row(rows), sums: room.row(rows), outputs: room.sheet(rows, len) }
    }

    #[inline(always)]
    pub(super) fn narrow(self, first: usize, rows: usize) -> Self {
        Self {
            highest: self.highest.narrow(first, rows),
            sums: self.sums.narrow(first, rows),
            outputs: self.outputs.narrow_rows(first, rows),
        }
    }

    pub(super) fn start(self) {
        (0..self.highest.len()).for_each(|row| self.highest.set(row, f32::NEG_INFINITY));
        self.sums.clear();
        self.outputs.clear();
    }

    /// Turns the products of a window into the weights of its values, and rescales what came before to match. The
    /// weights may be the products.
    pub(super) fn weigh<T: Float>(
        self,
        window: &ScoreWindow<'_>,
        products: Sheet<'_, true>,
        weights: Sheet<'_, true, T>,
    ) {
        macro_rules! weigh_with {
            ($window:expr) => {
                vectorised!(V => in_groups!(weights.rows(), first, ROWS => {
                    let (scores, weights) = (products.narrow_rows(first, ROWS), weights.narrow_rows(first, ROWS));
                    self.narrow(first, ROWS).weigh_rows::<V, T, ROWS>(&$window.rows(first), scores, weights);
                }))
            };
        }
        if window.is_plain() { weigh_with!(window.assuming_plain()) } else { weigh_with!(window) }
    }

    #[inline(always)]
    fn weigh_rows<V: Vector, T: Float, const ROWS: usize>(
        self,
        kept: &[KeptKeys<'_>; ROWS],
        scores: Sheet<'_, true>,
        weights: Sheet<'_, true, T>,
    ) {
        let rows = Piece { start: 0, count: ROWS };
        let before = self.highest.load::<V>(rows);
        let highest = score::<V, ROWS>(kept, scores).at_least(before);
        self.highest.store(rows, highest);
        let shifts = highest.at_least(f32::MIN);
        let sums =
            exponentiate::<V, T, ROWS>(vectors_of::<V>(kept), scores, &shifts.elements(), weights)
                .elements();
        if V::all(rows.or(before, f32::NEG_INFINITY).equals(f32::NEG_INFINITY)) {
            // The outputs are still 0.
            return (0..ROWS)
                .for_each(|row| self.sums.set(row, self.sums.get(row) + f64::from(sums[row])));
        }
        let corrections = exp_of_bounded(before.at_least(f32::MIN) - shifts).elements();
        for row in 0..ROWS {
            self.sums
                .set(row, self.sums.get(row) * f64::from(corrections[row]) + f64::from(sums[row]));
            multiply::<V>(self.outputs.row(row), corrections[row]);
        }
    }

    /// Takes in what the same rows found among other keys.
    pub(super) fn merge(self, other: Running<'_>) {
        vectorised!(V => for row in 0..self.highest.len() {
            let highest = self.highest.get(row).max(other.highest.get(row));
            let [own, theirs] = [self, other].map(|it| (it.highest.get(row).max(f32::MIN) - highest.max(f32::MIN)).exp());
            self.highest.set(row, highest);
            self.sums.set(row, self.sums.get(row) * f64::from(own) + other.sums.get(row) * f64::from(theirs));
            multiply::<V>(self.outputs.row(row), own);
            add_multiple::<V>(self.outputs.row(row), other.outputs.row(row), theirs);
        });
    }

    /// Divides the outputs by their sums. A row that kept nothing stays 0.
    pub(super) fn finish(self) -> Sheet<'a> {
        vectorised!(V => for row in 0..self.highest.len() {
            let sum = self.sums.get(row) as f32;
            if sum != 0.0 || self.highest.get(row) != f32::NEG_INFINITY {
                multiply::<V>(self.outputs.row(row), sum.recip());
            }
        });
        self.outputs.read_only()
    }
}
