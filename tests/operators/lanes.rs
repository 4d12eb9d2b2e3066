//! Each way in which the softmax kernel walks its lanes has loops of its own, by type and request.

use onednn::{Activation, Backend, DataType, Softmax, Tensor, TensorRef, bf16};
use onednn_catalog::{Op, Reduction, SoftmaxOp};
use onednn_test_support::contexts::shared_context;
use onednn_test_support::operators::{Arrangement, Case, Request};

/// For each width of vector: one short row; rows that share a vector, lie side by side and go alone;
/// interleaved lanes; and columns.
const SHAPES: [&[usize]; 12] = [
    &[1, 10],
    &[35, 2],
    &[19, 7],
    &[5, 16],
    &[5, 40],
    &[5, 77],
    &[3, 256],
    &[3, 601],
    &[2, 30, 3],
    &[2, 9, 16],
    &[2, 5, 23],
    &[2, 9, 150],
];

fn check_every_type_and_request(op: &Op, dims: &[usize], arrangement: &Arrangement) {
    for data_type in [DataType::F32, DataType::Bf16, DataType::F16] {
        for pass in op.passes() {
            for request in [Request::Overwrite, Request::Accumulate] {
                let case = Case::new(op, pass, dims).typed(data_type).request(request);
                let case = case.arranged(arrangement, arrangement);
                assert!(case.check(shared_context(Backend::Native)).is_some());
            }
        }
    }
}

fn check_every_variant(dims: &[usize], arrangement: &Arrangement) {
    let check = |softmax| check_every_type_and_request(&Op::Softmax(softmax), dims, arrangement);
    for (mask, lengths) in [(None, None), (Some(0), None), (None, Some(0)), (Some(0), Some(0))] {
        let limited = |is_log| SoftmaxOp { mask, lengths, ..SoftmaxOp::new(1, is_log) };
        check(limited(false));
        check(limited(true));
        check(SoftmaxOp { temperature: 0.7, ..limited(false) });
        check(SoftmaxOp { causal: Some(dims[1] / 3), ..limited(false) });
    }
    for is_log in [false, true] {
        let plain = SoftmaxOp::new(1, is_log);
        check(SoftmaxOp { bias: Some(0), ..plain });
        check(SoftmaxOp { temperatures: Some(0), ..plain });
        let cooled = SoftmaxOp { temperature: 0.7, temperatures: Some(0), ..plain };
        check(SoftmaxOp { causal: Some(0), bias: Some(1), ..cooled });
    }
    check_every_type_and_request(&Op::loss(1, Reduction::Sum, 0.2), dims, arrangement);
}

#[test]
fn every_walk_matches_the_reference_in_every_type_and_request() {
    SHAPES.iter().for_each(|dims| check_every_variant(dims, &Arrangement::plain()));
    for block in [8, 16, 64] {
        for channels in [5, 16, 27, 48, 125] {
            check_every_variant(&[2, channels, 11], &Arrangement::blocked(block));
        }
    }
}

#[test]
fn masked_places_are_zero_beside_nan_and_in_lanes_with_nothing_kept() -> onednn::Result<()> {
    for dims in &SHAPES[1..] {
        let (len, inner) = (dims[1], dims.get(2).copied().unwrap_or(1));
        let places = || (0..dims.iter().product()).map(|i| (i / inner / len, i / inner % len));
        // Row 0 keeps nothing, and row 1 keeps a NaN. Every masked place holds one.
        let is_kept = |(row, position): (usize, usize)| row > 0 && position % 2 == 0;
        let keep: Vec<_> = places().map(is_kept).collect();
        let x: Vec<_> = places()
            .map(|place| if is_kept(place) && place != (1, 0) { 3.0 } else { f32::NAN })
            .collect();

        let (keep, x) = (TensorRef::new(&keep, dims)?, TensorRef::new(&x, dims)?);
        let y = Softmax::new(1).mask(keep).apply(x)?;
        for (place, &y) in places().zip(y.as_slice::<f32>()?) {
            match place {
                _ if !is_kept(place) => assert_eq!(y.to_bits(), 0, "{place:?} of {dims:?}"),
                (1, _) => assert!(y.is_nan(), "{place:?} of {dims:?}"),
                _ => approx::assert_relative_eq!(y, 1.0 / len.div_ceil(2) as f32),
            }
        }
    }
    Ok(())
}

#[test]
fn no_payload_rounds_a_bf16_nan_into_a_number() -> onednn::Result<()> {
    let native = shared_context(Backend::Native);
    for bits in [0x7fff, 0xffff, 0x7f81, 0xff81] {
        for dims in SHAPES {
            let nans = vec![bf16::from_bits(bits); dims.iter().product()];
            let x = TensorRef::new(&nans, dims)?;
            let mut dx = Tensor::from_slice(&nans, dims)?;
            Softmax::log(1).context(native).backward_from_output(x, x, dx.view_mut())?;
            let results = [
                Softmax::new(1).context(native).apply(x)?,
                Softmax::log(1).context(native).apply(x)?,
                Activation::Relu.context(native).apply(x)?,
                Activation::LeakyRelu(0.1).context(native).apply(x)?,
                dx,
            ];
            for y in results {
                assert!(y.as_slice::<bf16>()?.iter().all(|y| y.is_nan()), "{bits:#x} in {dims:?}");
            }
        }
    }
    Ok(())
}
