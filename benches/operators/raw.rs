//! Ready primitives, run by a bare `dnnl_primitive_execute`. Their objects live until the process ends.
//!
//! The tensors are f32 matrices whose memory is never freed: first the inputs, and then the output.

use std::ffi::{CStr, c_char, c_int};
use std::iter::zip;
use std::ptr::{null, null_mut};

use onednn::TensorRef;
use onednn_sys::*;

/// Calls a constructor of the C API, and returns what it made.
macro_rules! create {
    ($function:expr, $($argument:expr),*) => {{
        let mut object = null_mut();
        // SAFETY: every argument is a live object of the library, or a buffer of the right size.
        let status = unsafe { $function(&mut object, $($argument),*) };
        assert_eq!(status, dnnl_status_t::dnnl_success, stringify!($function));
        object
    }};
}

const TRAINING: dnnl_prop_kind_t = dnnl_prop_kind_t::dnnl_forward_training;

thread_local! {
    static ENGINE: dnnl_engine_t = create!(dnnl_engine_create, dnnl_engine_kind_t::dnnl_cpu, 0);
}

fn engine() -> dnnl_engine_t {
    ENGINE.with(|engine| *engine)
}

fn desc(matrix: TensorRef) -> const_dnnl_memory_desc_t {
    let [dims, strides] =
        [matrix.dims(), matrix.layout().strides()].map(|pair| [pair[0] as i64, pair[1] as i64]);
    let f32 = dnnl_data_type_t::dnnl_f32;
    create!(dnnl_memory_desc_create_with_strides, 2, dims.as_ptr(), f32, strides.as_ptr())
}

pub struct Raw {
    pub implementation: String,
    primitive: dnnl_primitive_t,
    stream: dnnl_stream_t,
    arguments: Vec<dnnl_exec_arg_t>,
}

impl Raw {
    /// The tensors are x and y, or y, dy and dx.
    pub fn softmax(is_log: bool, tensors: &[TensorRef]) -> Self {
        use dnnl_alg_kind_t as Kind;
        let kind = if is_log { Kind::dnnl_softmax_log } else { Kind::dnnl_softmax_accurate };
        let desc = desc(tensors[0]);
        let describe = dnnl_softmax_forward_primitive_desc_create;
        let forward = create!(describe, engine(), TRAINING, kind, desc, desc, 1, null());
        if tensors.len() == 2 {
            return Self::new(forward, &[DNNL_ARG_SRC, DNNL_ARG_DST], tensors);
        }
        let describe = dnnl_softmax_backward_primitive_desc_create;
        let backward = create!(describe, engine(), kind, desc, desc, desc, 1, forward, null());
        Self::new(backward, &[DNNL_ARG_DST, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC], tensors)
    }

    /// The tensors are x and y, or x, dy and dx.
    pub fn relu(slope: f32, tensors: &[TensorRef]) -> Self {
        let (relu, x) = (dnnl_alg_kind_t::dnnl_eltwise_relu, desc(tensors[0]));
        let describe = dnnl_eltwise_forward_primitive_desc_create;
        let forward = create!(describe, engine(), TRAINING, relu, x, x, slope, 0.0, null());
        if tensors.len() == 2 {
            return Self::new(forward, &[DNNL_ARG_SRC, DNNL_ARG_DST], tensors);
        }
        let describe = dnnl_eltwise_backward_primitive_desc_create;
        let backward = create!(describe, engine(), relu, x, x, x, slope, 0.0, forward, null());
        Self::new(backward, &[DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC], tensors)
    }

    /// The tensors are two parts and their concat.
    pub fn concat(tensors: &[TensorRef]) -> Self {
        let (parts, joined) = ([desc(tensors[0]), desc(tensors[1])], desc(tensors[2]));
        let describe = dnnl_concat_primitive_desc_create;
        let concat = create!(describe, engine(), joined, 2, 1, parts.as_ptr(), null());
        let roles = [DNNL_ARG_MULTIPLE_SRC, DNNL_ARG_MULTIPLE_SRC + 1, DNNL_ARG_DST];
        Self::new(concat, &roles, tensors)
    }

    pub fn reorder(from: TensorRef, to: TensorRef) -> Self {
        let describe = dnnl_reorder_primitive_desc_create;
        let reorder = create!(describe, desc(from), engine(), desc(to), engine(), null());
        Self::new(reorder, &[DNNL_ARG_FROM, DNNL_ARG_TO], &[from, to])
    }

    fn new(operation: dnnl_primitive_desc_t, roles: &[c_int], tensors: &[TensorRef]) -> Self {
        let mut name: *const c_char = null();
        let query = dnnl_query_t::dnnl_query_impl_info_str;
        // SAFETY: this query writes one pointer, to a string that the descriptor keeps.
        let implementation = unsafe {
            dnnl_primitive_desc_query(operation, query, 0, (&raw mut name).cast());
            CStr::from_ptr(name).to_string_lossy().into_owned()
        };
        let arguments = zip(roles, tensors).map(|(&arg, &tensor)| {
            let data = tensor.as_ptr().cast_mut().cast();
            dnnl_exec_arg_t {
                arg,
                memory: create!(dnnl_memory_create, desc(tensor), engine(), data),
            }
        });
        let in_order = dnnl_stream_flags_t::dnnl_stream_in_order.0 as _;
        Self {
            implementation,
            primitive: create!(dnnl_primitive_create, operation),
            stream: create!(dnnl_rs_stream_create, engine(), in_order),
            arguments: arguments.collect(),
        }
    }

    #[inline]
    pub fn execute(&self) {
        let (count, list) = (self.arguments.len() as c_int, self.arguments.as_ptr());
        // SAFETY: the arguments are those of the primitive, over buffers that are never freed.
        let status = unsafe { dnnl_primitive_execute(self.primitive, self.stream, count, list) };
        assert_eq!(status, dnnl_status_t::dnnl_success);
    }
}
