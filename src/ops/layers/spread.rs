//! The step that writes a whole tensor from others and from tables, for the norms and the gradients of reductions.

use crate::Result;
use crate::kernel::layers::spread::{Spread, TableFormula};
use crate::plan::{Shaped, Tiling, Whole};

/// The tiling for tensors together with tables that broadcast to them.
pub(super) const WITH_TABLES: Tiling = Tiling { heads: 3, tail: 0, budget: None };

/// Adds a formula to the open phase. The inputs are the formula's tensors, and then its tables.
pub(super) fn spread<F: TableFormula>(
    whole: &mut Whole<'_, '_>,
    formula: F,
    output: &Shaped,
    inputs: &[&Shaped],
) -> Result<()> {
    whole.tiles_of(&[&[output], inputs].concat(), WITH_TABLES, &|tile, mut parts| {
        by_row_if_possible(&mut parts[1 + F::TENSORS..]);
        tile.run(Spread(formula), &[&parts[0]], &Vec::from_iter(&parts[1..]))
    })
}

/// Adds a formula as a phase of its own.
pub(super) fn spread_alone<F: TableFormula>(
    whole: &mut Whole<'_, '_>,
    formula: F,
    output: &Shaped,
    inputs: &[&Shaped],
) -> Result<()> {
    whole.in_parallel(output.len(), |whole| spread(whole, formula, output, inputs))
}

/// Narrows the tables to one column, if all of them are constant along their rows.
pub(super) fn by_row_if_possible(tables: &mut [Shaped]) {
    if tables.iter().all(|table| table.stride(2) == 0) {
        tables.iter_mut().for_each(|table| *table = table.narrow(2, 0, 1));
    }
}
