//! The norms, on one buffer.

use onednn::primitive::{Argument, Memory, Normalization, Operation, Role};
use onednn::{BatchNorm, DataType, LayerNorm, Result, RmsNorm, Tensor, TensorMut, TensorRef};
use onednn_test_support::array::Array;
use onednn_test_support::operators::{Arrangement, Fixture};
use onednn_test_support::primitive::{execute, primitive, row_major, stream};

fn values(len: usize) -> Vec<f32> {
    Vec::from_iter((0..len).map(|index| (index * 7 % 23) as f32 / 4.0))
}

fn assert_same_in_place(
    apart: impl Fn(&TensorRef<'_>, &mut TensorMut<'_>) -> Result<()>,
    in_place: impl Fn(&mut TensorMut<'_>) -> Result<()>,
) {
    let dims = vec![2, 19, 3, 19];
    let x =
        Array { values: values(dims.iter().product()).into_iter().map(f64::from).collect(), dims };
    for data_type in [DataType::F32, DataType::Bf16, DataType::F16] {
        for arrangement in Arrangement::all() {
            let [mut first, mut second] =
                [(); 2].map(|()| Fixture::holding(&x, data_type, &arrangement));
            apart(&first.view(), &mut second.view_mut()).unwrap();
            in_place(&mut first.view_mut()).unwrap();
            assert_eq!(first.read().values, second.read().values, "{data_type}, {arrangement:?}");
            assert!(first.surroundings_are_right());
        }
    }
}

#[test]
fn an_operator_gives_the_same_in_place() {
    let vector = Tensor::from_slice(&values(19), &[19]).unwrap();
    let vector = &vector.view();
    let batch = BatchNorm::new(0.5).scale(vector).shift(vector);
    assert_same_in_place(
        |x, y| batch.forward(x, vector, vector, y),
        |x| batch.forward_in_place(x, vector, vector),
    );
    for layer in [LayerNorm::new(0.5).scale(vector), LayerNorm::new(0.5).last_axes(3)] {
        assert_same_in_place(|x, y| layer.forward(x, y), |x| layer.forward_in_place(x));
    }
    let rms = RmsNorm::new(0.5).scale(vector);
    assert_same_in_place(|x, y| rms.forward(x, y), |x| rms.forward_in_place(x));
}

#[test]
fn a_primitive_gives_the_same_in_place() {
    for norm in [Normalization::batch, Normalization::layer, Normalization::rms] {
        let (desc, mut x, mut y) = (row_major(&[5, 19]), values(95), vec![0.0_f32; 95]);
        let forward = primitive(&Operation::normalization_forward(norm(0.5), &desc, &desc));
        execute(&forward, &x, &mut y).unwrap();
        let mut both = Memory::borrowed_mut(&mut x, &desc).unwrap();
        forward.execute(&mut stream(), [Argument::in_place(Role::Src(0), &mut both)]).unwrap();
        assert_eq!(x, y);
    }
}
