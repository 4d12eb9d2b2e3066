//! Small things that many tests do with tensors.

use onednn::{DataType, Operator, Pass, Plan, Tensor, TensorRef};

pub static ONES: [f32; 256] = [1.0; 256];

pub fn ones(dims: &[usize]) -> TensorRef<'static> {
    TensorRef::new(&ONES, dims).unwrap()
}

pub fn zeros(dims: &[usize]) -> Tensor {
    Tensor::zeros(dims, DataType::F32).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_type(DataType::F64).unwrap().into_vec().unwrap()
}

/// Plans a forward pass into a plain y of f32.
#[track_caller]
pub fn forward_plan(operator: impl Operator, inputs: &[TensorRef<'_>], y: &[usize]) -> Plan {
    operator.plan(Pass::Forward, inputs, &[zeros(y).overwrite()]).unwrap()
}

/// `draw` gets the row-major index of each element.
pub fn drawn(dims: &[usize], data_type: DataType, mut draw: impl FnMut(usize) -> f64) -> Tensor {
    let elements = Vec::from_iter((0..dims.iter().product()).map(&mut draw));
    Tensor::from_vec(elements, dims).unwrap().to_type(data_type).unwrap()
}

/// f32s between -1 and 1.
pub fn uniform(dims: &[usize], seed: u64) -> Tensor {
    let mut random = onednn_catalog::Random::seeded(seed);
    drawn(dims, DataType::F32, |_| random.between(-1.0, 1.0))
}
