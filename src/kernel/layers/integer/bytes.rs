//! u8 times i8, on one panel of oneDNN's layout.

use crate::kernel::layers::lookahead::Lookahead;
use crate::kernel::layers::piece::{Piece, chunks};
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::tile_product::{self, Joining};
use crate::kernel::vector::isa::bytes::with_byte_multiplier;
use crate::kernel::vector::isa::multiplier::Multiplier;
use crate::kernel::vector::{TWICE_EACH, Vector};

/// The words of each row of a that are widened at a time, and the rows. The panel's part stays in the first-level cache.
const WORDS: usize = 64;
const ROWS: usize = 24;

/// Computes c = a·b, or adds it. The sums are i32s, and wrap around only beyond 65,793 terms.
///
/// Each row of the panel holds four terms of b for each of c's columns, which are a multiple of 16, as in
/// `BA16a64b4a`. Each row of a holds four bytes for each row of the panel, and starts at a multiple of 4.
pub(in crate::kernel::layers) fn multiply(
    c: Sheet<'_, true, u32>,
    a: Sheet<'_, false, u8>,
    panel: Sheet<'_, false, u8>,
    joining: Joining,
    lookahead: &Lookahead,
) {
    let (c, a, panel) = (c.cast(), a.cast(), panel.cast());
    with_byte_multiplier!(M => if const { M::PARTS == 1 } {
        tile_product::multiply::<M>(c, a, panel, joining, lookahead);
    } else {
        multiply_widened::<M>(c, a, panel, joining, lookahead);
    });
}

fn multiply_widened<M: Multiplier>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    panel: Sheet<'_>,
    joining: Joining,
    lookahead: &Lookahead,
) {
    let mut buffer = [[0.0; 2 * WORDS]; ROWS];
    let widened = Row::of_mut(buffer.as_flattened_mut()).folded(2 * WORDS);
    for words in chunks(0..panel.rows(), WORDS) {
        for rows in chunks(0..c.rows(), ROWS) {
            let a = a.narrow_rows(rows.start, rows.len()).narrow_columns(words.start, words.len());
            M::enter(
                #[inline(always)]
                || widen::<M::Vector>(a, widened),
            );
            let (c, b) = (
                c.narrow_rows(rows.start, rows.len()),
                panel.narrow_rows(words.start, words.len()),
            );
            tile_product::multiply::<M>(
                c,
                widened.read_only(),
                b,
                if words.start == 0 { joining } else { Joining::Add },
                lookahead,
            );
        }
    }
}

/// Turns each word into one of its even bytes and one of its odd bytes.
#[inline(always)]
fn widen<V: Vector>(from: Sheet<'_>, to: Sheet<'_, true>) {
    for row in 0..from.rows() {
        for start in (0..from.len()).step_by(V::WIDTH / 2) {
            let words =
                from.row(row).load::<V>(Piece::within::<V>(start, from.len())).permute(&TWICE_EACH);
            let halves = V::select(V::mask_of(0x5555), words, words.shift_right(8));
            to.row(row)
                .store(Piece::whole::<V>(2 * start), halves.and_bits(f32::from_bits(0x00ff_00ff)));
        }
    }
}
