//! The product of a tile that lies in the cache, with its sums in registers.
//!
//! oneDNN needs most of a microsecond to start a product, and new code for each size. This serves the products that
//! are too short to repay that, and those that oneDNN lacks.
#![allow(unsafe_code)]

use super::prefetcher::Prefetcher;
use super::row::Sheet;
use crate::kernel::vector::Vector;
use crate::kernel::vector::isa::multiplier::Multiplier;
use crate::runtime::cpu::IS_ARM;

/// Whether a product overwrites its result, or adds to it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writing {
    Overwrite,
    Add,
}

/// Computes c = a·b, where the f32s of each sheet stand for any words. The rows of c are whole vectors. a has at least
/// as many rows as c, and b at least as many columns. If the multiplier has several parts, each takes an equal section of
/// a's columns.
pub(super) fn multiply<M: Multiplier>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_>,
    writing: Writing,
    prefetcher: &Prefetcher,
) {
    product::<M, false>(c, a, b, writing, prefetcher);
}

/// Overwrites c with aᵀ·b, for a multiplier of one part.
pub(super) fn multiply_transposed<M: Multiplier>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_>,
    prefetcher: &Prefetcher,
) {
    const { assert!(M::PARTS == 1) };
    product::<M, true>(c, a, b, Writing::Overwrite, prefetcher);
}

#[inline(always)]
fn product<M: Multiplier, const TRANSPOSES: bool>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_>,
    writing: Writing,
    prefetcher: &Prefetcher,
) {
    let width = M::Vector::WIDTH;
    assert!(c.len().is_multiple_of(width));
    let mut start = 0;
    macro_rules! strips {
        ($rows:literal x $vectors:literal) => {
            while c.len() - start >= $vectors * width {
                let (c, b) = (
                    c.narrow_columns(start, $vectors * width),
                    b.narrow_columns(start, $vectors * width),
                );
                M::enter(
                    #[inline(always)]
                    move || strip::<M, TRANSPOSES, $rows, $vectors>(c, a, b, writing, prefetcher),
                );
                start += $vectors * width;
            }
        };
    }
    // AVX-512 and NEON have 32 registers, and the others half as many.
    if const { M::Vector::WIDTH == 16 || IS_ARM } {
        strips!(6 x 4);
        strips!(8 x 3);
        strips!(8 x 2);
    } else {
        strips!(6 x 2);
    }
    strips!(8 x 1);
}

#[inline(always)]
fn strip<M: Multiplier, const TRANSPOSES: bool, const ROWS: usize, const VECTORS: usize>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_>,
    writing: Writing,
    prefetcher: &Prefetcher,
) {
    let mut first = 0;
    macro_rules! blocks {
        ($rows:expr) => {
            while c.rows() - first >= $rows {
                prefetcher.advance($rows * VECTORS * b.rows());
                let a = if TRANSPOSES {
                    a.narrow_columns(first, $rows)
                } else {
                    a.narrow_rows(first, $rows)
                };
                block::<M, TRANSPOSES, { $rows }, VECTORS>(
                    c.narrow_rows(first, $rows),
                    a,
                    b,
                    writing,
                );
                first += $rows;
            }
        };
    }
    blocks!(ROWS);
    blocks!(4);
    blocks!(2);
    blocks!(1);
}

#[inline(always)]
fn block<M: Multiplier, const TRANSPOSES: bool, const ROWS: usize, const VECTORS: usize>(
    c: Sheet<'_, true>,
    a: Sheet<'_>,
    b: Sheet<'_>,
    writing: Writing,
) {
    let ([rows, terms], [row_step, term_step]) = match TRANSPOSES {
        true => ([a.len(), a.rows()], [1, a.stride()]),
        false => ([a.rows(), a.len() / M::PARTS], [a.stride(), 1]),
    };
    assert!(c.rows() == ROWS && rows == ROWS && terms >= b.rows());
    assert!(c.len() == VECTORS * M::Vector::WIDTH && b.len() == c.len());
    let [c_start, a_start, b_start] =
        [c.extent().0, a.extent().0, b.extent().0].map(<*mut u8>::cast::<f32>);
    let mut sums = [[M::Vector::from(0.0); VECTORS]; ROWS];
    // SAFETY: the assertions keep each row and column below inside its sheet, and c is writable.
    unsafe {
        // With the parts in the inner loop, the compiler would regroup their additions and run out of registers.
        for part in 0..M::PARTS {
            for term in 0..b.rows() {
                let b_row = b_start.add(term * b.stride()).cast::<M::Vector>();
                let mut columns = [M::Vector::from(0.0); VECTORS];
                for (vector, columns) in columns.iter_mut().enumerate() {
                    *columns = M::part(b_row.add(vector).read_unaligned(), part);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let factor = M::Vector::from(
                        a_start.add(row * row_step + (part * terms + term) * term_step).read(),
                    );
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = M::mul_add(factor, columns[vector], *sum);
                    }
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let at = c_start.add(row * c.stride()).cast::<M::Vector>().add(vector);
                at.write_unaligned(if writing == Writing::Add {
                    M::add(at.read_unaligned(), sum)
                } else {
                    sum
                });
            }
        }
    }
}
