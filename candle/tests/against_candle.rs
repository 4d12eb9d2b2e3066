//! Results and gradients against candle's own, which it computes in f64.

use std::iter::zip;

use candle_core::{D, DType, Device, Result, Tensor, Var};
use candle_nn::ops;
use onednn_candle as ours;

type Function<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;
type Viewer = fn(&Tensor) -> Result<Tensor>;

const LAYER_TYPES: &[DType] = &[DType::F32, DType::BF16, DType::F16];
const ALL_TYPES: &[DType] = &[DType::F32, DType::BF16, DType::F16, DType::F64];

/// Multiples of 1/16, which every float type holds.
fn random(dims: &[usize], seed: usize) -> Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let values = (0..dims.iter().product()).map(|_: usize| f64::from(rng.i8(-32..=32)) / 16.0);
    Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)
}

/// The result, and the gradient of each input.
fn run(function: Function, shapes: &[&[usize]], view: Viewer, dtype: DType) -> Result<Vec<Tensor>> {
    let variable =
        |(seed, dims): (usize, &&[usize])| Var::from_tensor(&random(dims, seed)?.to_dtype(dtype)?);
    let variables = shapes.iter().enumerate().map(variable).collect::<Result<Vec<_>>>()?;
    let y =
        function(&variables.iter().map(|variable| view(variable)).collect::<Result<Vec<_>>>()?)?;
    let gradients = (&y * random(y.dims(), 9)?.to_dtype(dtype)?)?.backward()?;
    let gradients = variables.iter().map(|variable| gradients.get(variable).unwrap().clone());
    Ok([y].into_iter().chain(gradients).collect())
}

#[track_caller]
fn check(ours: Function, theirs: Function, shapes: &[&[usize]], types: &[DType]) -> Result<()> {
    // The same values in the opposite order of dims, and in the second half of a longer tensor.
    let scattered: Viewer = |x| {
        let (reversed, len) = (Vec::from_iter((0..x.rank()).rev()), x.dim(0)?);
        let doubled = Tensor::cat(&[x, x], 0)?.permute(&reversed[..])?.contiguous()?;
        doubled.permute(reversed)?.narrow(0, len, len)
    };
    let expected = run(theirs, shapes, |x| Ok(x.clone()), DType::F64)?;
    for &dtype in types {
        // candle's gradients of gelu have constants of six digits.
        let tolerance = match dtype {
            DType::BF16 => 2e-2,
            DType::F16 => 3e-3,
            _ => 5e-6,
        };
        for view in [|x: &Tensor| Ok(x.clone()), scattered] {
            for (index, (found, expected)) in
                zip(run(ours, shapes, view, dtype)?, &expected).enumerate()
            {
                assert_eq!((found.dims(), found.dtype()), (expected.dims(), dtype));
                let [found, expected] = [&found, expected]
                    .map(|x| x.to_dtype(DType::F64)?.flatten_all()?.to_vec1::<f64>());
                let (found, expected) = (found?, expected?);
                let bound = tolerance * expected.iter().fold(0.0, |most, x| x.abs().max(most));
                for (found, expected) in zip(found, expected) {
                    assert!(
                        (found - expected).abs() <= bound,
                        "result {index} of {shapes:?} in {dtype:?}: {found}, not {expected}"
                    );
                }
            }
        }
    }
    Ok(())
}

#[test]
fn softmaxes_agree_along_every_dim() -> Result<()> {
    let shapes: &[&[usize]] = &[&[3, 5, 37]];
    for dim in 0..3 {
        check(&|x| ours::softmax(&x[0], dim), &|x| ops::softmax(&x[0], dim), shapes, ALL_TYPES)?;
        check(
            &|x| ours::log_softmax(&x[0], dim),
            &|x| ops::log_softmax(&x[0], dim),
            shapes,
            ALL_TYPES,
        )?;
    }
    Ok(())
}

#[test]
fn both_gelus_agree() -> Result<()> {
    check(&|x| ours::gelu(&x[0]), &|x| x[0].gelu(), &[&[7, 45]], ALL_TYPES)?;
    check(&|x| ours::gelu_erf(&x[0]), &|x| x[0].gelu_erf(), &[&[7, 45]], ALL_TYPES)
}

#[test]
fn layer_norm_agrees() -> Result<()> {
    for dims in [&[2, 5, 37][..], &[37]] {
        check(
            &|x| ours::layer_norm(&x[0], &x[1], &x[2], 0.1),
            &|x| ops::layer_norm_slow(&x[0], &x[1], &x[2], 0.1),
            &[dims, &[37], &[37]],
            LAYER_TYPES,
        )?;
    }
    Ok(())
}

#[test]
fn matmul_agrees_and_broadcasts() -> Result<()> {
    let pairs: [[&[usize]; 2]; 4] = [
        [&[5, 19], &[19, 7]],
        [&[2, 3, 5, 8], &[2, 3, 8, 4]],
        [&[3, 5, 8], &[8, 4]],
        [&[1, 5, 8], &[2, 3, 8, 4]],
    ];
    for shapes in pairs {
        check(
            &|x| ours::matmul(&x[0], &x[1]),
            &|x| x[0].broadcast_matmul(&x[1]),
            &shapes,
            LAYER_TYPES,
        )?;
    }
    Ok(())
}

#[test]
fn conv2d_agrees() -> Result<()> {
    for (padding, stride, dilation, groups) in
        [(0, 1, 1, 1), (1, 2, 1, 1), (2, 1, 2, 2), (1, 1, 1, 4)]
    {
        check(
            &|x| ours::conv2d(&x[0], &x[1], padding, stride, dilation, groups),
            &|x| x[0].conv2d(&x[1], padding, stride, dilation, groups),
            &[&[2, 4, 9, 11], &[8, 4 / groups, 3, 3]],
            LAYER_TYPES,
        )?;
    }
    Ok(())
}

#[test]
fn a_constant_gets_no_gradient() -> Result<()> {
    let x = random(&[1, 2, 3, 3], 0)?.to_dtype(DType::F32)?;
    let kernel = Var::from_tensor(&x)?;
    let gradients = ours::conv2d(&x, &kernel, 0, 1, 1, 1)?.backward()?;
    assert!(gradients.get(&x).is_none());
    let [found, expected] =
        [gradients.get(&kernel).unwrap(), &x].map(|x| x.flatten_all()?.to_vec1::<f32>());
    assert_eq!(found?, expected?);
    Ok(())
}

#[test]
fn broadcast_and_empty_inputs_work() -> Result<()> {
    let ones = Tensor::new(1.0_f32, &Device::Cpu)?.broadcast_as((2, 4))?;
    assert_eq!(ours::softmax(&ones, D::Minus1)?.to_vec2::<f32>()?, [[0.25; 4]; 2]);
    let empty = ones.contiguous()?.narrow(1, 4, 0)?;
    assert_eq!(ours::gelu(&empty)?.dims(), [2, 0]);
    assert_eq!(ours::matmul(&empty, &empty.t()?)?.to_vec2::<f32>()?, [[0.0; 2]; 2]);
    Ok(())
}

#[test]
fn bad_input_is_an_error_that_names_the_cause() -> Result<()> {
    let zeros = |dims: &[usize]| Tensor::zeros(dims, DType::F32, &Device::Cpu).unwrap();
    let (matrix, image) = (zeros(&[2, 3]), zeros(&[1, 1, 3, 3]));
    for (outcome, cause) in [
        (ours::softmax(&matrix, 2), "out of range"),
        (ours::gelu(&matrix.to_dtype(DType::U32)?), "unsupported dtype U32"),
        (ours::matmul(&matrix, &matrix), "has dims [2, 3], expected [3, 3]"),
        (ours::matmul(&matrix, &zeros(&[3])), "rank 2 or more"),
        (ours::matmul(&matrix, &matrix.t()?.to_dtype(DType::F16)?), "unexpected dtype"),
        (ours::layer_norm(&matrix, &zeros(&[2]), &zeros(&[3]), 0.1), "scale has dims [2]"),
        (ours::conv2d(&matrix, &image, 0, 1, 1, 1), "rank 4"),
        (ours::conv2d(&image, &image, 0, 0, 1, 1), "stride"),
        (ours::conv2d(&image, &image, 0, 1, 1, 0), "group count"),
        (ours::conv2d(&image, &image, usize::MAX, 1, 1, 1), "padding"),
        (ours::conv2d(&image, &zeros(&[1, 1, 4, 4]), 0, 1, 1, 1), "one that spans 4"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.lines().next().unwrap().contains(cause), "{cause}: {message}");
    }
    Ok(())
}
