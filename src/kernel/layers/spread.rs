//! Formulas of whole tensors and of tables, which have one number for each row or each column.

use std::convert::identity;

use super::elementary::{full_ln, sign};
use super::piece::Piece;
use super::reduce::{finite_or_zero, ties};
use super::row::Row;
use super::work::{Sources, Targets, TileKernel};
use crate::Result;
use crate::kernel::vector::math::exp_of_bounded;
use crate::kernel::vector::{Floats, LINE, WideVector, four, unrolled};

pub(crate) trait TableFormula: Copy + Send + Sync + 'static {
    const NAME: &'static str;
    const TENSORS: usize;
    const TABLES: usize;

    /// The first so many of each array are its operands.
    fn apply<V: Floats>(self, tensors: [V; 2], tables: [V; 4]) -> V;
}

macro_rules! table_formulas {
    ($(
        $(#[$doc:meta])* $name:ident $(($field:ident: $kind:ty))? in $kernel:literal =
            |[$($tensor:ident),*], [$($table:ident),*]| $result:expr;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name $((pub(crate) $kind))?;

        impl TableFormula for $name {
            const NAME: &'static str = $kernel;
            const TENSORS: usize = <[&str]>::len(&[$(stringify!($tensor)),*]);
            const TABLES: usize = <[&str]>::len(&[$(stringify!($table)),*]);

            #[inline(always)]
            fn apply<V: Floats>(self, [$($tensor,)* ..]: [V; 2], [$($table,)* ..]: [V; 4]) -> V {
                $(let $field = V::from(self.0);)?
                $result
            }
        }
    )*};
}

table_formulas! {
    /// The mean goes first, so that a small deviation beside a large mean keeps its digits.
    Normalised in "native:norm" = |[x], [mean, factor, shift]| (x - mean).mul_add(factor, shift);
    FrozenGradient in "native:norm" = |[dy], [factor]| dy * factor;
    TrainingGradient in "native:norm" = |[x, dy], [mean, factor, offset, slope]| {
        (x - mean).mul_add(slope, dy - offset) * factor
    };
    GroupGradient in "native:norm" = |[x, dy], [mean, factor, offset, slope]| {
        dy.mul_add(factor, (x - mean).mul_add(slope, offset))
    };
    MeanGradient(terms: f32) in "native:reduction" = |[], [dy]| dy / terms;
    Repeated in "native:reduction" = |[], [dy]| dy;
    Quotient in "native:reduction" = |[dy], [count]| dy / count;
    /// A product, so that an extreme that is NaN and ties with nothing gives NaN, as in PyTorch.
    ExtremeGradient in "native:reduction" = |[x], [extreme, share]| ties(x, extreme) * share;
    SignGradient in "native:reduction" = |[x], [dy]| sign(x) * dy;
    Root in "native:reduction" = |[], [squares]| squares.sqrt();
    RootGradient in "native:reduction" = |[dy], [squares]| V::select(squares.equals(0.0), 0.0, dy / squares.sqrt());
    Scaled in "native:reduction" = |[x], [factor]| x * factor;
    LogOfSum in "native:reduction" = |[sum], [max]| full_ln(sum) + finite_or_zero(max);
    ExponentialGradient in "native:reduction" = |[x], [max, share]| exp_of_bounded(x - max) * share;
}

/// Output: a tensor. Inputs: the formula's tensors, then its tables.
///
/// A tensor has the dims `[outer, rows, len]`. So have the tables, or else all of them `[outer, rows, 1]`.
pub(crate) struct Spread<F>(pub(crate) F);

impl<F: TableFormula> TileKernel for Spread<F> {
    const NAME: &'static str = F::NAME;

    #[inline(always)]
    fn compute<V: WideVector>(&self, &[y, ..]: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        let ([_, outers, rows, len], formula) = (y.dims(), self.0);
        let repeats_rows =
            inputs[F::TENSORS..][..F::TABLES].iter().all(|table| table.repeats_along(2));
        for outer in 0..outers {
            // An input stands in for each operand that the formula lacks, and is not read.
            let tensors =
                unrolled!(|i| inputs[i].present().unwrap_or(inputs[0]).sheet(outer), for 0 1);
            let tables = four!(|i| inputs[F::TENSORS + i % F::TABLES].sheet(outer));
            let y = y.sheet(outer);
            let is_narrow = 2 * len <= V::WIDTH && tables[0].len() == len && y.is_flat();
            if is_narrow && repeats_rows && tensors[..F::TENSORS].iter().all(|it| it.is_flat()) {
                // Several rows share a vector.
                let columns = std::array::from_fn(|index| (index % len) as u32);
                let constants = four!(|i| tables[i]
                    .row(0)
                    .load::<V>(Piece { start: 0, count: len })
                    .permute(&columns));
                let step = V::WIDTH / len * len;
                for start in (0..rows * len).step_by(step) {
                    // A whole vector is quicker to store, but its end would spoil a tensor that y replaces.
                    let count = if F::TENSORS == 0 { V::WIDTH } else { step };
                    let piece = Piece { start, count: count.min(rows * len - start) };
                    let values = unrolled!(|i| match i < F::TENSORS {
                        true => tensors[i].flat().fetch(piece),
                        false => V::from(0.0),
                    }, for 0 1);
                    y.flat().store(piece, formula.apply(values, constants));
                }
                continue;
            }
            if F::TENSORS == 0 && tables[0].len() == 1 && len < V::WIDTH && y.is_flat() {
                // A whole vector is quicker to store, and the next rows overwrite what is too much.
                for row in 0..rows {
                    let constants = four!(|i| V::from(tables[i].row(row).get(0)));
                    let piece = Piece::within::<V>(row * len, rows * len);
                    y.flat().store(piece, formula.apply([V::from(0.0); 2], constants));
                }
                continue;
            }
            // Each loop has a function of its own, since it needs nearly all the registers.
            macro_rules! fill_rows {
                ($fill:ident, $columns:expr, $prepare:expr, $constant:expr) => {
                    V::enter(#[inline(always)] move || {
                        let tensors = unrolled!(|i| {
                            (i < F::TENSORS).then(#[inline(always)] || tensors[i].corner(y.rows(), y.len()))
                        }, for 0 1);
                        let tables = four!(|i| tables[i].corner(y.rows(), $columns));
                        for row in 0..y.rows() {
                            let tables = four!(|i| $prepare(tables[i].row(row)));
                            y.row(row).$fill::<V>(#[inline(always)] |piece| {
                                let values = unrolled!(|i| match tensors[i] {
                                    Some(tensor) => tensor.row(row).fetch(piece),
                                    None => V::from(0.0),
                                }, for 0 1);
                                formula.apply(values, four!(|i| $constant(tables[i], piece)))
                            });
                        }
                    })
                };
            }
            let (is_by_row, first) = (tables[0].len() == 1, y.row(0));
            // Aligning y would misalign the tables, which costs more unless every vector crosses a cache line.
            let spares_tables = !is_by_row && size_of::<V>() < LINE && !first.streams();
            match (is_by_row, first.gains_by_alignment() && !spares_tables) {
                (true, true) => fill_rows!(fill_aligned, 1, only_number::<V>, unchanged),
                (true, false) => fill_rows!(fill_in_order, 1, only_number::<V>, unchanged),
                (false, true) => fill_rows!(fill_aligned, y.len(), identity, Row::load::<V>),
                (false, false) => fill_rows!(fill_in_order, y.len(), identity, Row::load::<V>),
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn only_number<V: WideVector>(row: Row<'_>) -> V {
    V::from(row.get(0))
}

#[inline(always)]
fn unchanged<V>(constant: V, _: Piece) -> V {
    constant
}

/// Output: rows of f32 or f64, which it zeroes.
pub(crate) struct Clearing;

impl TileKernel for Clearing {
    const NAME: &'static str = "native:copy";

    #[inline(always)]
    fn compute<V: WideVector>(&self, &[zeros, ..]: &Targets<'_>, _: &Sources<'_>) -> Result<()> {
        for row in 0..zeros.dims()[2] {
            match zeros.holds::<f64>() {
                true => zeros.sheet_of::<f64>([0, 0]).row(row).clear(),
                false => zeros.sheet(0).row(row).clear(),
            }
        }
        Ok(())
    }
}
