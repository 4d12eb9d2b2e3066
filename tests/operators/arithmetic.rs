//! Arithmetic where the reference says nothing: special values, results, and who runs it.

use std::iter::zip;

use onednn::{Arithmetic, Backend, DataType, Format, Layout, Output, Result, Tensor, TensorRef};
use onednn_catalog::Function;
use onednn_test_support::contexts::{CONTEXTS, shared_context};
use onednn_test_support::operators::is_same;

const SPECIAL: [f32; 9] =
    [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 1.5, -3e38, 3e38, 1e-40];

#[test]
fn every_pair_of_special_values_gives_what_ieee_does() -> Result<()> {
    let unless_nan =
        |a: f32, b: f32, value| if a.is_nan() || b.is_nan() { f32::NAN } else { value };
    let (column, row) = (TensorRef::new(&SPECIAL, &[9, 1])?, TensorRef::new(&SPECIAL, &[9])?);
    for function in Function::ALL {
        let expected = |a: f32, b: f32| match function {
            Function::Add => a + b,
            Function::Subtract => a - b,
            Function::Multiply => a * b,
            Function::Divide => a / b,
            Function::Min => unless_nan(a, b, a.min(b)),
            Function::Max => unless_nan(a, b, a.max(b)),
        };
        // Few elements and many, since their runners differ.
        for repeats in [1, 2_000] {
            let dims = [repeats, 9, 9];
            let [a, b] = [column, row].map(|own| own.broadcast(&dims)?.to_vec::<f32>());
            let (a, b) = (Tensor::from_vec(a?, &dims)?, Tensor::from_vec(b?, &dims)?);
            for (a, b) in [(a.view(), b.view()), (column.broadcast(&dims)?, row)] {
                let y = function.operator().context(shared_context(Backend::Auto)).apply(a, b)?;
                for (index, y) in y.into_vec::<f32>()?.into_iter().enumerate() {
                    let (a, b) = (SPECIAL[index / 9 % 9], SPECIAL[index % 9]);
                    let right = expected(a, b);
                    assert!(is_same(y.into(), right.into()), "{function:?} {a} {b}: {y}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn the_loser_of_a_comparison_gets_no_gradient_even_from_infinity() -> Result<()> {
    let (a, dy, mut da) = ([1.0_f32, 2.0, 3.0], [f32::INFINITY, 8.0, 5.0], [0.0_f32; 3]);
    Arithmetic::max().backward(a, 2.0_f32, dy, &mut da, Output::skip(&[]))?;
    assert_eq!(da, [0.0, 4.0, 5.0]);
    Ok(())
}

#[test]
fn the_gradient_of_a_bias_does_not_drift_over_a_million_rows() -> Result<()> {
    const ROWS: usize = 1 << 20;
    let dy = Tensor::from_vec(vec![0.1_f32; 3 * ROWS], &[ROWS, 3])?;
    for dims in [&[3][..], &[]] {
        let bias = Tensor::zeros(dims, DataType::F32)?;
        let (mut d_bias, dy) = (bias.clone(), dy.view());
        Arithmetic::add().backward(dy, &bias, dy, Output::skip(dy.dims()), &mut d_bias)?;
        let sums = d_bias.into_vec::<f32>()?;
        let expected = f64::from(0.1_f32) * (3 * ROWS / sums.len()) as f64;
        for sum in sums {
            // The bound on 128 terms, the most that are added in f32.
            approx::assert_relative_eq!(f64::from(sum), expected, max_relative = 2_f64.powi(-17));
        }
    }
    Ok(())
}

#[test]
fn a_result_is_no_narrower_than_an_operand_but_for_a_scalar() -> Result<()> {
    use DataType::{Bf16, F16, F32, F64};
    for (a, b, wider) in [(F16, F32, F32), (Bf16, F16, F32), (F32, F64, F64), (Bf16, Bf16, Bf16)] {
        for (ranks, expected) in [([1, 1], wider), ([0, 0], wider), ([1, 0], a), ([0, 1], b)] {
            let zeros = |rank, data_type| Tensor::zeros(&[2][..rank], data_type);
            let (a, b) = (zeros(ranks[0], a)?, zeros(ranks[1], b)?);
            assert_eq!(Arithmetic::add().apply(&a, &b)?.data_type(), expected, "{a:?} and {b:?}");
            assert_eq!(Arithmetic::add().apply(&b, &a)?.data_type(), expected, "{b:?} and {a:?}");
        }
    }
    assert_eq!(Arithmetic::subtract().apply(0.1, [0.0, 1e300])?.as_slice::<f64>()?, [0.1, -1e300]);
    for context in CONTEXTS.iter() {
        let y = Arithmetic::multiply().context(context).apply([3.0_f32], 0.1)?;
        assert_eq!(y.as_slice::<f32>()?, [3.0 * 0.1]);
    }
    Ok(())
}

#[test]
fn a_result_has_the_format_of_the_larger_operand() -> Result<()> {
    let layout = Layout::new(&[2, 3, 4, 5], Format::ChannelsLast)?;
    let image = Tensor::zeros(layout, DataType::Bf16)?;
    let bias = TensorRef::new(&[1.0_f32, 2.0, 3.0], &[3, 1, 1])?;
    for context in CONTEXTS.iter() {
        let y = Arithmetic::subtract().context(context).apply(bias, &image)?;
        assert_eq!((*y.layout(), y.data_type()), (layout, DataType::F32));
        let expected = (0..).map(|index| (index / 20 % 3 + 1) as f32);
        assert!(zip(y.into_vec::<f32>()?, expected).all(|(found, expected)| found == expected));
    }
    Ok(())
}
