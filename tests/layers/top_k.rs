//! The order of top-k and argmax, and what they refuse.

use onednn::DataType::{Bf16, F16, F32, I64};
use onednn::{ArgMax, Backend, Output, Result, Tensor, TopK};
use onednn_test_support::contexts::context;
use onednn_test_support::tensors::{ones, values};

use crate::refusals::assert_refused;

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

fn indices(top: TopK<'_>, x: &[f32]) -> Vec<i64> {
    top.apply(x).unwrap().1.into_vec().unwrap()
}

#[test]
fn the_first_of_equal_elements_comes_first() {
    let x = [1.0, 3.0, -0.0, 3.0, 0.0, 1.0, -0.0];
    assert_eq!(indices(TopK::new(7, 0), &x), [1, 3, 0, 5, 2, 4, 6]);
    assert_eq!(indices(TopK::new(3, 0), &x), [1, 3, 0]);
    assert_eq!(indices(TopK::new(4, 0).smallest(), &x), [2, 4, 6, 0]);
}

#[test]
fn nan_of_either_sign_is_the_largest() {
    let x = [INFINITY, -NAN, -INFINITY, NAN, 0.0];
    assert_eq!(indices(TopK::new(5, 0), &x), [1, 3, 0, 4, 2]);
    assert_eq!(indices(TopK::new(5, 0).smallest(), &x), [2, 4, 0, 1, 3]);
    assert_eq!(indices(TopK::new(2, 0), &[-INFINITY; 3]), [0, 1]);
    assert_eq!(indices(TopK::new(2, 0).smallest(), &[NAN; 3]), [0, 1]);
    assert_eq!(values(&ArgMax::new(0).apply(x).unwrap()), [1.0]);
}

/// The best elements lie in different lanes of a vector, and in the shares of different threads.
#[test]
fn ties_far_apart_in_a_vocabulary_keep_their_order() -> Result<()> {
    const BEST: [usize; 4] = [1_007, 1_009, 75_000, 151_935];
    let context = context(Backend::Auto, 3);
    for (best, data_type) in [(2.0, F32), (2.0, Bf16), (NAN, F32), (NAN, F16)] {
        let mut x = vec![1.0; 151_936];
        BEST.iter().for_each(|&at| x[at] = best);
        let x = Tensor::from_vec(x, &[1, 151_936])?.to_type(data_type)?;
        let (_, found) = TopK::new(6, 1).context(&context).apply(&x)?;
        assert_eq!(values(&found), [&BEST.map(|at| at as f64)[..], &[0.0, 1.0]].concat());
        assert_eq!(values(&ArgMax::new(1).context(&context).apply(&x)?), [BEST[0] as f64]);
    }
    Ok(())
}

#[test]
fn an_axis_that_is_too_short_or_missing_is_refused() {
    let top = |k, axis, values: Output<'_>| {
        TopK::new(k, axis).forward(ones(&[2, 3]), values, &mut Tensor::zeros(&[2, k], I64)?)
    };
    assert_refused("4", &[2, 4], |values| top(4, 1, values));
    assert_refused("axis 2 is out of range", &[2, 1], |values| top(1, 2, values));
    assert_refused("[2, 3], expected [2, 2]", &[2, 3], |values| top(2, 1, values));
    assert_refused("[2, 0]", &[], |_| ArgMax::new(1).apply(ones(&[2, 0])).map(drop));
    assert_refused("element type f32", &[2], |it| ArgMax::new(1).forward(ones(&[2, 3]), it));
}

#[test]
fn the_gradient_refuses_an_index_out_of_range_with_nothing_written() {
    for bad in [5, -1] {
        let cause = bad.to_string();
        assert_refused(&cause, &[5], |dx| TopK::new(2, 0).backward([0, bad], ones(&[2]), dx));
    }
}
