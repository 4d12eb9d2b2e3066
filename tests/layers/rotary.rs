//! Rotary embeddings with the tables that the crate makes.

use std::iter::zip;

use onednn::{Result, Rotary};
use onednn_test_support::tensors::{ones, values};

use crate::refusals::{assert_refused, distinct};

/// An angle in f32 would be off by a hundredth at these positions.
#[test]
fn the_tables_are_accurate_far_into_a_sequence() -> Result<()> {
    const FIRST: usize = 1_000_000;
    let (cos, sin) = Rotary::tables(FIRST..FIRST + 3, 8, 10_000.0)?;
    assert_eq!([cos.dims(), sin.dims()], [[3, 4]; 2]);
    let angle = |at: usize| (FIRST + at / 4) as f64 / 10_f64.powi(at as i32 % 4);
    let (sines, cosines): (Vec<_>, Vec<_>) = (0..12).map(|at| angle(at).sin_cos()).unzip();
    approx::assert_abs_diff_eq!(values(&cos)[..], cosines[..], epsilon = 1e-7);
    approx::assert_abs_diff_eq!(values(&sin)[..], sines[..], epsilon = 1e-7);
    Ok(())
}

#[test]
fn a_score_depends_only_on_the_distance_of_its_positions() -> Result<()> {
    let ((cos, sin), pair) = (Rotary::tables(0..100, 32, 100.0)?, distinct(&[2, 32]));
    for rotary in [Rotary::halves(), Rotary::interleaved()] {
        let turned = |row, position| {
            let (cos, sin) = (cos.narrow(0, position, 1)?, sin.narrow(0, position, 1)?);
            rotary.apply(pair.narrow(0, row, 1)?, cos, sin).map(|y| values(&y))
        };
        let score = |query, key| -> Result<f64> {
            Ok(zip(turned(0, query)?, turned(1, key)?).map(|(q, k)| q * k).sum())
        };
        approx::assert_abs_diff_eq!(score(7, 2)?, score(95, 90)?, epsilon = 1e-5);
        assert!((score(7, 2)? - score(7, 3)?).abs() > 1e-2);
    }
    Ok(())
}

#[test]
fn tables_that_do_not_fit_are_named() {
    const X: &[usize] = &[2, 3, 8];
    for (cos, sin) in [
        (&[3, 5][..], &[3, 5][..]),
        (&[2, 4], &[2, 4]),
        (&[4], &[4]),
        (&[3, 3, 4], &[3, 3, 4]),
        (&[1, 1, 3, 4], &[1, 1, 3, 4]),
        (&[3, 4], &[3, 2]),
    ] {
        let (cause, rotary, cos, sin) =
            (format!("{sin:?}"), Rotary::halves(), ones(cos), ones(sin));
        assert_refused(&cause, X, |y| rotary.forward(ones(X), cos, sin, y));
        assert_refused(&cause, X, |dx| rotary.backward(ones(X), cos, sin, dx));
    }
}

#[test]
fn tables_need_pairs_and_a_positive_base() {
    for (dims, base) in [(7, 10.0), (8, 0.0), (8, -1.0), (8, f64::NAN)] {
        assert!(Rotary::tables(0..4, dims, base).is_err(), "{dims} dims, base {base}");
    }
}
