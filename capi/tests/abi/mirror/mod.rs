//! Calls from C that mirror calls in Rust. The fuzzer `c_abi` uses this folder too.

mod case;
pub mod handles;
pub mod layouts;
pub mod low_precision;
pub mod settings;

use std::ffi::{CStr, CString};
use std::ptr;

pub use case::assert_matches_rust;
use handles::{Context, Plan, Weights};
use onednn::{Backend, DataType, Layout, TensorRef};
use onednn_rs::*;
pub use settings::Setting;

/// A description in C, with what it points at.
#[allow(dead_code, reason = "the arrays are read through the description")]
pub struct Tensor {
    pub c: onednn_rs_tensor,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    /// `None` for an input.
    pub request: Option<onednn_rs_request>,
    pub layout: Layout,
    /// The name of the setting, if the tensor is one.
    pub held_as: Option<CString>,
    pub weights: Option<Weights>,
}

impl Tensor {
    pub fn new(view: TensorRef<'_>, request: Option<onednn_rs_request>) -> Self {
        let (layout, size) = (view.layout(), view.data_type().size());
        let [shape, strides] = [layout.dims(), layout.strides()]
            .map(|values| Vec::from_iter(values.iter().map(|&value| value as i64)));
        let code = match view.data_type() {
            DataType::Bf16 => ONEDNN_RS_DL_BFLOAT,
            DataType::I8 | DataType::I32 | DataType::I64 => ONEDNN_RS_DL_INT,
            DataType::U8 | DataType::U32 => ONEDNN_RS_DL_UINT,
            DataType::Bool => ONEDNN_RS_DL_BOOL,
            _ => ONEDNN_RS_DL_FLOAT,
        };
        let dl = onednn_rs_dl_tensor {
            data: view.as_ptr().cast_mut().cast(),
            device: onednn_rs_dl_device { device_type: ONEDNN_RS_DL_CPU, device_id: 0 },
            ndim: shape.len() as i32,
            dtype: onednn_rs_dl_data_type { code, bits: 8 * size as u8, lanes: 1 },
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let (axis, block) =
            layout.blocks().first().map_or((0, 0), |block| (block.axis(), block.size()));
        let c = onednn_rs_tensor {
            dl,
            block_axis: axis as i32,
            block_size: block as i32,
            reserved: ptr::null(),
        };
        Self { c, shape, strides, request, layout: *layout, held_as: None, weights: None }
    }

    pub fn held(view: TensorRef<'_>, name: &str) -> Self {
        Self { held_as: Some(CString::new(name).unwrap()), ..Self::new(view, None) }
    }

    /// The same input, read from these weights.
    pub fn replaced_by(self, weights: Weights) -> Self {
        let mut c = weights.tensor();
        c.dl.shape = self.shape.as_ptr();
        Self { c, weights: Some(weights), ..self }
    }
}

/// The ways to make one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Every setting is in the list.
    List,
    /// Each setting that has a field is there.
    Fields,
    Plan,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::List, Self::Fields, Self::Plan];
}

pub struct Call {
    pub op: onednn_rs_op,
    pub pass: onednn_rs_pass,
    /// Those that are no tensors.
    pub settings: Vec<Setting>,
    /// The inputs, then the settings, then the outputs.
    pub tensors: Vec<Tensor>,
    context: Context,
    /// What some of the tensors lie in.
    memory: Vec<onednn::Tensor>,
}

impl Call {
    /// A forward pass with no tensors yet, on a context like the shared one of that backend.
    pub fn new(kind: onednn_rs_kind, settings: Vec<Setting>, backend: Backend) -> Self {
        let struct_size = size_of::<onednn_rs_op>();
        Self {
            op: onednn_rs_op { struct_size, kind, ..Default::default() },
            pass: ONEDNN_RS_FORWARD,
            settings,
            tensors: Vec::new(),
            context: Context::like_shared(backend),
            memory: Vec::new(),
        }
    }

    pub fn run(&self, route: Route) -> onednn_rs_status {
        let output = |it: &Tensor| Some(onednn_rs_output { tensor: it.c, request: it.request? });
        let outputs = Vec::from_iter(self.tensors.iter().filter_map(output));
        let (inputs, pass) = (self.inputs(), self.pass);
        // SAFETY: each tensor lies in live memory, or is spoilt in a way that the ABI promises to refuse.
        let status = self.with_op(route, |op| unsafe {
            if route != Route::Plan {
                let (read, written) = (inputs.as_ptr(), outputs.as_ptr());
                return onednn_rs_run(op, pass, read, inputs.len(), written, outputs.len());
            }
            let read = self.tensors.iter().filter(|tensor| tensor.request.is_none());
            match Plan::new(op, pass, &inputs, &outputs) {
                Ok(plan) => plan.run(&Vec::from_iter(read.map(|tensor| tensor.c)), &outputs),
                Err(status) => status,
            }
        });
        assert!(status != ONEDNN_RS_INTERNAL_ERROR, "{}", last_error());
        assert!(status == ONEDNN_RS_OK || !last_error().is_empty());
        status
    }

    fn inputs(&self) -> Vec<onednn_rs_tensor> {
        let is_input = |tensor: &&Tensor| tensor.request.is_none() && tensor.held_as.is_none();
        self.tensors.iter().filter(is_input).map(|tensor| tensor.c).collect()
    }

    fn with_op<R>(&self, route: Route, work: impl FnOnce(&onednn_rs_op) -> R) -> R {
        let held = |it: &Tensor| Some(settings::tensor(it.held_as.as_ref()?, &it.c));
        let mut list = Vec::from_iter(self.settings.iter().map(Setting::in_c));
        list.extend(self.tensors.iter().filter_map(held));
        let mut op = onednn_rs_op { context: self.context.0, ..self.op };
        let all = list.clone();
        if route == Route::Fields {
            list = all.iter().filter(|it| !settings::move_to_field(it, &mut op)).copied().collect();
        }
        work(&onednn_rs_op { settings: list.as_ptr(), setting_count: list.len(), ..op })
    }
}

pub fn last_error() -> String {
    // SAFETY: the message ends in NUL, and is copied before this thread's next call.
    unsafe { CStr::from_ptr(onednn_rs_last_error()) }.to_str().unwrap().to_owned()
}
