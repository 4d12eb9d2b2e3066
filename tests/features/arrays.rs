use ndarray::{Array, Array3, ArrayD, ArrayView2, ArrayViewD, ArrayViewMutD, array, s};
use onednn::{
    Activation, DataType, Error, Format, Input, Layout, Reorder, Result, Tensor, TensorMut,
    TensorRef,
};

use crate::events::context;

fn cube() -> Array3<f32> {
    Array::from_shape_fn((3, 4, 5), |(i, j, k)| (20 * i + 5 * j + k) as f32 - 30.0)
}

#[test]
fn views_cross_both_ways_without_a_copy() -> Result<()> {
    let cube = cube();
    for view in [
        cube.view().into_dyn(),
        cube.t().into_dyn(),
        cube.slice(s![1.., ..;2, 1..;3]).into_dyn(),
        cube.slice(s![1..2;-1, .., ..;2]).into_dyn(),
        cube.slice(s![1, 2, 3]).into_dyn(),
        cube.broadcast((2, 3, 4, 5)).unwrap().into_dyn(),
    ] {
        let tensor = TensorRef::try_from(view.view())?;
        assert_eq!(tensor.to_vec::<f32>()?, Vec::from_iter(view.iter().copied()));
        let back = ArrayViewD::<f32>::try_from(tensor)?;
        assert_eq!((back.as_ptr(), &back), (view.as_ptr(), &view));
    }
    Ok(())
}

#[test]
fn interleaved_views_are_the_input_and_output_of_one_call() -> Result<()> {
    let mut matrix = array![[-1.0_f32, 9.0, 2.0, 9.0], [3.0, 9.0, -4.0, 9.0]];
    let (even, odd) = matrix.multi_slice_mut((s![.., ..;2], s![.., 1..;2]));
    Activation::Relu.context(&context(1)).forward(even.view(), TensorMut::try_from(odd)?)?;
    assert_eq!(matrix, array![[-1.0, 0.0, 2.0, 2.0], [3.0, 3.0, -4.0, 0.0]]);
    Ok(())
}

#[test]
fn strides_that_are_never_taken_may_be_anything() -> Result<()> {
    let mut data = [1, 2];
    for dims in [[2, 0], [0, 2], [1, 2]] {
        let tensor = TensorMut::strided(&mut data, &dims, &[usize::MAX, 1])?;
        let array = ArrayViewMutD::<i32>::try_from(tensor)?;
        assert_eq!((array.shape(), array.strides()[0]), (&dims[..], 0));
        assert_eq!(TensorMut::try_from(array)?.layout(), &Layout::new(&dims, Format::Plain)?);
    }
    Ok(())
}

#[test]
fn overlapping_rows_can_be_read() -> Result<()> {
    let windows = TensorRef::strided(&[1, 2, 3], &[2, 2], &[1, 1])?;
    assert_eq!(ArrayView2::<i32>::try_from(windows)?, array![[1, 2], [2, 3]]);
    Ok(())
}

#[test]
fn a_reversed_axis_is_refused_by_name() {
    let error = TensorMut::try_from(cube().slice_mut(s![.., ..;-1, ..])).unwrap_err();
    assert!(error.to_string().contains("axis 1 is reversed"), "{error}");
}

#[test]
fn another_type_or_rank_is_refused() -> Result<()> {
    let bytes = Tensor::from_slice(&[2_u8], &[1])?;
    assert!(matches!(ArrayViewD::<bool>::try_from(bytes.view()), Err(Error::DataType { .. })));
    assert!(matches!(ArrayView2::<u8>::try_from(bytes.view()), Err(Error::Invalid { .. })));
    let deep = ArrayD::<u8>::zeros(vec![2; 13]);
    assert!(matches!(TensorRef::try_from(deep.t()), Err(Error::Rank { .. })));
    Ok(())
}

#[test]
fn a_blocked_tensor_becomes_an_array_but_no_view() -> Result<()> {
    let (cube, context) = (cube(), context(1));
    let layout = Layout::new(cube.shape(), Format::Blocked8)?;
    let blocked = Reorder::new().context(&context).apply(&cube, layout, DataType::F32)?;
    assert!(matches!(ArrayViewD::<f32>::try_from(blocked.view()), Err(Error::Unsupported { .. })));
    assert_eq!(Array3::<f32>::try_from(blocked)?, cube);
    Ok(())
}

#[test]
fn values_print_as_those_of_an_array() -> Result<()> {
    let shapes: [&[usize]; 11] = [
        &[],
        &[0],
        &[2, 0, 3],
        &[4],
        &[2, 3],
        &[2, 1, 2, 2],
        &[499],
        &[500],
        &[11, 50],
        &[12, 50],
        &[7, 6, 12],
    ];
    for dims in shapes {
        let values = (0..dims.iter().product()).map(|index: usize| index as f32 / 8.0 - 1.0);
        let array = ArrayD::from_shape_vec(dims, values.collect()).unwrap();
        for array in [array.view(), array.t()] {
            let tensor = array.tensor()?;
            assert_eq!(format!("{tensor}"), format!("{array}"));
            assert_eq!(format!("{tensor:#}"), format!("{array:#}"));
            assert_eq!(format!("{tensor:+7.2}"), format!("{array:+7.2}"));
        }
    }
    let cube = cube();
    let layout = Layout::new(cube.shape(), Format::Blocked8)?;
    let blocked =
        Reorder::new().context(&context(1)).apply(cube.tensor()?, layout, DataType::I64)?;
    assert_eq!(blocked.to_string(), cube.to_string());
    Ok(())
}
