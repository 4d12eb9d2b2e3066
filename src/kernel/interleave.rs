//! Joins a few single columns of 4-byte elements into rows, or splits such rows, by shuffling vectors.
#![allow(unsafe_code)]

use super::vector::{Indices, MAX_WIDTH, Vector, with_vector};
use super::{Addresses, Kernel};

/// Operands: the joined rows, then each column. All are contiguous.
pub(crate) struct Interleave {
    rows: usize,
    run: unsafe fn(usize, &Addresses),
}

impl Interleave {
    /// `None` for too few rows, or too many columns: each vector takes a shuffle for each.
    pub(crate) fn new([rows, columns]: [usize; 2], joins: bool) -> Option<Self> {
        let run = with_vector!(V => match (columns, joins) {
            (2, true) => shuffle::<V, 2, true>,
            (3, true) => shuffle::<V, 3, true>,
            (4, true) => shuffle::<V, 4, true>,
            (2, false) => shuffle::<V, 2, false>,
            (3, false) => shuffle::<V, 3, false>,
            (4, false) => shuffle::<V, 4, false> as unsafe fn(usize, &Addresses),
            _ => return None,
        });
        (rows >= MAX_WIDTH).then_some(Self { rows, run })
    }
}

impl Kernel for Interleave {
    fn name(&self) -> &'static str {
        "native:copy"
    }

    unsafe fn run(&self, at: &Addresses) {
        // SAFETY: `new` checked the rows, and chose the loop for the columns.
        unsafe { (self.run)(self.rows, at) };
    }
}

/// Where the elements of one stored vector come from.
#[derive(Clone, Copy)]
struct Recipe<const N: usize> {
    /// Each element's index in its loaded vector.
    indices: Indices,
    /// For each loaded vector, a bit for each element that it gives.
    masks: [u16; N],
}

const fn recipes<const N: usize>(width: usize, joins: bool) -> [Recipe<N>; N] {
    let mut recipes = [Recipe { indices: [0; MAX_WIDTH], masks: [0; N] }; N];
    let mut position = 0;
    while position < N * width {
        // Each is a vector, and an element of it.
        let (in_rows, in_columns) =
            ((position / width, position % width), (position % N, position / N));
        let (to, from) = if joins { (in_rows, in_columns) } else { (in_columns, in_rows) };
        recipes[to.0].indices[to.1] = from.1 as u32;
        recipes[to.0].masks[from.0] |= 1 << to.1;
        position += 1;
    }
    recipes
}

/// # Safety
///
/// As for [`Kernel::run`], with `N` columns and at least a vector of rows.
unsafe fn shuffle<V: Vector, const N: usize, const JOINS: bool>(rows: usize, at: &Addresses) {
    V::enter(
        #[inline(always)]
        || {
            let (at, recipes) = (*at, const { &recipes::<N>(V::WIDTH, JOINS) });
            // The last vector of rows overlaps its neighbour, which a plain copy allows.
            for row in (0..rows).step_by(V::WIDTH).map(|row| row.min(rows - V::WIDTH)) {
                let vector = |of_rows: bool, index: usize| match of_rows {
                    true => {
                        at[0].cast::<f32>().wrapping_add(row * N + index * V::WIDTH).cast::<V>()
                    }
                    false => at[1 + index].cast::<f32>().wrapping_add(row).cast::<V>(),
                };
                let mut loaded = [V::from(0.0); N];
                for (index, loaded) in loaded.iter_mut().enumerate() {
                    // SAFETY: the vector's rows lie inside the tile.
                    *loaded = unsafe { vector(!JOINS, index).read_unaligned() };
                }
                for (index, Recipe { indices, masks }) in recipes.iter().enumerate() {
                    let mut stored = loaded[0].permute(indices);
                    for source in 1..N {
                        stored = V::select(
                            V::mask_of(masks[source]),
                            loaded[source].permute(indices),
                            stored,
                        );
                    }
                    // SAFETY: the vector's rows lie inside the tile.
                    unsafe { vector(JOINS, index).write_unaligned(stored) };
                }
            }
        },
    );
}
