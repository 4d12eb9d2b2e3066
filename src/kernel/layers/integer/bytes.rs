//! u8 times i8, on one panel of oneDNN's layout.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::prefetcher::Prefetcher;
use crate::kernel::layers::row::Sheet;
use crate::kernel::layers::tile_product::{self, Writing};
use crate::kernel::vector::isa::bytes::with_byte_multiplier;
use crate::kernel::vector::isa::multiplier::Multiplier;
use crate::kernel::vector::{LINE, Vector};

/// The columns of a whole panel.
pub(super) const PANEL: usize = 64;

/// The rows of a panel that stay in the first-level cache.
const CACHED_WORDS: usize = 96;

/// How many bytes of a panel lie between a read and its prefetch, where memory bounds the product.
const AHEAD: usize = 4096;

/// The words of each row of a that are widened at a time. The panel's part stays in the first-level cache.
const WORDS: usize = 64;
/// The widened words at hand, which are those of 24 such rows.
const WIDENED: usize = 24 * 2 * WORDS;

const EVEN_BYTES: u32 = 0x00ff_00ff;

/// Computes c = a·b, or adds it. The sums are i32s, and wrap around only beyond 65,793 terms.
///
/// Each row of the panel holds four terms of b for each of c's columns, which are whole vectors, as in
/// `BA16a64b4a`. Each row of a holds four bytes for each row of the panel, and starts at a multiple of 4.
pub(in crate::kernel::layers) fn multiply(
    c: Sheet<'_, true, u32>,
    a: Sheet<'_, false, u8>,
    panel: Sheet<'_, false, u8>,
    writing: Writing,
    prefetcher: &Prefetcher,
) {
    let (c, a, panel) = (c.cast(), a.cast(), panel.cast());
    with_byte_multiplier!(M => match c.rows() {
        1 if c.len() == PANEL => multiply_few::<M, 1>(c, a, panel, writing),
        2 if c.len() == PANEL => multiply_few::<M, 2>(c, a, panel, writing),
        3 if c.len() == PANEL => multiply_few::<M, 3>(c, a, panel, writing),
        4 if c.len() == PANEL => multiply_few::<M, 4>(c, a, panel, writing),
        _ if const { M::PARTS == 2 } => multiply_widened::<M>(c, a, &[panel], writing, prefetcher),
        _ => {
            for words in chunks(0..panel.rows(), panel.rows().div_ceil(panel.rows().div_ceil(CACHED_WORDS).max(1)).max(1)) {
                let (a, b) = (a.narrow_columns(words.start, words.len()), panel.narrow_rows(words.start, words.len()));
                tile_product::multiply::<M>(c, a, b, if words.start == 0 { writing } else { Writing::Add }, prefetcher);
            }
        }
    });
}

/// Computes c = a·b for several whole panels side by side. If they come from memory, `step` is the bytes from each
/// to the next.
pub(super) fn multiply_panels(
    c: Sheet<'_, true, u32>,
    a: Sheet<'_, false, u8>,
    panels: &[Sheet<'_, false, u8>],
    step: Option<usize>,
) {
    let prefetcher = Prefetcher::default();
    with_byte_multiplier!(M => if const { M::PARTS == 2 } && c.rows() > 4 {
        // Widening a once serves all the panels.
        let panels = SmallVec::<[_; 4]>::from_iter(panels.iter().map(|panel| panel.cast()));
        return multiply_widened::<M>(c.cast(), a.cast(), &panels, Writing::Overwrite, &prefetcher);
    });
    for (index, &panel) in panels.iter().enumerate() {
        if let Some(step) = step {
            prefetcher.aim_at_panel(panel.extent().0.addr() + step, panel.extent().1, a.rows());
        }
        multiply(c.narrow_columns(index * PANEL, PANEL), a, panel, Writing::Overwrite, &prefetcher);
    }
}

/// Reads a whole panel once, in its order.
fn multiply_few<M: Multiplier, const ROWS: usize>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    panel: Sheet<'_>,
    writing: Writing,
) {
    let (a, panel) =
        (a.corner(ROWS, panel.rows()), panel.narrow_columns(0, PANEL).with_habits(AHEAD, false));
    M::enter(
        #[inline(always)]
        move || {
            let piece =
                |vector: usize| Piece { start: vector * M::Vector::WIDTH, count: M::Vector::WIDTH };
            let mut sums = [[M::Vector::from(0.0); PANEL / 4]; ROWS];
            for word in 0..panel.rows() {
                for start in (0..PANEL).step_by(LINE / size_of::<f32>()) {
                    panel.row(word).prefetch(Piece { start, count: 0 });
                }
                for part in 0..M::PARTS {
                    let mut factors = [M::Vector::from(0.0); ROWS];
                    for (row, factor) in factors.iter_mut().enumerate() {
                        let bytes = a.row(row).get(word).to_bits();
                        *factor = f32::from_bits(if M::PARTS == 1 {
                            bytes
                        } else {
                            bytes >> (8 * part) & EVEN_BYTES
                        })
                        .into();
                    }
                    for vector in 0..PANEL / M::Vector::WIDTH {
                        let weights = M::part(panel.row(word).load(piece(vector)), part);
                        for (row, sums) in sums.iter_mut().enumerate() {
                            sums[vector] = M::mul_add(factors[row], weights, sums[vector]);
                        }
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                for (vector, &sum) in sums[..PANEL / M::Vector::WIDTH].iter().enumerate() {
                    let sum = if writing == Writing::Add {
                        M::add(c.row(row).load(piece(vector)), sum)
                    } else {
                        sum
                    };
                    c.row(row).store(piece(vector), sum);
                }
            }
        },
    );
}

fn multiply_widened<M: Multiplier>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    panels: &[Sheet<'_>],
    writing: Writing,
    prefetcher: &Prefetcher,
) {
    let mut buffer = MaybeUninit::<[f32; WIDENED]>::uninit();
    let len = 2 * panels[0].rows().clamp(1, WORDS).next_power_of_two().max(M::Vector::WIDTH);
    // SAFETY: these rows lie within the buffer, and the product reads only the words that `widen` has written.
    let widened =
        unsafe { Sheet::from_raw_parts(buffer.as_mut_ptr().cast(), WIDENED / len, len, len) };
    for words in chunks(0..panels[0].rows(), WORDS) {
        for rows in chunks(0..c.rows(), widened.rows()) {
            let a = a.narrow_rows(rows.start, rows.len()).narrow_columns(words.start, words.len());
            M::enter(
                #[inline(always)]
                || widen::<M::Vector>(a, widened),
            );
            let (c, writing) = (
                c.narrow_rows(rows.start, rows.len()),
                if words.start == 0 { writing } else { Writing::Add },
            );
            for (columns, panel) in chunks(0..c.len(), c.len() / panels.len()).zip(panels) {
                let (c, b) = (
                    c.narrow_columns(columns.start, columns.len()),
                    panel.narrow_rows(words.start, words.len()),
                );
                tile_product::multiply::<M>(c, widened.read_only(), b, writing, prefetcher);
            }
        }
    }
}

/// Writes the even bytes of each word to the first half of a row, and the odd bytes to the second.
#[inline(always)]
fn widen<V: Vector>(from: Sheet<'_>, to: Sheet<'_, true>) {
    let half = to.len() / 2;
    Piece::for_each::<V>(
        from.len(),
        #[inline(always)]
        |piece| {
            for row in 0..from.rows() {
                let (words, to) = (from.row(row).load::<V>(piece), to.row(row));
                for (start, bytes) in [(0, words), (half, words.shift_right(8))] {
                    let widened = bytes.and_bits(f32::from_bits(EVEN_BYTES));
                    to.store(Piece::whole::<V>(start + piece.start), widened);
                }
            }
        },
    );
}
