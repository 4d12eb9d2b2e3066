//! Long sums, on the inputs that make f32 drift most: equal terms, and terms too small to change the total.

use onednn::{Backend, Context, Output, Prelu, Result, Softmax, Sum, Tensor, TensorMut, TensorRef};
use onednn_test_support::contexts::context;

/// As in `docs/limits.md`.
const BOUND: f64 = 3e-5;

/// One thread keeps lanes whole for longest, and three cut them into chunks.
fn contexts() -> [Context; 2] {
    [1, 3].map(|threads| context(Backend::Auto, threads))
}

fn assert_close(found: f32, expected: f64, label: std::fmt::Arguments<'_>) {
    let error = (f64::from(found) / expected - 1.0).abs();
    assert!(error <= BOUND, "{found} is off by {error:.1e} {label}");
}

/// The length of the lanes, and how many lie side by side.
const LONG_LANES: [[usize; 2]; 6] =
    [[1 << 20, 2], [151_936, 2], [500_001, 1], [170_001, 3], [8_191, 65], [40_000, 33]];

fn long_lanes() -> impl Iterator<Item = (&'static [usize; 2], Context)> {
    LONG_LANES.iter().flat_map(|dims| contexts().map(|context| (dims, context)))
}

#[test]
fn a_softmax_does_not_drift() -> Result<()> {
    for (dims @ [len, lanes], context) in long_lanes() {
        for (first, rest) in [(16.64_f32, 0.0), (0.0, 0.0), (0.3, 0.0), (0.0, -0.357)] {
            let mut x = vec![rest; len * lanes];
            x[..*lanes].fill(first);
            let x = TensorRef::new(&x, dims)?;
            let sum = 1.0 + (len - 1) as f64 * (f64::from(rest) - f64::from(first)).exp();

            let label = format_args!("for {first} before {rest} in {dims:?}");
            let y = Softmax::new(0).context(&context).apply(x)?;
            assert_close(y.as_slice::<f32>()?[0], 1.0 / sum, label);
            let log_y = Softmax::log(0).context(&context).apply(x)?;
            assert_close(log_y.as_slice::<f32>()?[0].exp(), 1.0 / sum, label);
        }
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_softmax_does_not_drift() -> Result<()> {
    for (dims @ [len, lanes], context) in long_lanes() {
        let [y, dy, mut dx] = [1.0, 0.7, 0.0_f32].map(|value| vec![value; len * lanes]);
        let (y, dy) = (TensorRef::new(&y, dims)?, TensorRef::new(&dy, dims)?);
        for (softmax, factor) in [(Softmax::new(0), 1.0), (Softmax::log(0), 1_f64.exp())] {
            softmax.context(&context).backward_from_output(
                y,
                dy,
                TensorMut::new(&mut dx, dims)?,
            )?;
            let expected = f64::from(0.7_f32) * (1.0 - factor * *len as f64);
            assert_close(dx[0], expected, format_args!("in {dims:?}"));
        }
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_shared_slope_does_not_drift() -> Result<()> {
    let [x, dy] = [-1.0, 0.7_f32].map(|value| vec![value; 1 << 20]);
    for (dims, slopes) in [([1 << 19, 2], 1), ([1 << 19, 2], 2), ([1 << 14, 64], 64)] {
        let (x, dy) = (TensorRef::new(&x, &dims)?, TensorRef::new(&dy, &dims)?);
        let [slope, mut d_slope] = [0.5, 0.0_f32].map(|value| vec![value; slopes]);
        for context in contexts() {
            let prelu = Prelu::new().context(&context);
            prelu.backward(x, &slope, dy, Output::skip(&dims), &mut d_slope)?;
            let expected = f64::from(-0.7_f32) * f64::from(1 << 20) / slopes as f64;
            assert_close(d_slope[0], expected, format_args!("for {slopes} slopes"));
        }
    }
    Ok(())
}

#[test]
fn a_sum_of_many_tensors_does_not_drift() -> Result<()> {
    for count in [128, 129, 16_385, 40_000] {
        let terms = vec![[0.7_f32; 3]; count];
        let mut in_place = Tensor::from_slice(&[0.7_f32; 3], &[3])?;
        Sum::new().forward_in_place(&mut in_place, &terms[1..])?;
        for sum in [Sum::new().apply(&terms)?, in_place] {
            let expected = f64::from(0.7_f32) * count as f64;
            assert_close(sum.as_slice::<f32>()?[2], expected, format_args!("for {count} terms"));
        }
    }
    Ok(())
}
