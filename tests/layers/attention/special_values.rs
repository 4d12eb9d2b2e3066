//! NaN, the infinities, huge scores and long sums.

use std::iter::zip;

use onednn::DataType::{self, Bf16, F16, F32};
use onednn::{Backend, Pass};
use onednn_catalog::name::*;
use onednn_catalog::{Arrays, AttentionOp, Problem};
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::{Sample, is_same};

use super::{backends, each_size};

const INFINITY: f64 = f64::INFINITY;

fn results(sample: &mut Sample, pass: Pass, backend: Backend) -> Arrays {
    sample.run(pass, shared_context(backend));
    sample.problem.outputs(pass).iter().map(|it| (it.name, sample.array(it.name))).collect()
}

/// On every backend. The error is relative to the element, or to 1.
#[track_caller]
fn assert_right(sample: &mut Sample, passes: &[Pass], tolerance: f64) {
    for &pass in passes {
        let expected = sample.reference(pass);
        for &backend in backends() {
            for (name, found) in results(sample, pass, backend) {
                let is_wrong = |&(_, (found, expected)): &(usize, (f64, f64))| {
                    let is_near = (found - expected).abs() <= tolerance * expected.abs().max(1.0);
                    !is_near && !is_same(found, expected)
                };
                let wrong = zip(found.iter(), expected[&name].iter()).enumerate().find(is_wrong);
                assert_eq!(wrong, None, "{name} on {backend}, {:?}", sample.problem);
            }
        }
    }
}

#[track_caller]
fn assert_every_pass_is_right(mut sample: Sample) {
    let passes = sample.training_passes();
    assert_right(&mut sample, &passes, 2e-5);
}

/// Each way to hide the last key from all queries, and for some the key before it from a few.
fn limited(data_type: DataType) -> Vec<Sample> {
    let causal = each_size(|op, cached| AttentionOp { causal: Some(cached), ..op });
    let masked = each_size(|op, _| AttentionOp { mask: Some(0), bias: Some(0), ..op });
    let padded = each_size(|op, _| AttentionOp { lengths: Some(0), ..op });
    let sample = |problem: Problem| {
        let mut sample = Sample::drawn(problem, data_type);
        let keys = sample.tensors[&K].dims()[2];
        if sample.tensors.contains_key(&MASK) {
            sample.change(MASK, |at, drawn| match keys - at[3] {
                1 => 0.0,
                2 => (at[2] % 2) as f64,
                _ => drawn,
            });
        }
        if sample.tensors.contains_key(&LENGTHS) {
            sample.change(LENGTHS, |at, _| (keys - 1 - 100 * at[0]) as f64);
        }
        sample
    };
    [causal, masked, padded].into_iter().flatten().map(sample).collect()
}

/// Fills one row of each head of an input with each special value in turn. Wherever the reference
/// shows that no NaN arrives from there, a result must keep its bits. Elsewhere a NaN must arrive.
fn assert_row_reaches_only_what_keeps_it(input: Name, row_of: fn(usize) -> usize) {
    let runs = [(F32, Backend::Auto), (Bf16, Backend::Auto), (F16, Backend::Native)];
    for (data_type, backend) in runs
        .into_iter()
        .chain([(F32, Backend::OneDnn)])
        .filter(|(_, backend)| backends().contains(backend))
    {
        for mut sample in limited(data_type) {
            let row = row_of(sample.tensors[&input].dims()[2]);
            let fill = |sample: &mut Sample, value| {
                sample.change(input, |at, old| if at[2] == row { value } else { old });
            };
            for pass in sample.training_passes() {
                fill(&mut sample, 0.5);
                let finite = results(&mut sample, pass, backend);
                fill(&mut sample, f64::NAN);
                let reached = sample.reference(pass);
                for value in [f64::NAN, INFINITY, -INFINITY] {
                    fill(&mut sample, value);
                    for (name, found) in results(&mut sample, pass, backend) {
                        let is_wrong = |&(at, found): &(usize, f64)| {
                            if reached[&name].values[at].is_nan() {
                                return value.is_nan() && !found.is_nan();
                            }
                            found.to_bits() != finite[&name].values[at].to_bits()
                        };
                        assert_eq!(
                            found.iter().enumerate().find(is_wrong),
                            None,
                            "{name} with {value} in {input}, in {data_type} on {backend}, {:?}",
                            sample.problem
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn a_key_that_no_query_keeps_changes_no_bit() {
    assert_row_reaches_only_what_keeps_it(K, |keys| keys - 1);
    assert_row_reaches_only_what_keeps_it(V, |keys| keys - 1);
}

#[test]
fn a_key_changes_no_bit_of_a_query_that_does_not_keep_it() {
    assert_row_reaches_only_what_keeps_it(K, |keys| keys - 2);
    assert_row_reaches_only_what_keeps_it(V, |keys| keys - 2);
}

#[test]
fn a_query_passes_no_gradient_to_a_key_that_it_does_not_keep() {
    assert_row_reaches_only_what_keeps_it(X, |_| 0);
    assert_row_reaches_only_what_keeps_it(DY, |_| 0);
}

#[test]
fn a_bias_is_ignored_where_it_is_masked() {
    for problem in each_size(|op, _| AttentionOp { mask: Some(0), bias: Some(0), ..op }) {
        let mut sample = Sample::drawn(problem, F32);
        let (mask, special) = (sample.array(MASK), [f64::NAN, INFINITY]);
        sample.change(BIAS, |at, old| if mask.at(at) == 0.0 { special[at[3] % 2] } else { old });
        assert_every_pass_is_right(sample);
    }
}

#[test]
fn a_query_that_keeps_nothing_gives_zeros_whatever_it_holds() {
    let masked = each_size(|op, _| AttentionOp { mask: Some(0b1000), bias: Some(0), ..op });
    let padded = each_size(|op, _| AttentionOp { lengths: Some(1), ..op });
    let keyless = each_size(|op, _| AttentionOp { keys: 0, ..op });
    for problem in [masked, padded, keyless].into_iter().flatten() {
        let mut sample = Sample::drawn(problem, F32);
        for name in Vec::from_iter(sample.tensors.keys().copied()) {
            sample.change(name, |_, _| if matches!(name, MASK | LENGTHS) { 0.0 } else { f64::NAN });
        }
        let passes = sample.training_passes();
        let zeros = |pass| sample.reference(pass).values().all(|it| it.iter().all(|x| x == 0.0));
        assert!(passes.iter().copied().all(zeros));
        assert_right(&mut sample, &passes, 0.0);
    }
}

/// The first query has the bias at every key, the second at all but the last few, and the others at every third.
fn barred_by(bias: f64) -> [Sample; 3] {
    each_size(|op, _| AttentionOp { bias: Some(0b0011), ..op }).map(|problem| {
        let mut sample = Sample::drawn(problem, F32);
        let keys = sample.tensors[&K].dims()[2];
        sample.change(BIAS, |at, old| match at[2] {
            0 => bias,
            1 if at[3] < keys - 5 => bias,
            _ if at[3] % 3 == 0 => bias,
            _ => old,
        });
        sample
    })
}

#[test]
fn the_lowest_finite_bias_bars_a_key_unless_all_have_it() {
    barred_by(f32::MIN.into()).into_iter().for_each(assert_every_pass_is_right);
}

#[test]
fn an_infinite_bias_bars_a_key_and_gives_nan_if_all_have_it() {
    for mut sample in barred_by(-INFINITY) {
        assert_right(&mut sample, &[Pass::Forward], 2e-5);
        let y = sample.array(Y);
        assert!(y.at(&[0; 4]).is_nan() && y.at(&[0, 0, 1, 0]).is_finite());
        sample.change(BIAS, |at, old| if at[2] == 0 { 1.0 } else { old });
        assert_every_pass_is_right(sample);
    }
}

#[test]
fn an_infinite_bias_hides_no_nan() {
    for input in [K, V] {
        for mut sample in barred_by(-INFINITY) {
            sample.change(input, |at, old| if at[2] == 3 { f64::NAN } else { old });
            assert_right(&mut sample, &[Pass::Forward], 0.0);
            assert!(sample.values(Y).iter().all(|y| y.is_nan()));
        }
    }
}

/// The products of the drawn values are exact, and so are these scales.
#[test]
fn huge_scores_pick_the_best_keys() {
    for scale in [1024.0, -1024.0, 2_f64.powi(40), 2_f64.powi(120)] {
        for problem in each_size(|op, _| AttentionOp { scale: Some(scale), ..op }) {
            let mut sample = Sample::drawn(problem, F32);
            assert_right(&mut sample, &[Pass::Forward], 2e-5);
            // The other gradients multiply a rounding error by the scale.
            let expected = &sample.reference(Pass::Backward)[&DV].values;
            for &backend in backends() {
                let found = &results(&mut sample, Pass::Backward, backend)[&DV].values;
                approx::assert_abs_diff_eq!(found[..], expected[..], epsilon = 1e-4);
            }
        }
    }
}

#[test]
fn scores_that_keep_rising_or_falling_lose_nothing() {
    for slope in [0.25, -0.25] {
        for problem in each_size(|op, _| AttentionOp { bias: Some(0b0111), ..op }) {
            let mut sample = Sample::drawn(problem, F32);
            let top = if slope > 0.0 { sample.tensors[&K].dims()[2] as f64 } else { 0.0 };
            sample.change(BIAS, |at, _| slope * (at[3] as f64 - top));
            assert_every_pass_is_right(sample);
        }
    }
}

/// The values all have one sign, so that a sum which drops the low bits of its terms would drift.
#[test]
fn half_a_million_keys_give_an_accurate_mean() {
    for queries in [1, 9] {
        let mut sample = Sample::drawn(AttentionOp::new(1, 500_000, 2).on([1, 1, queries, 2]), F32);
        sample.change(V, |_, drawn| 1.1 + drawn / 100.0);
        assert_right(&mut sample, &[Pass::Forward], 5e-6);
    }
}
