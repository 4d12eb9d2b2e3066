//! The owned tensor, and the integers that only copies take.

use std::fmt::Debug;

use onednn::{
    Activation, Concat, DataType, Element, Format, Input, Layout, Output, Recycler, Reorder,
    Result, Tensor, TensorRef,
};
use onednn_test_support::contexts::CONTEXTS;

#[test]
fn a_vector_goes_in_and_comes_out_with_no_copy() -> Result<()> {
    for len in [0, 6, 300_000] {
        let mut values = Vec::with_capacity(len + 5);
        values.resize(len, -1.0_f32);
        let before = (values.as_ptr(), values.capacity());
        let mut tensor = Tensor::from_vec(values, &[2, len / 2])?;
        let copy = tensor.clone();
        Activation::Relu.forward_in_place(&mut tensor)?;
        let values = tensor.into_vec::<f32>()?;
        assert_eq!((values.as_ptr(), values.capacity()), before);
        assert_eq!((&values, copy.into_vec()?), (&vec![0.0; len], vec![-1.0_f32; len]));

        // The memory of a vector may be too loosely aligned to be used again.
        let next = Recycler::new().run(|| {
            drop(Tensor::from_vec(values, &[len])?);
            Tensor::zeros(&[len], DataType::F32)
        })?;
        assert!(next.as_ptr().addr().is_multiple_of(64));
    }
    Ok(())
}

#[test]
fn a_vector_of_another_length_or_type_is_refused() -> Result<()> {
    for len in [5, 7] {
        assert_eq!(
            Tensor::from_vec(vec![0_u8; len], &[2, 3]).unwrap_err().to_string(),
            format!("invalid vector: expected the 6 elements of the dims [2, 3], got {len}")
        );
    }
    let error = Tensor::from_vec(vec![2_u8], &[1])?.into_vec::<bool>().unwrap_err();
    assert_eq!(error.to_string(), "the tensor has element type u8, expected bool");
    Ok(())
}

#[test]
fn a_clone_keeps_the_layout_and_any_tensor_gives_its_values_in_order() -> Result<()> {
    let values = Vec::from_iter(0..60);
    for format in [Format::Plain, Format::ChannelsLast, Format::Blocked8] {
        let layout = Layout::new(&[2, 10, 3], format)?;
        let tensor = TensorRef::new(&values, &[2, 10, 3])?.to_format(format)?;
        let clone = tensor.clone();
        assert_ne!(clone.as_ptr(), tensor.as_ptr());
        drop(tensor);
        assert_eq!((*clone.layout(), clone.into_vec::<i32>()?), (layout, values.clone()));
    }
    Ok(())
}

/// Copies the values into each format and joins them, on every backend.
fn check_copies<T: Element + PartialEq + Debug>(value: impl Fn(u8) -> T) -> Result<()> {
    let values = Vec::from_iter((0..2 * 11 * 9).map(value));
    let x = TensorRef::new(&values, &[2, 11, 9])?;
    for context in CONTEXTS.iter() {
        for format in [Format::Plain, Format::ChannelsLast, Format::Blocked8] {
            let layout = Layout::new(x.dims(), format)?;
            let copy = Reorder::new().context(context).apply(x, layout, T::DATA_TYPE)?;
            assert_eq!(copy.to_vec::<T>()?, values);
            let joined = Concat::new(0).context(context).apply(&[copy.view(), x])?;
            assert_eq!(joined.into_vec::<T>()?, values.repeat(2));
        }
    }
    Ok(())
}

#[test]
fn copies_keep_integers_that_f32_cannot_hold() -> Result<()> {
    let pattern = |i: i32| [i32::MAX - i, i32::MIN + i, 0x7f80_0001][i as usize % 3];
    check_copies(|i| pattern(i.into()))?;
    let mut sums = [1, 1];
    Reorder::new().forward([i32::MAX - 2, i32::MAX], Output::accumulate(&mut sums))?;
    assert_eq!(sums, [i32::MAX - 1, i32::MAX]);
    Ok(())
}

#[test]
fn copies_keep_integers_that_f64_cannot_hold() -> Result<()> {
    let pattern = |i: i64| [i64::MAX - i, i64::MIN + i, 0x7ff0_0000_0000_0001][i as usize % 3];
    check_copies(|i| pattern(i.into()))?;
    let (mut sums, large) = ([1_i64, 1], [i64::MAX - 2, i64::MAX]);
    Reorder::new().forward(large, Output::accumulate(&mut sums))?;
    assert_eq!(sums, [i64::MAX - 1, i64::MAX]);
    assert_eq!(large.tensor()?.to_type(DataType::I32)?.as_slice::<i32>()?, [i32::MAX; 2]);
    Ok(())
}
