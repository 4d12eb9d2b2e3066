//! Dropout's mask, which depends on nothing but the seed and the probability.

use std::iter::zip;

use onednn::DataType::{Bf16, F32};
use onednn::{Backend, Dropout, Format, Result, Tensor};
use onednn_test_support::contexts::context;
use onednn_test_support::tensors::{ones, values};

use crate::refusals::assert_refused;

const DIMS: &[usize] = &[3, 20, 41, 43];
const LEN: usize = 3 * 20 * 41 * 43;

fn all_ones() -> Tensor {
    Tensor::from_vec(vec![1.0_f32; LEN], DIMS).unwrap()
}

fn kept(dropout: Dropout<'_>, x: &Tensor) -> Vec<bool> {
    values(&dropout.apply(x).unwrap()).into_iter().map(|y| y != 0.0).collect()
}

/// Allows four standard deviations.
#[track_caller]
fn assert_rate(events: impl Iterator<Item = bool>, rate: f64) {
    let (found, deviation) = (
        events.filter(|&it| it).count() as f64 / LEN as f64,
        (rate * (1.0 - rate) / LEN as f64).sqrt(),
    );
    assert!((found - rate).abs() <= 4.0 * deviation, "{found}, not {rate}");
}

#[test]
fn the_mask_depends_on_neither_threads_nor_layout_nor_type() -> Result<()> {
    let expected = kept(Dropout::new(0.3, 9), &all_ones());
    for threads in [1, 2, 5, 16] {
        let context = context(Backend::Auto, threads);
        for (format, data_type) in
            [(Format::Plain, Bf16), (Format::ChannelsLast, F32), (Format::Blocked16, F32)]
        {
            let x = all_ones().to_format(format)?.to_type(data_type)?;
            let found = kept(Dropout::new(0.3, 9).context(&context), &x);
            assert!(found == expected, "{format:?} on {threads} threads");
        }
    }
    Ok(())
}

#[test]
fn elements_are_dropped_at_the_rate_and_each_on_its_own() {
    for probability in [0.0, 0.001, 0.1, 0.5, 0.99, 1.0] {
        let [first, second] = [0, 1].map(|seed| kept(Dropout::new(probability, seed), &all_ones()));
        let rate = 1.0 - probability;
        assert_rate(first.iter().copied(), rate);
        for shift in [0, 1] {
            assert_rate(
                zip(&first, second.iter().cycle().skip(shift)).map(|(a, b)| a & b),
                rate * rate,
            );
        }
    }
}

#[test]
fn a_new_seed_or_probability_needs_no_new_plan() {
    let (context, x) = (context(Backend::Auto, 2), all_ones());
    let masks = [(0.5, 1), (0.5, 2), (0.25, 2)]
        .map(|(probability, seed)| kept(Dropout::new(probability, seed).context(&context), &x));
    assert!(masks[0] != masks[1] && masks[1] != masks[2]);
    assert_eq!(context.stats().misses, 1);
}

#[test]
fn a_probability_must_lie_between_0_and_1() {
    for probability in [-0.1, 1.1, f64::NAN] {
        assert_refused("probability", &[4], |y| {
            Dropout::new(probability, 0).forward(ones(&[4]), y)
        });
    }
}
