//! Each limit on size: just inside it the result is right, and past it the call is refused.

use std::fmt::Debug;
use std::iter::{repeat_with, zip};

use onednn::primitive::{self, FormatTag, MemoryDesc, Operation};
use onednn::{
    Backend, Concat, DataType, Error, Layout, Output, Prelu, Result, Softmax, Split, Sum, Tensor,
    TensorMut, TensorRef,
};
use onednn_test_support::contexts::{BACKENDS, context};
use onednn_test_support::process::isolated;
use onednn_test_support::tensors::zeros;

use crate::samples::{sample, softmax};

#[track_caller]
pub fn assert_unsupported<T: Debug>(result: Result<T>, words: &str) {
    let has_words = |error: &Error| error.to_string().contains(words);
    let is_refused = matches!(&result, Err(error @ Error::Unsupported { .. }) if has_words(error));
    assert!(is_refused, "{result:?}");
}

/// Joins `count` parts of one to three columns, and splits them again.
pub fn check_many_parts(backend: Backend, count: usize) -> Result<()> {
    let context = context(backend, 2);
    let widths = || (0..count).map(|part| 1 + part % 3);
    let total: usize = widths().sum();
    let expected: Vec<_> = (0..2 * total).map(|index| index as f32).collect();
    let mut end = 0;
    let columns_of = |width| {
        end += width;
        [&expected[end - width..end], &expected[total + end - width..total + end]].concat()
    };
    let parts: Vec<_> = widths().map(columns_of).collect();

    let views = parts.iter().map(|part| TensorRef::new(part, &[2, part.len() / 2]));
    let joined = Concat::new(1).context(&context).apply(&views.collect::<Result<Vec<_>>>()?)?;
    assert!(joined.as_slice::<f32>()? == expected, "joining on {backend}");

    let mut copies: Vec<_> = widths().map(|width| vec![-1.0_f32; 2 * width]).collect();
    let outputs = zip(&mut copies, widths()).map(|(part, width)| TensorMut::new(part, &[2, width]));
    Split::new(1).context(&context).forward(&joined, outputs.map(Result::unwrap))?;
    assert!(copies == parts, "splitting on {backend}");
    Ok(())
}

#[test]
fn a_hundred_thousand_parts_are_joined_and_split() -> Result<()> {
    BACKENDS.into_iter().try_for_each(|backend| check_many_parts(backend, 100_000))
}

#[test]
fn endless_outputs_and_over_a_million_inputs_are_refused() {
    isolated(|| {
        let x = TensorRef::new(&[1.0_f32], &[1]).unwrap();
        let endless = repeat_with(|| Output::skip(&[0])).zip(0..).map(|(output, index)| {
            assert!(index < 2 << 20, "the outputs are drawn without end");
            output
        });
        assert_unsupported(Split::new(0).forward(x, endless), "1048576 tensors");
        assert_unsupported(Sum::new().apply(&vec![x; 1 << 20]), "1048576 tensors");
    });
}

#[test]
fn blockings_that_would_shatter_a_sum_are_refused() -> Result<()> {
    let ones = [1.0_f32; 64];
    let sum_over = |rank: usize| {
        let (dims, mut terms) = (vec![64; rank], Vec::new());
        for (axis, size) in (0..rank as isize).flat_map(|axis| [(axis, 2), (axis, 64)]) {
            let layout = Layout::blocked(&dims, &vec![0; rank], axis, size)?;
            terms.push(TensorRef::with_layout(&ones, layout)?);
        }
        let mut sum = vec![0.0_f32; dims.iter().product()];
        Sum::new().forward(&terms, TensorMut::new(&mut sum, &dims)?)?;
        Ok(sum.iter().all(|&sum| sum == terms.len() as f32))
    };
    assert!(sum_over(2)?);
    assert_unsupported(sum_over(4), "pieces");
    Ok(())
}

#[test]
fn parts_that_need_thousands_of_primitives_leave_onednn() -> Result<()> {
    const COUNT: usize = 4_200;
    let data: Vec<_> = (0..COUNT + 2).map(|index| index as f32).collect();
    let parts = (2..COUNT + 2).map(|stride| TensorRef::strided(&data, &[2], &[stride]));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let join = |backend| Concat::new(0).context(&context(backend, 1)).apply(&parts);

    assert_unsupported(join(Backend::OneDnn), "4096 different primitives");
    let expected: Vec<_> = data[2..].iter().flat_map(|&last| [0.0, last]).collect();
    assert!(join(Backend::Auto)?.as_slice::<f32>()? == expected);
    Ok(())
}

/// The largest error of `found`, relative to each element.
fn error_of(found: &Tensor, expected: impl Fn(usize) -> f64) -> f64 {
    let errors = found.as_slice::<f32>().unwrap().iter().enumerate();
    errors.map(|(index, &y)| (f64::from(y) / expected(index) - 1.0).abs()).fold(0.0, f64::max)
}

#[test]
fn a_softmax_lane_that_would_drift_in_onednn_is_refused_there_and_right_elsewhere() -> Result<()> {
    const LIMIT: usize = 1 << 20;
    for lanes in [1, 2] {
        let x: Vec<_> =
            (0..(LIMIT + 1) * lanes).map(|index| sample(index / lanes) as f32).collect();
        let error = |backend, len| {
            let x = TensorRef::new(&x, &[len, lanes])?;
            let y = Softmax::new(0).context(&context(backend, 2)).apply(x)?;
            let expected = softmax((0..len).map(sample), 1);
            Ok(error_of(&y, |index| expected[index / lanes]))
        };
        assert!(error(Backend::OneDnn, LIMIT)? < 1e-3);
        assert_unsupported(error(Backend::OneDnn, LIMIT + 1), "would drift");
        assert!(error(Backend::Auto, LIMIT + 1)? < 1e-6);
    }
    let desc = MemoryDesc::new(&[LIMIT + 1], DataType::F32, FormatTag::A)?;
    let backward =
        Operation::softmax_backward(primitive::SoftmaxAlgorithm::Log, &desc, &desc, &desc, 0);
    assert_unsupported(context(Backend::OneDnn, 1).primitive(&backward), "would drift");
    Ok(())
}

#[test]
fn the_gradient_of_a_slope_that_over_a_million_elements_share_does_not_drift() -> Result<()> {
    let dims = [(1 << 20) + 1, 2];
    let x = TensorRef::strided(&[-1.0_f32], &dims, &[0, 0])?;
    let dy = TensorRef::strided(&[0.7_f32], &dims, &[0, 0])?;
    let slope = TensorRef::new(&[0.5_f32; 2], &[1, 2])?;
    for backend in BACKENDS {
        let (context, mut d_slope) = (context(backend, 2), zeros(&[1, 2]));
        Prelu::new().context(&context).backward(x, slope, dy, Output::skip(&dims), &mut d_slope)?;
        let error = error_of(&d_slope, |_| -0.7 * dims[0] as f64);
        assert!(error < 1e-4, "off by {error} on {backend}");
    }
    Ok(())
}
