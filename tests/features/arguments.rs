//! Every argument and setting takes whatever holds a tensor, and the helpers that make one.

use std::sync::Arc;

use ndarray::{Array1, array, s};
use onednn::primitive::Memory;
use onednn::{
    Activation, Arithmetic, Backend, Concat, DataType, Error, Format, Input, Layout, Operator,
    Output, Pass, Prelu, Reorder, Result, Setting, Softmax, Split, Sum, Tensor, TensorRef, bf16,
};
use onednn_test_support::contexts::{BACKENDS, context};

struct Pair([f32; 2]);

impl Input for Pair {
    fn tensor(&self) -> Result<TensorRef<'_>> {
        self.0.tensor()
    }
}

#[test]
fn an_input_or_a_setting_is_whatever_holds_a_tensor() -> Result<()> {
    fn check<'a>(x: impl Input, bias: impl Setting<'a>) -> Result<()> {
        let y = Softmax::new(0).temperature(0.5).bias(bias).apply(x)?;
        assert_eq!(y.as_slice::<f32>()?, Softmax::new(0).apply([0.0_f32, 3.0])?.as_slice::<f32>()?);
        Ok(())
    }
    let values = vec![0.0_f32, 1.0];
    let (mut owned, array) = (Tensor::from_slice(&values, &[2])?, Array1::from(values.clone()));
    let (view, shared, own) = (values.tensor()?, Arc::new(owned.clone()), Pair([0.0, 1.0]));
    check(&values, &values)?;
    check(&values[..], &values[..])?;
    check([0.0_f32, 1.0], &[0.0_f32, 1.0])?;
    check(view, view)?;
    check(&owned, &owned)?;
    check(owned.clone(), &mut owned)?;
    check(&array, &array)?;
    check(array.view(), array.view())?;
    check(&*array, &*array)?;
    check(&shared, &shared)?;
    check(Memory::try_from(view)?, &Memory::try_from(view)?)?;
    check(&own, own.tensor()?)?;
    check(&own as &dyn Input, &own as &dyn Input)
}

#[test]
fn an_operator_outlives_a_reference_to_its_view() -> Result<()> {
    fn masked(keep: TensorRef<'_>) -> Softmax<'_> {
        let borrowed = &keep;
        Softmax::new(0).mask(borrowed)
    }
    let y = masked([true, false].tensor()?).apply([1.0_f32, 2.0])?;
    assert_eq!(y.as_slice::<f32>()?, [1.0, 0.0]);
    Ok(())
}

#[test]
fn an_output_or_an_in_place_tensor_is_whatever_can_be_written() -> Result<()> {
    let (x, relu) = ([-1.0_f32, 2.0], Activation::Relu);
    let (mut vector, mut owned) = (x.to_vec(), Tensor::from_slice(&x, &[2])?);
    let mut matrix = array![[-1.0_f32, -5.0], [2.0, -5.0]];
    relu.forward_in_place(&mut vector[..])?;
    relu.forward_in_place(&mut owned)?;
    relu.forward_in_place(&mut matrix.column_mut(0))?;
    relu.forward(x, matrix.column_mut(1))?;
    relu.forward(x, Output::accumulate(&mut vector))?;
    assert_eq!((owned.as_slice::<f32>()?, &vector[..]), (&[0.0, 2.0][..], &[0.0, 4.0][..]));
    assert_eq!(matrix, array![[0.0, 0.0], [2.0, 2.0]]);

    let mut fresh = [std::mem::MaybeUninit::<f32>::uninit(); 2];
    let unread = Output::uninit(&mut fresh, Layout::new(&[2], Format::Plain)?)?;
    assert!(matches!(relu.forward(x, Output::accumulate(unread)), Err(Error::Invalid { .. })));
    Ok(())
}

#[test]
fn a_list_is_of_whatever_holds_a_tensor() -> Result<()> {
    let (owned, array) = (Tensor::from_slice(&[1.0_f32], &[1])?, array![2.0_f32]);
    let mixed: [&dyn Input; 3] = [&owned, &array, &[3.0_f32]];
    assert_eq!(Concat::new(0).apply(&mixed)?.as_slice::<f32>()?, [1.0, 2.0, 3.0]);
    assert_eq!(Sum::new().apply(&[&owned, &owned])?.as_slice::<f32>()?, [2.0]);
    let mut parts = [[0.0_f32], [0.0]];
    Split::new(0).forward([4.0_f32, 5.0], &mut parts)?;
    assert_eq!(parts, [[4.0], [5.0]]);
    Ok(())
}

#[test]
fn an_array_without_a_view_gets_one_error_wherever_it_stands() {
    let (mut array, mut y) = (array![1.0_f32, 2.0], [7.0_f32; 2]);
    let softmax = Softmax::new(0);
    let expected = softmax.forward(array.slice(s![..;-1]), &mut y);
    assert!(matches!(expected, Err(Error::Unsupported { .. })));
    assert_eq!(softmax.bias(array.slice(s![..;-1])).forward(&array, &mut y), expected);
    assert_eq!(softmax.forward(y, array.slice_mut(s![..;-1])), expected);
    assert_eq!(softmax.forward_in_place(&mut array.slice_mut(s![..;-1])), expected);
    assert_eq!((y, array), ([7.0; 2], array![1.0, 2.0]));
}

#[test]
fn a_bare_number_never_selects_the_f64_code() -> Result<()> {
    // This backend refuses f64, so a call that it takes has run in f32.
    let onednn = context(Backend::OneDnn, 1);
    let (multiply, x) = (Arithmetic::multiply().context(&onednn), [-3.0_f32, 3.0]);
    let (expected, mut y) = (x.map(|x| x * 0.1), [0.0_f32; 2]);
    multiply.forward(0.1, x, &mut y)?;
    assert_eq!(y, expected);
    y = x;
    multiply.forward_in_place(&mut y, 0.1)?;
    assert_eq!(y, expected);
    multiply.forward(x, 0.1.tensor()?.broadcast(&[2])?, &mut y)?;
    assert_eq!(y, expected);
    Prelu::new().context(&onednn).forward(x, 0.1, &mut y)?;
    assert_eq!(y, [expected[0], 3.0]);
    assert_eq!(multiply.apply(3.0_f32, 0.1)?.as_slice::<f32>()?, [expected[1]]);
    assert_eq!(multiply.apply(0.1.tensor()?.broadcast(&[2])?, x)?.as_slice::<f32>()?, expected);

    let inputs = [x.tensor()?, 0.5.tensor()?];
    let plan = multiply.plan(Pass::Forward, &inputs, &[(&mut y).into()])?;
    plan.run(&inputs, &mut [(&mut y).into()])?;
    assert_eq!(y, [-1.5, 1.5]);
    Ok(())
}

#[test]
fn a_bare_number_keeps_its_digits_beside_f64_or_integers() -> Result<()> {
    let (mut wide, mut integer) = ([0.0_f64], [0_i64; 8]);
    Arithmetic::multiply().forward([1.0_f32], 0.1, &mut wide)?;
    assert_eq!(wide, [0.1]);
    Reorder::new().forward(1e15.tensor()?.broadcast(&[8])?, &mut integer)?;
    assert_eq!(integer, [1_000_000_000_000_000; 8]);
    Ok(())
}

#[test]
fn u32_serves_as_lengths_and_copies() -> Result<()> {
    let x = Tensor::from_vec(vec![0.0_f32, 1.0, 2.0, 3.0], &[2, 2])?;
    let rows = Softmax::new(1);
    let by_i32 = rows.lengths(&[1, 2]).apply(&x)?;
    assert_eq!(rows.lengths(&[1_u32, 2]).apply(&x)?.as_slice::<f32>()?, by_i32.as_slice::<f32>()?);
    assert!(rows.lengths(&[u32::MAX]).apply(&x).unwrap_err().to_string().contains("4294967295"));

    for backend in BACKENDS {
        let joined = Concat::new(0).context(&context(backend, 1)).apply(&[[u32::MAX], [1]])?;
        assert_eq!(joined.to_string(), "[4294967295, 1]");
    }
    let saturated = [-1.0, 2.5, 1e10].tensor()?.to_type(DataType::U32)?;
    assert_eq!(saturated.as_slice::<u32>()?, [0, 2, u32::MAX]);
    assert_eq!(saturated.to_type(DataType::I64)?.as_slice::<i64>()?, [0, 2, u32::MAX.into()]);
    let many = Tensor::from_vec(vec![u32::MAX; 200_000], &[200_000])?.to_type(DataType::F32)?;
    assert_eq!(many.as_slice::<f32>()?, vec![u32::MAX as f32; 200_000]);
    Ok(())
}

#[test]
fn select_and_transpose_find_each_element_in_every_format() -> Result<()> {
    let dims = [2, 11, 3];
    let array = ndarray::Array::from_iter(0..66).into_shape_with_order(dims).unwrap();
    for format in [Format::Plain, Format::ChannelsLast, Format::Blocked8] {
        let x = array.tensor()?.to_format(format)?;
        for (axis, dim) in (0..).zip(dims) {
            for index in 0..dim {
                let expected = array.index_axis(ndarray::Axis(axis as usize), index);
                let from_end = x.select(axis - 3, index as isize - dim as isize)?;
                assert_eq!(x.select(axis, index)?.to_vec::<i32>()?, expected.flatten().to_vec());
                assert_eq!(
                    Sum::new().apply(&[from_end.to_type(DataType::F32)?])?.to_string(),
                    expected.to_string()
                );
            }
            assert!(x.select(axis, dim).is_err() && x.select(axis, -1 - dim as isize).is_err());
        }
        let swapped = array.view().permuted_axes([0, 2, 1]).flatten().to_vec();
        assert_eq!(x.transpose(-1, 1)?.to_vec::<i32>()?, swapped);
        assert_eq!(x.permute(&[0, -1, -2])?.to_vec::<i32>()?, swapped);
        assert!(x.permute(&[0, -1, 2]).is_err() && x.permute(&[0, 1, usize::MAX]).is_err());
        assert!(matches!(x.transpose(0, 3), Err(Error::Axis { .. })));
    }
    Ok(())
}

#[test]
fn writing_a_selected_channel_leaves_its_block_alone() -> Result<()> {
    let mut x = Tensor::from_vec(vec![-1.0_f32; 6], &[1, 3, 2])?.to_format(Format::Blocked8)?;
    Activation::Relu.forward_in_place(&mut x.view_mut().select(1, 1)?)?;
    assert_eq!(x.to_vec::<f32>()?, [-1.0, -1.0, 0.0, 0.0, -1.0, -1.0]);
    Ok(())
}

#[test]
fn new_tensors_take_their_dims_type_and_format_from_a_model() -> Result<()> {
    let image = Tensor::from_vec(vec![1.5_f32; 24], &[2, 3, 4])?.to_format(Format::ChannelsLast)?;
    let halves = image.narrow(2, 0, 2)?.to_type(DataType::Bf16)?;
    assert_eq!(halves.to_vec::<bf16>()?, [bf16::from_f32(1.5); 12]);
    let zeros = Tensor::zeros_like(&halves)?;
    assert_eq!(zeros.to_vec::<bf16>()?, [bf16::ZERO; 12]);
    assert_eq!(zeros.layout(), &Layout::new(&[2, 3, 2], Format::ChannelsLast)?);
    assert_eq!(Tensor::zeros(image.dims(), DataType::U8)?.as_slice::<u8>()?, [0; 24]);
    assert_eq!(Tensor::zeros(&[], DataType::I32)?.as_slice::<i32>()?, [0]);
    Ok(())
}

#[test]
fn bytes_need_no_alignment_but_must_be_just_the_elements() -> Result<()> {
    let bytes = [[0xff].as_slice(), &1.5_f32.to_le_bytes(), &(-2.0_f32).to_le_bytes()].concat();
    let x = Tensor::from_le_bytes(&bytes[1..], &[2, 1], DataType::F32)?;
    assert_eq!((x.dims(), x.as_slice::<f32>()?), (&[2, 1][..], &[1.5, -2.0][..]));
    let refusal = |bytes: &[u8], dims: &[usize], data_type| {
        Tensor::from_le_bytes(bytes, dims, data_type).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(&bytes, &[2], DataType::F32),
        "invalid bytes: expected the 8 bytes of f32 with the dims [2], got 9"
    );
    assert!(refusal(&[1, 2], &[2], DataType::Bool).contains("0 or 1"));
    assert!(refusal(&[], &[1 << 62], DataType::F32).contains("overflows"));
    Ok(())
}

#[test]
fn output_layouts_refuses_what_it_cannot_know() -> Result<()> {
    let x = [1.0_f32].tensor()?;
    assert!(matches!(
        Prelu::new().output_layouts(Pass::Backward, &[x]),
        Err(Error::Invalid { .. })
    ));
    assert!(matches!(Sum::new().output_layouts(Pass::Forward, &[]), Err(Error::Invalid { .. })));
    for (operator, pass) in
        [(&Split::new(0) as &dyn Operator, Pass::Forward), (&Softmax::new(0), Pass::Backward)]
    {
        assert!(matches!(operator.output_layouts(pass, &[x]), Err(Error::Unsupported { .. })));
    }
    Ok(())
}

#[cfg(feature = "layers")]
#[test]
fn a_factor_that_looks_transposed_is_named_as_such() -> Result<()> {
    let zeros = |dims: &[usize]| Tensor::zeros(dims, DataType::F32);
    let (x, wide, tall) = (zeros(&[2, 3])?, zeros(&[5, 3])?, zeros(&[3, 5])?);
    let says_so = |outcome: Result<Tensor>| outcome.unwrap_err().to_string().contains("transposed");
    assert!(says_so(onednn::Matmul::new().apply(&x, &wide)));
    assert!(says_so(onednn::Linear::new().apply(&x, &tall)));
    assert!(!says_so(onednn::Matmul::new().apply(&x, zeros(&[5, 4])?)));
    assert!(!says_so(onednn::Matmul::new().apply(zeros(&[2, 2, 3])?, zeros(&[4, 3, 3])?)));
    assert_eq!(onednn::Linear::new().bias(&0.5).apply(&x, &wide)?.to_vec::<f32>()?, [0.5; 10]);
    Ok(())
}
