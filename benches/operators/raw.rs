//! Ready primitives, run by a bare `dnnl_primitive_execute`. Their objects live until the process ends.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use onednn_sys::*;

/// Calls a constructor of the C API, and returns what it made.
macro_rules! create {
    ($function:ident($($argument:expr),*)) => {{
        let mut object = null_mut();
        // SAFETY: every argument is a live object of the library, or a buffer of the right size.
        let status = unsafe { $function(&mut object, $($argument),*) };
        assert_eq!(status, dnnl_status_t::dnnl_success, stringify!($function));
        object
    }};
}

/// Row-major f32 rows at an address that stays valid.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub data: *const u8,
    pub dims: [usize; 2],
    pub row_stride: usize,
}

impl Matrix {
    fn desc(self) -> const_dnnl_memory_desc_t {
        let (dims, strides) = (self.dims.map(|dim| dim as i64), [self.row_stride as i64, 1]);
        let f32 = dnnl_data_type_t::dnnl_f32;
        create!(dnnl_memory_desc_create_with_strides(2, dims.as_ptr(), f32, strides.as_ptr()))
    }
}

pub struct Raw {
    pub implementation: String,
    primitive: dnnl_primitive_t,
    stream: dnnl_stream_t,
    arguments: Vec<dnnl_exec_arg_t>,
}

const TRAINING: dnnl_prop_kind_t = dnnl_prop_kind_t::dnnl_forward_training;

thread_local! {
    static ENGINE: dnnl_engine_t = create!(dnnl_engine_create(dnnl_engine_kind_t::dnnl_cpu, 0));
}

fn engine() -> dnnl_engine_t {
    ENGINE.with(|engine| *engine)
}

impl Raw {
    /// Forward, or backward if there is a `dy`.
    pub fn softmax(is_log: bool, input: Matrix, dy: Option<Matrix>, output: Matrix) -> Self {
        let algorithm = if is_log {
            dnnl_alg_kind_t::dnnl_softmax_log
        } else {
            dnnl_alg_kind_t::dnnl_softmax_accurate
        };
        let desc = input.desc();
        let forward = create!(dnnl_softmax_forward_primitive_desc_create(
            engine(),
            TRAINING,
            algorithm,
            desc,
            desc,
            1,
            null()
        ));
        let Some(dy) = dy else {
            return Self::new(forward, &[(DNNL_ARG_SRC, input), (DNNL_ARG_DST, output)]);
        };
        let backward = create!(dnnl_softmax_backward_primitive_desc_create(
            engine(),
            algorithm,
            desc,
            desc,
            desc,
            1,
            forward,
            null()
        ));
        Self::new(
            backward,
            &[(DNNL_ARG_DST, input), (DNNL_ARG_DIFF_DST, dy), (DNNL_ARG_DIFF_SRC, output)],
        )
    }

    /// Forward, or backward if there is a `dy`.
    pub fn relu(slope: f32, x: Matrix, dy: Option<Matrix>, output: Matrix) -> Self {
        let (relu, desc) = (dnnl_alg_kind_t::dnnl_eltwise_relu, x.desc());
        let forward = create!(dnnl_eltwise_forward_primitive_desc_create(
            engine(),
            TRAINING,
            relu,
            desc,
            desc,
            slope,
            0.0,
            null()
        ));
        let Some(dy) = dy else {
            return Self::new(forward, &[(DNNL_ARG_SRC, x), (DNNL_ARG_DST, output)]);
        };
        let backward = create!(dnnl_eltwise_backward_primitive_desc_create(
            engine(),
            relu,
            desc,
            desc,
            desc,
            slope,
            0.0,
            forward,
            null()
        ));
        Self::new(
            backward,
            &[(DNNL_ARG_SRC, x), (DNNL_ARG_DIFF_DST, dy), (DNNL_ARG_DIFF_SRC, output)],
        )
    }

    pub fn concat([left, right]: [Matrix; 2], joined: Matrix) -> Self {
        let parts = [left.desc(), right.desc()];
        let desc = create!(dnnl_concat_primitive_desc_create(
            engine(),
            joined.desc(),
            2,
            1,
            parts.as_ptr(),
            null()
        ));
        Self::new(
            desc,
            &[
                (DNNL_ARG_MULTIPLE_SRC, left),
                (DNNL_ARG_MULTIPLE_SRC + 1, right),
                (DNNL_ARG_DST, joined),
            ],
        )
    }

    pub fn reorder(from: Matrix, to: Matrix) -> Self {
        let desc = create!(dnnl_reorder_primitive_desc_create(
            from.desc(),
            engine(),
            to.desc(),
            engine(),
            null()
        ));
        Self::new(desc, &[(DNNL_ARG_FROM, from), (DNNL_ARG_TO, to)])
    }

    fn new(desc: dnnl_primitive_desc_t, tensors: &[(c_int, Matrix)]) -> Self {
        let mut name: *const c_char = null();
        // SAFETY: this query writes one pointer, to a string that the descriptor keeps.
        let implementation = unsafe {
            dnnl_primitive_desc_query(
                desc,
                dnnl_query_t::dnnl_query_impl_info_str,
                0,
                (&raw mut name).cast(),
            );
            CStr::from_ptr(name).to_string_lossy().into_owned()
        };
        let argument = |&(arg, matrix): &(c_int, Matrix)| {
            let memory =
                create!(dnnl_memory_create(matrix.desc(), engine(), matrix.data.cast_mut().cast()));
            dnnl_exec_arg_t { arg, memory }
        };
        Self {
            implementation,
            primitive: create!(dnnl_primitive_create(desc)),
            stream: create!(dnnl_stream_create(
                engine(),
                dnnl_stream_flags_t::dnnl_stream_in_order.0 as _
            )),
            arguments: tensors.iter().map(argument).collect(),
        }
    }

    #[inline]
    pub fn execute(&self) {
        // SAFETY: the arguments are those of the primitive, over buffers that are never freed.
        let status = unsafe {
            dnnl_primitive_execute(
                self.primitive,
                self.stream,
                self.arguments.len() as c_int,
                self.arguments.as_ptr(),
            )
        };
        assert_eq!(status, dnnl_status_t::dnnl_success);
    }
}
