//! oneDNN, through nothing but the raw bindings.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut};

use onednn_sys::internal::*;
use onednn_sys::*;
use onednn_test_support::process::child_log;

const UNIMPLEMENTED: dnnl_status_t = dnnl_status_t::dnnl_unimplemented;

#[track_caller]
fn ok(status: dnnl_status_t) {
    assert_eq!(status, dnnl_status_t::dnnl_success);
}

/// Creates an object, and leaks it to keep the tests short.
#[track_caller]
fn create<T>(constructor: impl FnOnce(&mut *mut T) -> dnnl_status_t) -> *mut T {
    let mut handle = null_mut();
    ok(constructor(&mut handle));
    handle
}

fn cpu_engine() -> dnnl_engine_t {
    // SAFETY: `out` is a valid place for the handle.
    create(|out| unsafe { dnnl_rs_engine_create(out, dnnl_engine_kind_t::dnnl_cpu, 0) })
}

fn f32_matrix(dims: [dnnl_dim_t; 2]) -> dnnl_memory_desc_t {
    let (f32, row_major) = (dnnl_data_type_t::dnnl_f32, dnnl_format_tag_t::dnnl_ab);
    // SAFETY: `dims` holds the two dimensions that the call is told of.
    create(|out| unsafe {
        dnnl_rs_memory_desc_create_with_tag(out, 2, dims.as_ptr(), f32, row_major)
    })
}

#[test]
fn a_raw_softmax_gives_probabilities() {
    let mut row = [1.0f32, 2.0, 5.0].map(f32::ln);
    let (engine, desc) = (cpu_engine(), f32_matrix([1, 3]));
    let inference = dnnl_prop_kind_t::dnnl_forward_inference;
    let accurate = dnnl_alg_kind_t::dnnl_softmax_accurate;
    let in_order = dnnl_stream_flags_t::dnnl_stream_in_order;

    // SAFETY: `create` checks every handle, `desc` describes `row`, and softmax may run in place.
    unsafe {
        let primitive_desc = create(|out| {
            dnnl_rs_softmax_forward_primitive_desc_create(
                out,
                engine,
                inference,
                accurate,
                desc,
                desc,
                1,
                null(),
            )
        });
        let softmax = create(|out| dnnl_rs_primitive_create(out, primitive_desc));
        let stream = create(|out| dnnl_rs_stream_create(out, engine, in_order.0));
        let memory = create(|out| dnnl_rs_memory_create(out, desc, engine, (&raw mut row).cast()));
        let args = [DNNL_ARG_SRC, DNNL_ARG_DST].map(|arg| dnnl_exec_arg_t { arg, memory });
        ok(dnnl_rs_primitive_execute(softmax, stream, 2, args.as_ptr()));
        ok(dnnl_rs_stream_wait(stream));
    }

    for (actual, expected) in row.into_iter().zip([0.125, 0.25, 0.625]) {
        assert!((actual - expected).abs() < 1e-6, "{row:?}");
    }
}

#[test]
#[cfg_attr(all(onednn_slim, not(feature = "layers")), ignore = "needs the feature `layers`")]
fn a_bound_matmul_multiplies_what_its_buffers_hold_at_each_execution() {
    let mut left = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    let mut right = [1.0f32, 0.0, 10.0, 1.0, 100.0, -1.0];
    let mut product = [f32::NAN; 4];
    let buffers = [left.as_mut_ptr(), right.as_mut_ptr(), product.as_mut_ptr()];
    let (engine, [a, b, c]) = (cpu_engine(), [[2, 3], [3, 2], [2, 2]].map(f32_matrix));
    let in_order = dnnl_stream_flags_t::dnnl_stream_in_order;

    // SAFETY: `create` checks every handle, each descriptor has the size of its buffer, and the
    // buffers are reached through `buffers` alone.
    unsafe {
        let primitive_desc =
            create(|out| dnnl_matmul_primitive_desc_create(out, engine, a, b, null(), c, null()));
        let matmul = create(|out| dnnl_rs_primitive_create(out, primitive_desc));
        let stream = create(|out| dnnl_rs_stream_create(out, engine, in_order.0));
        let args = [(DNNL_ARG_SRC, a, 0), (DNNL_ARG_WEIGHTS, b, 1), (DNNL_ARG_DST, c, 2)].map(
            |(arg, desc, at)| dnnl_exec_arg_t {
                arg,
                memory: create(|out| dnnl_rs_memory_create(out, desc, engine, buffers[at].cast())),
            },
        );
        let call = create(|out| dnnl_rs_call_create(out, matmul, stream, 3, args.as_ptr()));
        let execute = || {
            ok(dnnl_rs_call_execute(call));
            ok(dnnl_rs_stream_wait(stream));
            buffers[2].cast::<[f32; 4]>().read()
        };
        assert_eq!(execute(), [321.0, -1.0, 654.0, -1.0]);
        buffers[0].write(7.0);
        assert_eq!(execute(), [327.0, -1.0, 654.0, -1.0]);
        ok(dnnl_rs_call_destroy(call));
    }
}

#[test]
#[cfg_attr(not(onednn_slim), ignore = "only the slim library lacks it")]
fn an_absent_primitive_is_unimplemented() {
    let (engine, desc) = (cpu_engine(), f32_matrix([4, 4]));
    let (mut product, pass) = (null_mut(), dnnl_prop_kind_t::dnnl_forward_inference);
    let create = dnnl_inner_product_forward_primitive_desc_create;
    // SAFETY: the handles are live, and the bias and the attributes are optional.
    let status = unsafe { create(&mut product, engine, pass, desc, desc, null(), desc, null()) };
    assert_eq!(status, UNIMPLEMENTED);
}

#[test]
#[cfg_attr(not(onednn_slim), ignore = "any other library has every primitive")]
fn a_shuffle_comes_with_the_layers() {
    let (engine, desc) = (cpu_engine(), f32_matrix([4, 4]));
    let (mut shuffle, pass) = (null_mut(), dnnl_prop_kind_t::dnnl_forward_inference);
    let create = dnnl_rs_shuffle_forward_primitive_desc_create;
    // SAFETY: the handles are live, and the attributes are optional.
    let status = unsafe { create(&mut shuffle, engine, pass, desc, desc, 1, 2, null()) };
    let success = dnnl_status_t::dnnl_success;
    assert_eq!(status, if cfg!(feature = "layers") { success } else { UNIMPLEMENTED });
}

#[test]
#[cfg_attr(not(onednn_slim), ignore = "only the slim library lacks it")]
fn gemm_is_unimplemented() {
    let (n, fixed) = (b'N' as _, b'F' as _);
    // SAFETY: every matrix is 1x1 and points to one element.
    let statuses = unsafe {
        [
            dnnl_sgemm(n, n, 1, 1, 1, 1.0, &1.0, 1, &1.0, 1, 0.0, &mut 0.0, 1),
            dnnl_gemm_u8s8s32(n, n, fixed, 1, 1, 1, 1.0, &1, 1, 0, &1, 1, 0, 0.0, &mut 0, 1, &0),
            dnnl_gemm_s8s8s32(n, n, fixed, 1, 1, 1, 1.0, &1, 1, 0, &1, 1, 0, 0.0, &mut 0, 1, &0),
        ]
    };
    assert_eq!(statuses, [UNIMPLEMENTED; 3]);
}

#[test]
#[cfg_attr(onednn_installed, ignore = "an installed library has a version of its own")]
fn the_bundled_library_has_the_version_of_the_bindings() {
    let library = Build::loaded();
    assert_eq!(library.version(), [DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR, DNNL_VERSION_PATCH]);
    let is_on_openmp =
        !cfg!(feature = "rayon") && (cfg!(feature = "openmp") || !cfg!(feature = "_workers"));
    let runtime = if is_on_openmp { DNNL_RUNTIME_OMP } else { DNNL_RUNTIME_THREADPOOL };
    assert_eq!(library.cpu_runtime(), runtime);
}

#[test]
fn the_loaded_library_fits_the_build() {
    let (loaded, linked) = (Build::loaded(), Build::linked());
    assert!(loaded.can_replace(linked), "found oneDNN {loaded} in place of {linked}");
}

#[test]
fn a_status_has_a_name() {
    // SAFETY: the name is a string literal of the library.
    let name = unsafe { CStr::from_ptr(dnnl_status2str(UNIMPLEMENTED)) };
    assert_eq!(name, c"unimplemented");
}

#[test]
fn the_library_knows_our_runtime_values() {
    let desc = f32_matrix([DNNL_RUNTIME_DIM_VAL, 3]);
    // SAFETY: `create` checks both handles.
    unsafe {
        assert_eq!(dnnl_memory_desc_get_size(desc), DNNL_RUNTIME_SIZE_VAL);

        // A sum's scale may be any NaN except the one that stands for a runtime value.
        let post_ops = create(|out| dnnl_rs_post_ops_create(out));
        let sum = |scale| dnnl_rs_post_ops_append_sum(post_ops, scale, 0, dnnl_data_type_t(0));
        ok(sum(f32::NAN));
        let refused = dnnl_status_t::dnnl_invalid_arguments;
        assert_eq!(sum(DNNL_RUNTIME_F32_VAL), refused);
    }
}

#[test]
fn the_library_allocates_a_buffer_only_when_asked() {
    let (engine, desc) = (cpu_engine(), f32_matrix([2, 3]));
    // SAFETY: `create` checks every handle, and the buffer is never touched.
    let buffer_for = |handle| unsafe {
        let memory = create(|out| dnnl_rs_memory_create(out, desc, engine, handle));
        create(|out| dnnl_memory_get_data_handle(memory, out))
    };
    assert!(buffer_for(DNNL_MEMORY_NONE).is_null());
    assert!(![DNNL_MEMORY_NONE, DNNL_MEMORY_ALLOCATE].contains(&buffer_for(DNNL_MEMORY_ALLOCATE)));
}

/// What oneDNN logs while one test runs in a process of its own: it reads its variables only once.
fn verbose_log_of(test: &str) -> String {
    child_log(test, &["ONEDNN_VERBOSE=1", "ONEDNN_MAX_CPU_ISA=SSE41", "OMP_NUM_THREADS=2"])
}

#[test]
fn onednn_reads_its_environment_variables() {
    let log = verbose_log_of("a_raw_softmax_gives_probabilities");
    assert!(log.contains("exec,cpu,softmax"), "{log}");
    assert!(!log.contains("AVX"), "{log}");
}

#[test]
fn a_raw_softmax_is_right_on_more_threads_than_rows() {
    // SAFETY: the shim accepts any count.
    unsafe { dnnl_rs_swap_max_threads(7) };
    a_raw_softmax_gives_probabilities();
}

/// It would not if the shim and the library each had an OpenMP library of their own.
#[test]
fn onednn_sees_the_thread_count_that_the_shim_sets() {
    let log = verbose_log_of("a_raw_softmax_is_right_on_more_threads_than_rows");
    let expected = match Build::loaded().cpu_runtime() {
        DNNL_RUNTIME_SEQ => "sequential",
        DNNL_RUNTIME_THREADPOOL => "threadpool,nthr:7",
        _ => "OpenMP,nthr:7",
    };
    assert!(log.contains(expected), "{log}");
}

#[test]
#[cfg_attr(not(onednn_runtime = "sequential"), ignore = "needs a sequential library")]
fn without_threads_the_caller_is_the_whole_team() {
    unsafe extern "C" fn record(calls: *mut c_void, thread: c_int, team_size: c_int) {
        // SAFETY: the state is the vector below, and this runtime starts no other thread.
        unsafe { &mut *calls.cast::<Vec<(c_int, c_int)>>() }.push((thread, team_size));
    }

    let mut calls = Vec::<(c_int, c_int)>::new();
    // SAFETY: the shim accepts any count, and the assertion rules out a runtime with threads.
    unsafe {
        dnnl_rs_swap_max_threads(3);
        assert_eq!(dnnl_rs_max_threads(), 1);
        dnnl_rs_parallel(3, Some(record), (&raw mut calls).cast());
    }
    assert_eq!(calls, [(0, 1)]);
}
