//! Buffers with their C descriptions, and calls on them.

use std::cell::Cell;
use std::ptr;

use onednn::{DataType, Format, Layout, Reorder, TensorMut, TensorRef};
use onednn_rs::*;

use crate::mirror::Tensor;
pub use crate::mirror::last_error;

pub type Outcome = Result<(), (onednn_rs_status, String)>;

/// Memory that lives as long as the test, and that descriptions may point at.
pub struct Buffer {
    words: Vec<Cell<u64>>,
    description: Tensor,
    data_type: DataType,
}

impl Buffer {
    /// Small multiples of 1/2, some negative, that depend on the seed.
    pub fn new(dims: &[usize], data_type: DataType, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let values: Vec<_> =
            (0..dims.iter().product()).map(|_| f32::from(rng.i8(-6..=9)) / 2.0).collect();
        Self::holding(&values, dims, data_type)
    }

    pub fn f32(dims: &[usize], seed: u64) -> Self {
        Self::new(dims, DataType::F32, seed)
    }

    pub fn holding(values: &[f32], dims: &[usize], data_type: DataType) -> Self {
        let words = vec![Cell::new(0); (values.len() * data_type.size()).div_ceil(8)];
        let (data, layout) = (words.as_ptr().cast_mut().cast(), Layout::new(dims, Format::Plain));
        // SAFETY: the words hold the layout, and nothing else refers to them yet.
        let mut view =
            unsafe { TensorMut::from_raw_parts(data, layout.unwrap(), data_type) }.unwrap();
        Reorder::new().forward(TensorRef::new(values, dims).unwrap(), &mut view).unwrap();
        let mut description = Tensor::new(view.view(), None);
        description.c.dl.strides = ptr::null();
        Self { words, description, data_type }
    }

    pub fn bits(&self) -> Vec<u64> {
        self.words.iter().map(Cell::get).collect()
    }

    pub fn values(&self) -> Vec<f32> {
        let (data, layout) = (self.words.as_ptr().cast(), self.description.layout);
        // SAFETY: the words hold the layout, and no call writes them while the view lives.
        let view = unsafe { TensorRef::from_raw_parts(data, layout, self.data_type) };
        view.unwrap().to_vec().unwrap()
    }

    pub fn tensor(&self) -> onednn_rs_tensor {
        self.description.c
    }

    /// Another tensor in this memory. The offset counts elements, and empty strides mean null.
    pub fn window(&self, offset: usize, shape: &[i64], strides: &[i64]) -> onednn_rs_tensor {
        let mut tensor = self.tensor();
        tensor.dl.byte_offset = (offset * self.data_type.size()) as u64;
        (tensor.dl.ndim, tensor.dl.shape) = (shape.len() as i32, shape.as_ptr());
        tensor.dl.strides = if strides.is_empty() { ptr::null() } else { strides.as_ptr() };
        tensor
    }
}

pub fn op(kind: onednn_rs_kind) -> onednn_rs_op {
    onednn_rs_op {
        struct_size: size_of::<onednn_rs_op>(),
        kind,
        axis: -1,
        alpha: 0.25,
        temperature: 1.0,
        ..Default::default()
    }
}

/// An operator that points at the list.
pub fn with(kind: onednn_rs_kind, list: &[onednn_rs_op_setting]) -> onednn_rs_op {
    onednn_rs_op { settings: list.as_ptr(), setting_count: list.len(), ..op(kind) }
}

pub fn write(tensor: onednn_rs_tensor) -> onednn_rs_output {
    onednn_rs_output { tensor, request: ONEDNN_RS_OVERWRITE }
}

/// Takes any version of the operator's struct.
pub fn run<Op>(
    op: &Op,
    pass: onednn_rs_pass,
    inputs: &[onednn_rs_tensor],
    outputs: &[onednn_rs_output],
) -> Outcome {
    let op = ptr::from_ref(op).cast();
    // SAFETY: a test describes live buffers of its own, or expects a refusal before they are used.
    outcome(unsafe {
        onednn_rs_run(op, pass, inputs.as_ptr(), inputs.len(), outputs.as_ptr(), outputs.len())
    })
}

pub fn forward(kind: onednn_rs_kind, x: onednn_rs_tensor, y: onednn_rs_tensor) -> Outcome {
    run(&op(kind), ONEDNN_RS_FORWARD, &[x], &[write(y)])
}

pub fn outcome(status: onednn_rs_status) -> Outcome {
    if status == ONEDNN_RS_OK { Ok(()) } else { Err((status, last_error())) }
}

#[track_caller]
pub fn assert_refused(outcome: Outcome, status: onednn_rs_status, words: &str) {
    let (found, message) = outcome.expect_err(words);
    assert!(message.contains(words), "{message:?} lacks {words:?}");
    assert_eq!(found, status, "{message}");
}
