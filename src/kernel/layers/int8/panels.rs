//! Lays out weights that were not packed, as the exact product takes them.
#![allow(unsafe_code)]

use super::bytes::{SIGN, fill, flip_signs};
use crate::Result;
use crate::kernel::layers::row::Sheet;
use crate::kernel::layers::team::share_out;
use crate::kernel::layers::work::{Sources, Targets, TileKernel, vectorised};
use crate::kernel::vector::WideVector;

/// The terms of a column that lie side by side in a panel.
pub(crate) const QUAD: usize = 4;

/// The outputs are panels of i8, of dims `[batches, panels, quads, QUAD × width]`, and scratch that counts the threads. The
/// input has the dims `[batches, columns, terms]`.
pub(crate) struct PanelPacking {
    /// Whether the input has the dims `[batches, terms, columns]` instead.
    pub(crate) has_terms_first: bool,
    /// Whether it is u8, and is to be lowered by 128.
    pub(crate) is_unsigned: bool,
}

impl TileKernel for PanelPacking {
    const NAME: &'static str = "native:int8_panels";

    fn compute<V: WideVector>(&self, outputs: &Targets<'_>, inputs: &Sources<'_>) -> Result<()> {
        self.run(outputs, inputs);
        Ok(())
    }
}

impl PanelPacking {
    #[inline(never)]
    fn run(&self, &[all, scratch, ..]: &Targets<'_>, &[weights, ..]: &Sources<'_>) {
        let [batches, panels, _, len] = all.dims();
        let pack = |item| {
            let (batch, index, width) = (item / panels, item % panels, len / QUAD);
            let (to, from) =
                (all.sheet_of::<u8>([batch, index]), weights.sheet_of::<u8>([0, batch]));
            let (first, left) =
                (index * width, |columns: usize| width.min(columns - index * width));
            vectorised!(V => {
                fill(to.flat(), if self.is_unsigned { SIGN } else { 0 });
                match self.has_terms_first {
                    true => interleave(to, from.narrow_columns(first, left(from.len()))),
                    false => transpose_quads(to, from.narrow_rows(first, left(from.rows()))),
                }
                if self.is_unsigned {
                    flip_signs(to.flat());
                }
            });
        };
        // SAFETY: each item writes its own panel.
        unsafe { share_out(scratch, batches * panels, &|_, items| items.for_each(pack)) };
    }
}

#[inline(always)]
fn interleave(panel: Sheet<'_, true, u8>, terms: Sheet<'_, false, u8>) {
    let (words, len) = (panel.cast::<u32>().narrow_columns(0, terms.len()), terms.len());
    for quad in 0..terms.rows() / QUAD {
        let (words, [a, b, c, d]) =
            (words.row(quad), [0, 1, 2, 3].map(|term| terms.row(quad * QUAD + term)));
        for column in 0..len {
            words.set(
                column,
                u32::from_le_bytes([a.get(column), b.get(column), c.get(column), d.get(column)]),
            );
        }
    }
    for term in terms.rows() / QUAD * QUAD..terms.rows() {
        for column in 0..len {
            panel.row(term / QUAD).set(column * QUAD + term % QUAD, terms.row(term).get(column));
        }
    }
}

#[inline(always)]
fn transpose_quads(panel: Sheet<'_, true, u8>, columns: Sheet<'_, false, u8>) {
    /// A cache line of each column is taken at a time.
    const RUN: usize = 16 * QUAD;
    let (whole_runs, copy) =
        (columns.len() / RUN * RUN, |column: usize, term: usize, count: usize| {
            panel
                .row(term / QUAD)
                .narrow(column * QUAD, count)
                .copy_from(columns.row(column).narrow(term, count));
        });
    for start in (0..whole_runs).step_by(RUN) {
        for column in 0..columns.rows() {
            (0..RUN / QUAD).for_each(|quad| copy(column, start + quad * QUAD, QUAD));
        }
    }
    for term in (whole_runs..columns.len()).step_by(QUAD) {
        match columns.len() - term {
            QUAD.. => (0..columns.rows()).for_each(|column| copy(column, term, QUAD)),
            count => (0..columns.rows()).for_each(|column| copy(column, term, count)),
        }
    }
}
