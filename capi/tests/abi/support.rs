//! Buffers with their C descriptions, and calls on them.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr;

use onednn::{DataType, Format, Layout, Reorder, TensorMut, TensorRef};
use onednn_rs::*;

pub type Outcome = Result<(), (onednn_rs_status, String)>;

/// Memory that lives as long as the test, and that descriptions may point at.
pub struct Buffer {
    words: Vec<Cell<u64>>,
    shape: Vec<i64>,
    layout: Layout,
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
        let mut buffer = Self {
            words: vec![Cell::new(0); (values.len() * data_type.size()).div_ceil(8)],
            shape: dims.iter().map(|&dim| dim as i64).collect(),
            layout: Layout::new(dims, Format::Plain).unwrap(),
            data_type: if data_type == DataType::Bool { DataType::U8 } else { data_type },
        };
        Reorder::new().forward(TensorRef::new(values, dims).unwrap(), buffer.view_mut()).unwrap();
        Self { data_type, ..buffer }
    }

    pub fn bits(&self) -> Vec<u64> {
        self.words.iter().map(Cell::get).collect()
    }

    pub fn values(&self) -> Vec<f32> {
        self.view().to_vec().unwrap()
    }

    pub fn view(&self) -> TensorRef<'_> {
        // SAFETY: the words hold the layout, and tests keep no view across a call that writes them.
        unsafe { TensorRef::from_raw_parts(self.data(), self.layout, self.data_type) }.unwrap()
    }

    pub fn view_mut(&mut self) -> TensorMut<'_> {
        // SAFETY: the words hold the layout, and are borrowed exclusively.
        unsafe { TensorMut::from_raw_parts(self.data(), self.layout, self.data_type) }.unwrap()
    }

    pub fn tensor(&self) -> onednn_rs_tensor {
        let code = match self.data_type {
            DataType::I8 | DataType::I32 | DataType::I64 => 0,
            DataType::U8 => 1,
            DataType::Bf16 => 4,
            DataType::Bool => 6,
            _ => 2,
        };
        let dl = onednn_rs_dl_tensor {
            data: self.data().cast(),
            device: onednn_rs_dl_device { device_type: 1, device_id: 0 },
            ndim: self.shape.len() as i32,
            dtype: onednn_rs_dl_data_type { code, bits: 8 * self.data_type.size() as u8, lanes: 1 },
            shape: self.shape.as_ptr(),
            strides: ptr::null(),
            byte_offset: 0,
        };
        onednn_rs_tensor { dl, block_axis: 0, block_size: 0, reserved: ptr::null() }
    }

    /// Another tensor in this memory. The offset counts elements, and empty strides mean null.
    pub fn window(&self, offset: usize, shape: &[i64], strides: &[i64]) -> onednn_rs_tensor {
        let mut tensor = self.tensor();
        tensor.dl.byte_offset = (offset * self.data_type.size()) as u64;
        (tensor.dl.ndim, tensor.dl.shape) = (shape.len() as i32, shape.as_ptr());
        tensor.dl.strides = if strides.is_empty() { ptr::null() } else { strides.as_ptr() };
        tensor
    }

    fn data(&self) -> *mut u8 {
        self.words.as_ptr().cast_mut().cast()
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

pub fn last_error() -> String {
    // SAFETY: the message ends in NUL, and is copied before this thread's next call.
    unsafe { CStr::from_ptr(onednn_rs_last_error()) }.to_str().unwrap().to_owned()
}

#[track_caller]
pub fn assert_refused(outcome: Outcome, status: onednn_rs_status, words: &str) {
    let (found, message) = outcome.expect_err(words);
    assert!(message.contains(words), "{message:?} lacks {words:?}");
    assert_eq!(found, status, "{message}");
}
