//! Moves f64 values into and out of tensors of any float type, without the code under test.

use onednn::{DataType, Element, Tensor, bf16, f16};

use crate::case::{Array, Case};

pub const FLOATS: [DataType; 4] = [DataType::F32, DataType::F64, DataType::Bf16, DataType::F16];

/// Evaluates `$body` with `$narrow` as the conversion from f64 to the type.
macro_rules! with_narrowing {
    ($data_type:expr, |$narrow:ident| $body:expr) => {
        match $data_type {
            DataType::F64 => {
                let $narrow = |value: f64| value;
                $body
            }
            DataType::F32 => {
                let $narrow = |value: f64| value as f32;
                $body
            }
            DataType::Bf16 => {
                let $narrow = |value: f64| bf16::from_f32(value as f32);
                $body
            }
            DataType::F16 => {
                let $narrow = |value: f64| f16::from_f32(value as f32);
                $body
            }
            other => panic!("{other} is not a float"),
        }
    };
}

pub fn round(value: f64, data_type: DataType) -> f64 {
    with_narrowing!(data_type, |narrow| widen(narrow(value)))
}

/// Equal bits, or both NaN.
pub fn is_same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

fn widen(value: impl Into<f64>) -> f64 {
    value.into()
}

impl Case {
    /// Those that hold its inputs exactly.
    pub fn data_types(&self) -> impl Iterator<Item = DataType> {
        let fits = |&data_type: &DataType| self.inputs.values().all(|input| input.fits(data_type));
        assert!(fits(&DataType::F32), "{} would run in f64 alone", self.title);
        FLOATS.into_iter().filter(fits)
    }
}

impl Array {
    pub fn fits(&self, data_type: DataType) -> bool {
        self.values.iter().all(|&value| is_same(round(value, data_type), value))
    }

    pub fn to_tensor(&self, data_type: DataType) -> Tensor {
        with_narrowing!(data_type, |narrow| self.map_to_tensor(narrow))
    }

    pub fn map_to_tensor<T: Element>(&self, convert: impl Fn(f64) -> T) -> Tensor {
        let elements: Vec<_> = self.values.iter().copied().map(convert).collect();
        Tensor::from_slice(&elements, &self.dims).unwrap()
    }

    pub fn from_tensor(tensor: &Tensor) -> Self {
        fn values<T: Element + Into<f64>>(tensor: &Tensor, _: fn(f64) -> T) -> Vec<f64> {
            tensor.as_slice::<T>().unwrap().iter().copied().map(widen).collect()
        }
        Self {
            dims: tensor.dims().to_vec(),
            values: with_narrowing!(tensor.data_type(), |narrow| values(tensor, narrow)),
        }
    }
}
