//! The raw handles are objects that oneDNN's C API takes.

use std::ptr;

use onednn::primitive::{Eltwise, Engine, Memory, MemoryDesc, Operation, Primitive};
use onednn::{DataType, bf16};
use onednn_sys::{self as sys, dnnl_exec_arg_t, dnnl_query_t, dnnl_status_t, dnnl_stream_flags_t};
use onednn_test_support::primitive::{primitive, row_major, typed};

#[track_caller]
fn succeed(status: dnnl_status_t) {
    assert_eq!(status, dnnl_status_t::dnnl_success);
}

#[test]
fn the_c_api_runs_a_primitive_through_its_handles() {
    let desc = row_major(&[2]);
    let abs = primitive(&Operation::eltwise_forward(Eltwise::Abs, &desc, &desc));
    let y = run_raw(&abs, &Memory::borrowed(&[-1.0_f32, 2.0], &desc).unwrap(), &desc);
    assert_eq!(y.as_slice::<f32>().unwrap(), [1.0, 2.0]);
}

#[test]
fn a_handle_takes_no_argument_that_its_operation_lacks() {
    let (from, to) = (typed(&[2], DataType::Bf16, "a"), typed(&[2], DataType::I8, "a"));
    let x = [-1.0, 2.0].map(bf16::from_f32);
    let convert = primitive(&Operation::reorder(&from, &to));
    let y = run_raw(&convert, &Memory::borrowed(&x, &from).unwrap(), &to);
    assert_eq!(y.as_slice::<i8>().unwrap(), [-1, 2]);
}

fn run_raw(primitive: &Primitive, x: &Memory<'_>, output: &MemoryDesc) -> Memory<'static> {
    let mut y = Memory::zeros(output).unwrap();
    let buffers = [(x.as_ptr().cast_mut(), x.desc()), (y.as_mut_ptr().unwrap(), output)];
    assert_eq!(primitive.desc().scratchpad_size(), 0);

    // SAFETY: each handle's owner is alive, and each buffer fits its descriptor. Only `y` is written.
    unsafe {
        let (mut engine, mut stream): (sys::dnnl_engine_t, _) = (ptr::null_mut(), ptr::null_mut());
        let (raw, query) = (primitive.desc().as_raw().cast(), dnnl_query_t::dnnl_query_engine);
        succeed(sys::dnnl_primitive_desc_query(raw, query, 0, (&raw mut engine).cast()));
        assert_eq!(engine.cast(), Engine::cpu().unwrap().as_raw());
        let flags = dnnl_stream_flags_t::dnnl_stream_in_order.0 as _;
        succeed(sys::dnnl_stream_create(&raw mut stream, engine, flags));
        let [src, dst] = buffers.map(|(buffer, desc)| {
            let mut memory = ptr::null_mut();
            succeed(sys::dnnl_memory_create(&raw mut memory, desc.as_raw().cast(), engine, buffer));
            memory
        });
        let arguments = [(sys::DNNL_ARG_SRC_0, src), (sys::DNNL_ARG_DST, dst)]
            .map(|(arg, memory)| dnnl_exec_arg_t { arg, memory });
        succeed(sys::dnnl_primitive_execute(
            primitive.as_raw().cast(),
            stream,
            2,
            arguments.as_ptr(),
        ));
        succeed(sys::dnnl_memory_destroy(src));
        succeed(sys::dnnl_memory_destroy(dst));
        succeed(sys::dnnl_stream_destroy(stream));
    }
    y
}

#[test]
fn what_does_not_exist_has_no_handle() {
    let empty = row_major(&[0]);
    let nothing = primitive(&Operation::reorder(&empty, &empty));
    assert!(nothing.as_raw().is_null() && nothing.desc().as_raw().is_null());

    let mut read_only = Memory::borrowed(&[1.0_f32], &row_major(&[1])).unwrap();
    assert!(read_only.as_mut_ptr().is_err());
}
