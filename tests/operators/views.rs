//! Views: where their elements lie, and what operators do with unusual ones.

use std::mem::MaybeUninit;
use std::thread;

use onednn::{
    Activation, Concat, DataType, Error, Format, Layout, Output, Pass, Reorder, Softmax, Tensor,
    TensorMut, TensorRef,
};
use onednn_catalog::array::{volume, with_dim};
use onednn_catalog::name::{X, Y};
use onednn_catalog::{Array, Arrays, Op, Problem, Views};
use onednn_test_support::contexts::CONTEXTS;
use onednn_test_support::operators::{Arrangement, Fixture};
use onednn_test_support::tensors::values;

use crate::refusals::assert_says;

fn counting(dims: &[usize]) -> Array {
    Array { dims: dims.to_vec(), values: (1..=volume(dims)).map(|count| count as f64).collect() }
}

#[test]
fn named_formats_place_elements_as_onednn_does() -> onednn::Result<()> {
    let offset =
        |format| Ok::<_, Error>(Layout::new(&[2, 19, 3, 5], format)?.offset(&[1, 17, 2, 4]));
    assert_eq!(offset(Format::Plain)?, Some(((19 + 17) * 3 + 2) * 5 + 4));
    assert_eq!(offset(Format::ChannelsLast)?, Some(((3 + 2) * 5 + 4) * 19 + 17));
    assert_eq!(offset(Format::Blocked8)?, Some((((3 + 2) * 3 + 2) * 5 + 4) * 8 + 1));
    assert_eq!(offset(Format::Blocked16)?, Some((((2 + 1) * 3 + 2) * 5 + 4) * 16 + 1));
    Ok(())
}

#[test]
fn narrow_and_permute_keep_each_element_in_every_layout() -> onednn::Result<()> {
    let array = counting(&[3, 19, 4]);
    for arrangement in Arrangement::all() {
        let fixture = Fixture::holding(&array, DataType::F64, &arrangement);
        for (axis, start, len) in [(0, 1, 2), (1, 16, 3), (1, 0, 16), (2, 3, 1), (2, 4, 0)] {
            let shifted = |at: &[usize]| array.at(&with_dim(at, axis, start + at[axis]));
            let part = Array::from_fn(&with_dim(&array.dims, axis, len), shifted);
            assert_eq!(
                fixture.view().narrow(axis as isize, start, len)?.to_vec::<f64>()?,
                part.values
            );
        }
        let permuted =
            Array::from_fn(&[19, 4, 3], |index| array.at(&[index[2], index[0], index[1]]));
        assert_eq!(fixture.view().permute(&[1, 2, 0])?.to_vec::<f64>()?, permuted.values);
    }
    Ok(())
}

#[test]
fn reshape_keeps_the_logical_order_or_refuses() {
    let array = counting(&[2, 12, 2, 3]);
    let targets: [&[usize]; 6] =
        [&[144], &[2, 12, 6], &[1, 2, 12, 1, 3, 2], &[24, 6], &[2, 3, 4, 2, 3], &[2, 12, 2, 3, 1]];
    let allowed = |arrangement: &Arrangement| {
        let fixture = Fixture::holding(&array, DataType::F64, arrangement);
        targets.map(|dims| match fixture.view().reshape(dims) {
            Ok(view) => {
                assert_eq!((view.dims(), &view.to_vec::<f64>().unwrap()), (dims, &array.values));
                true
            }
            Err(error) => !matches!(error, Error::Unsupported { .. }),
        })
    };
    assert_eq!(allowed(&Arrangement::plain()), [true; 6]);
    assert_eq!(allowed(&Arrangement::channels_last()), [false, true, true, false, true, true]);
    assert_eq!(allowed(&Arrangement::gapped()), [false, false, false, false, true, true]);
    assert_eq!(allowed(&Arrangement::blocked(8)), [false, true, true, false, false, true]);
}

#[test]
fn bad_cuts_and_permutations_are_refused() -> onednn::Result<()> {
    let mut tensor = Tensor::zeros(Layout::new(&[2, 19], Format::Blocked8)?, DataType::F32)?;
    assert_says(
        tensor.narrow(1, 8, 3),
        "invalid range: expected cuts between the blocks of 8 on axis 1, got 3 positions from 8",
    );
    assert_says(
        tensor.narrow(0, 1, 2),
        "invalid range: expected a part of the 2 positions of axis 0, got 2 positions from 1",
    );
    assert_says(
        tensor.permute(&[1, 1]),
        "invalid axes: expected a permutation of 0..2, got [1, 1]",
    );
    assert_says(
        tensor.reshape(&[39]),
        "invalid dims: expected 38 elements, as in [2, 19], got [39]",
    );
    assert!(tensor.narrow(0, usize::MAX, 2).is_err());
    assert!(tensor.view_mut().split(1, &[3, 16]).is_err());
    assert!(tensor.view_mut().split(1, &[8, 8]).is_err());
    assert!(tensor.as_mut_slice::<f32>().is_err(), "a slice would reach the padding");
    Ok(())
}

#[test]
fn threads_that_write_the_parts_of_a_split_make_a_concat_needless() -> onednn::Result<()> {
    let parts = [16, 3].map(|len| Fixture::plain(&counting(&[2, len, 5]), DataType::F32));
    let expected = values(&Activation::Sigmoid.apply(Concat::new(1).apply(&parts)?)?);
    for arrangement in Arrangement::all() {
        let mut output = Fixture::new(&[2, 19, 5], DataType::F32, &arrangement);
        let slots = output.view_mut().split(1, &[16, 3])?;
        thread::scope(|scope| {
            for (part, slot) in parts.iter().zip(slots) {
                scope.spawn(move || Activation::Sigmoid.forward(part, slot).unwrap());
            }
        });
        approx::assert_relative_eq!(output.read().values[..], expected[..], max_relative = 1e-6);
        assert!(output.surroundings_are_right());
    }
    Ok(())
}

#[test]
fn inputs_may_broadcast_overlap_and_have_any_stride_along_a_dim_of_one() -> onednn::Result<()> {
    let data: Vec<f32> = (0..200).map(|i| (i as f32).sin()).collect();
    let dims = [4, 1, 35];
    for strides in [[0, 0, 0], [0, 7, 1], [1, 0, 0], [1, 3, 1], [2, usize::MAX, 3], [35, 2, 1]] {
        let x = TensorRef::strided(&data, &dims, &strides)?;
        let element = |index: &[usize]| data[index[0] * strides[0] + index[2] * strides[2]].into();
        let inputs = Arrays::from([(X, Array::from_fn(&dims, element))]);
        for op in [
            Op::softmax(0, false),
            Op::softmax(1, false),
            Op::softmax(2, true),
            Op::Activation(Activation::Tanh),
            Op::Activation(Activation::Relu),
            Op::Reorder,
        ] {
            let problem = Problem::new(op, &dims);
            let expected = problem.reference(Y, &inputs).values;
            for context in CONTEXTS.iter() {
                let mut y = Fixture::new(&dims, DataType::F32, &Arrangement::plain());
                let call = problem.call(Pass::Forward, &Views::from([(X, x)]), context).unwrap();
                call.run(&mut [y.view_mut().into()])?;
                approx::assert_relative_eq!(y.read().values[..], expected[..], max_relative = 5e-6);
            }
        }
    }
    Ok(())
}

#[test]
fn an_owned_tensor_is_aligned_and_its_padding_stays_zero() -> onednn::Result<()> {
    for context in CONTEXTS.iter() {
        let mut tensor = Tensor::zeros(Layout::new(&[2, 3, 2], Format::Blocked8)?, DataType::F32)?;
        // Neither maps 0 to 0.
        Activation::Sigmoid.context(context).forward_in_place(&mut tensor)?;
        Softmax::log(2).context(context).forward_in_place(&mut tensor)?;
        assert!(tensor.as_ptr().addr().is_multiple_of(64));
        // SAFETY: the tensor owns `span` initialised elements, and is borrowed.
        let memory = unsafe {
            std::slice::from_raw_parts(tensor.as_ptr().cast::<f32>(), tensor.layout().span())
        };
        assert!(
            memory
                .chunks(8)
                .all(|block| block[..3].iter().all(|&y| y < 0.0) && block[3..] == [0.0; 5])
        );
    }
    Ok(())
}

#[test]
fn an_overwrite_initialises_elements_and_padding() -> onednn::Result<()> {
    let mut memory = [MaybeUninit::new(f32::NAN); 8];
    Reorder::new().forward(
        TensorRef::new(&[1.0_f32, 2.0], &[1, 2])?,
        Output::uninit(&mut memory, Layout::new(&[1, 2], Format::Blocked8)?)?,
    )?;
    // SAFETY: each element was initialised from the start.
    let memory = memory.map(|element| unsafe { element.assume_init() });
    assert_eq!(memory, [1.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn debug_prints_dims_format_and_type() -> onednn::Result<()> {
    let blocked = Tensor::zeros(Layout::new(&[1, 3, 2, 2], Format::Blocked16)?, DataType::Bf16)?;
    assert_eq!(
        format!("{blocked:?}"),
        "Tensor { dims: [1, 3, 2, 2], format: Blocked16, type: bf16 }"
    );
    let mut data = [0_u8; 8];
    let gapped = TensorMut::strided(&mut data, &[2, 2], &[4, 1])?;
    assert_eq!(
        format!("{gapped:?}"),
        "TensorMut { dims: [2, 2], format: Strided([4, 1]), type: u8 }"
    );
    Ok(())
}
