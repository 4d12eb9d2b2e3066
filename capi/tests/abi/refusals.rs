//! Bad input gets a status and a message, and nothing is written.

use std::{ptr, thread};

use onednn::DataType;
use onednn_rs::{ONEDNN_RS_INVALID_ARGUMENT as INVALID, ONEDNN_RS_UNSUPPORTED as UNSUPPORTED, *};

use crate::support::*;

/// The size of `onednn_rs_op` in the first header.
const FIRST_OP_SIZE: usize = 56;

/// A softmax of 2x3 that works, until a test spoils it.
struct Call {
    op: onednn_rs_op,
    pass: onednn_rs_pass,
    inputs: Vec<onednn_rs_tensor>,
    outputs: Vec<onednn_rs_output>,
}

#[track_caller]
fn refuses(status: onednn_rs_status, words: &str, spoil: impl FnOnce(&mut Call)) {
    let buffers = [Buffer::f32(&[64], 1), Buffer::f32(&[64], 2)];
    let before = buffers.each_ref().map(Buffer::bits);
    let [x, y] = buffers.each_ref().map(|buffer| buffer.window(0, &[2, 3], &[]));
    let mut call = Call {
        op: op(ONEDNN_RS_SOFTMAX),
        pass: ONEDNN_RS_FORWARD,
        inputs: vec![x],
        outputs: vec![write(y)],
    };
    spoil(&mut call);
    assert_refused(run(&call.op, call.pass, &call.inputs, &call.outputs), status, words);
    assert_eq!(buffers.each_ref().map(Buffer::bits), before);
}

/// Spoils the input, the output and two held tensors in turn. The message must say which.
#[track_caller]
fn refuses_tensor(status: onednn_rs_status, words: &str, spoil: impl Fn(&mut onednn_rs_tensor)) {
    refuses(status, &format!("x: {words}"), |call| spoil(&mut call.inputs[0]));
    refuses(status, &format!("y: {words}"), |call| spoil(&mut call.outputs[0].tensor));
    let buffer = Buffer::f32(&[2, 3], 3);
    let mut mask = buffer.tensor();
    spoil(&mut mask);
    refuses(status, &format!("mask: {words}"), |call| call.op.mask = &mask);
    refuses(status, &format!("bias: {words}"), |call| call.op.bias = &mask);
}

#[test]
fn null_and_misaligned_tensors() {
    let pointer = "invalid data pointer";
    refuses_tensor(INVALID, pointer, |t| t.dl.data = ptr::null_mut());
    refuses_tensor(INVALID, pointer, |t| (t.dl.data, t.dl.byte_offset) = (ptr::null_mut(), 4096));
    refuses_tensor(INVALID, pointer, |t| t.dl.data = t.dl.data.wrapping_byte_add(2));
    refuses_tensor(INVALID, pointer, |t| t.dl.byte_offset = 1);
    refuses_tensor(INVALID, "invalid shape", |t| t.dl.shape = ptr::null());
    refuses_tensor(INVALID, "invalid shape", |t| t.dl.shape = t.dl.shape.wrapping_byte_add(4));
    refuses_tensor(INVALID, "invalid strides", |t| t.dl.strides = t.dl.shape.wrapping_byte_add(1));
}

#[test]
fn other_devices_and_types() {
    refuses_tensor(UNSUPPORTED, "device type 2", |t| t.dl.device.device_type = 2);
    for (code, bits, lanes) in [(5, 64, 1), (1, 64, 1), (2, 32, 4), (2, 32, 0), (255, 32, 1)] {
        let words = format!("the element type with code {code}, {bits} bits and {lanes} lanes");
        refuses_tensor(UNSUPPORTED, &words, |t| {
            t.dl.dtype = onednn_rs_dl_data_type { code, bits, lanes };
        });
    }
    refuses(INVALID, "x has element type i32", |call| call.inputs[0].dl.dtype.code = 0);
}

#[test]
fn a_reserved_pointer_that_is_not_null() {
    refuses_tensor(UNSUPPORTED, "a pointer in `reserved`", |t| t.reserved = ptr::dangling());
}

#[test]
fn impossible_dims_strides_and_blocks() {
    for ndim in [-1, 13, i32::MAX] {
        let words = format!("invalid ndim: expected 0 to 12, got {ndim}");
        refuses_tensor(INVALID, &words, |t| t.dl.ndim = ndim);
    }
    let (negative, huge) = (&[2, -3], &[i64::MAX, 3]);
    let words = |name| format!("invalid {name}: expected no negative value, got -3");
    refuses_tensor(INVALID, &words("shape"), |t| t.dl.shape = negative.as_ptr());
    refuses_tensor(INVALID, &words("strides"), |t| t.dl.strides = negative.as_ptr());
    refuses_tensor(INVALID, &words("block size"), |t| t.block_size = -3);
    refuses_tensor(INVALID, "the size of a tensor", |t| t.dl.shape = huge.as_ptr());
    refuses_tensor(INVALID, "the size of a tensor", |t| t.dl.strides = huge.as_ptr());
    refuses_tensor(INVALID, "invalid byte_offset", |t| t.dl.byte_offset = u64::MAX - 3);
    refuses_tensor(INVALID, "invalid block size", |t| t.block_size = 3);
    refuses_tensor(INVALID, "axis 2 is out of range", |t| (t.block_axis, t.block_size) = (2, 8));
    refuses(INVALID, &words("shape"), |call| {
        call.outputs[0].request = ONEDNN_RS_SKIP;
        call.outputs[0].tensor.dl.shape = negative.as_ptr();
    });
    refuses(INVALID, "y: an output's elements may not overlap", |call| {
        call.outputs[0].tensor.dl.strides = [0, 1].as_ptr();
    });
    refuses(INVALID, "y has dims [2], expected [2, 3]", |call| call.outputs[0].tensor.dl.ndim = 1);
}

#[test]
fn unknown_enumerators() {
    for value in [-1, 9, 112, i32::MAX] {
        refuses(INVALID, "invalid kind", |call| call.op.kind = value);
        refuses(INVALID, "invalid pass", |call| call.pass = value);
        refuses(INVALID, "y: invalid request", |call| call.outputs[0].request = value);
    }
    refuses(INVALID, "invalid kind", |call| call.op.kind = 0);
    refuses(INVALID, "invalid kind", |call| call.op.kind = 999);
}

#[test]
fn passes_and_counts_that_an_operator_lacks() {
    refuses(UNSUPPORTED, "use ONEDNN_RS_FORWARD or ONEDNN_RS_BACKWARD_FROM_OUTPUT", |call| {
        call.pass = ONEDNN_RS_BACKWARD;
    });
    refuses(UNSUPPORTED, "TRAINING of this operator", |call| {
        call.pass = ONEDNN_RS_FORWARD_TRAINING
    });
    refuses(UNSUPPORTED, "use ONEDNN_RS_FORWARD or ONEDNN_RS_BACKWARD", |call| {
        (call.op.kind, call.pass) = (ONEDNN_RS_SUM, ONEDNN_RS_BACKWARD_FROM_OUTPUT);
    });
    refuses(UNSUPPORTED, "the gradient of Gelu from its output", |call| {
        (call.op.kind, call.pass) = (ONEDNN_RS_GELU, ONEDNN_RS_BACKWARD_FROM_OUTPUT);
        call.inputs.push(call.inputs[0]);
    });
    refuses(INVALID, "number of inputs: expected 2 (x, slope), got 1", |call| {
        call.op.kind = ONEDNN_RS_PRELU;
    });
    refuses(INVALID, "number of outputs: expected 1 (y), got 0", |call| call.outputs.clear());
    refuses(INVALID, "at least one part", |call| {
        call.op.kind = ONEDNN_RS_CONCAT;
        call.inputs.clear();
    });
}

#[test]
fn bad_parameters() {
    refuses(INVALID, "axis 2 is out of range", |call| call.op.axis = 2);
    refuses(INVALID, "invalid temperature", |call| call.op.temperature = 0.0);
    refuses(INVALID, "a finite slope", |call| {
        (call.op.kind, call.op.alpha) = (ONEDNN_RS_LEAKY_RELU, f64::NAN);
    });
    let buffer = Buffer::holding(&[1.0, 4.0], &[2], DataType::I32);
    let lengths = &buffer.tensor();
    refuses(INVALID, "values from 0 to 3, got 4", |call| call.op.lengths = lengths);
    refuses(INVALID, "no use for the setting \"lengths\"", |call| {
        (call.op.kind, call.op.lengths) = (ONEDNN_RS_RELU, lengths);
    });
    refuses(INVALID, "unless is_causal is set", |call| call.op.causal_offset = 2);
    refuses(INVALID, "invalid ignored_label", |call| {
        call.op.ignored_label = ptr::without_provenance(1)
    });
    refuses(INVALID, "invalid context", |call| call.op.context = ptr::without_provenance(1));
}

#[test]
fn overlap_other_than_exactly_in_place() {
    let differences: [fn(&mut onednn_rs_output); 5] = [
        |y| y.tensor.dl.byte_offset = 4,
        |y| y.tensor.dl.strides = [1, 2].as_ptr(),
        |y| y.tensor.dl.dtype.bits = 16,
        |y| (y.tensor.block_axis, y.tensor.block_size) = (1, 4),
        |y| y.request = ONEDNN_RS_ACCUMULATE,
    ];
    for differ in differences {
        refuses(INVALID, "y may overlap x", |call| {
            call.outputs[0].tensor = call.inputs[0];
            differ(&mut call.outputs[0]);
        });
    }
    refuses(INVALID, "y may overlap x", |call| {
        (call.op.kind, call.outputs[0].tensor) = (ONEDNN_RS_REORDER, call.inputs[0]);
    });
    refuses(INVALID, "dx may overlap y", |call| {
        call.pass = ONEDNN_RS_BACKWARD_FROM_OUTPUT;
        call.inputs = vec![call.outputs[0].tensor; 2];
    });
    refuses(INVALID, "term 0 may overlap term 1", |call| {
        (call.op.kind, call.pass) = (ONEDNN_RS_SUM, ONEDNN_RS_BACKWARD);
        call.outputs.push(call.outputs[0]);
    });
    let mut mask = None;
    refuses(INVALID, "y may overlap mask", |call| {
        let mask = mask.insert(call.outputs[0].tensor);
        mask.dl.dtype = onednn_rs_dl_data_type { code: ONEDNN_RS_DL_BOOL, bits: 8, lanes: 1 };
        call.op.mask = mask;
    });
    refuses(INVALID, "y may overlap bias", |call| {
        call.op.bias = mask.insert(call.outputs[0].tensor)
    });
}

#[test]
fn in_place_where_it_is_not() {
    refuses(INVALID, "y: in place, it must have the address, type and layout of x", |call| {
        call.outputs[0].request = ONEDNN_RS_IN_PLACE;
    });
    refuses(INVALID, "y: this output cannot be computed in place", |call| {
        call.op.kind = ONEDNN_RS_REORDER;
        call.outputs[0] = onednn_rs_output { tensor: call.inputs[0], request: ONEDNN_RS_IN_PLACE };
    });
}

#[test]
fn null_and_oversized_arguments() {
    let (x, y) = (Buffer::f32(&[3], 1), Buffer::f32(&[3], 2));
    let before = y.bits();
    let arguments = (op(ONEDNN_RS_RELU), x.tensor(), write(y.tensor()));
    let (op, input, output) =
        (&raw const arguments.0, &raw const arguments.1, &raw const arguments.2);
    for (words, op, inputs, count, outputs) in [
        ("invalid op", ptr::null(), input, 1, output),
        ("invalid op", op.wrapping_byte_add(1), input, 1, output),
        ("invalid inputs", op, ptr::null(), 1, output),
        ("invalid inputs: expected a count that fits", op, input, usize::MAX, output),
        ("invalid outputs", op, input, 1, ptr::null()),
    ] {
        // SAFETY: each bad argument is one that the function promises to refuse.
        let status = unsafe { onednn_rs_run(op, ONEDNN_RS_FORWARD, inputs, count, outputs, 1) };
        assert_refused(outcome(status), INVALID, words);
    }
    assert_eq!(y.bits(), before);
}

#[test]
fn a_struct_from_a_newer_header_works_until_it_uses_a_new_field() {
    #[repr(C)]
    struct Newer(onednn_rs_op, u64);

    for size in [0, FIRST_OP_SIZE - 8, usize::MAX] {
        refuses(INVALID, "struct_size", |call| call.op.struct_size = size);
    }
    let x = Buffer::holding(&[-1.0], &[1], DataType::F32);
    let relu = |new_field| {
        let op = onednn_rs_op { struct_size: size_of::<Newer>(), ..op(ONEDNN_RS_RELU) };
        run(&Newer(op, new_field), ONEDNN_RS_FORWARD, &[x.tensor()], &[write(x.tensor())])
    };
    assert_refused(relu(1 << 56), UNSUPPORTED, "a field of op beyond its first 120 bytes");
    assert_eq!(x.values(), [-1.0]);
    relu(0).unwrap();
    assert_eq!(x.values(), [0.0]);
}

#[test]
fn nothing_past_the_struct_of_an_older_header_is_read() {
    let x = Buffer::holding(&[3.0, 3.0], &[2], DataType::F32);
    let older = onednn_rs_op { struct_size: FIRST_OP_SIZE, ..op(ONEDNN_RS_SOFTMAX) };
    // The call would refuse either of these fields, if it read them.
    let op = onednn_rs_op { bias: ptr::without_provenance(1), causal_offset: 1, ..older };
    run(&op, ONEDNN_RS_FORWARD, &[x.tensor()], &[write(x.tensor())]).unwrap();
    assert_eq!(x.values(), [0.5, 0.5]);
}

#[test]
fn each_thread_has_its_own_message() {
    refuses(INVALID, "invalid pass", |call| call.pass = 7);
    let other = thread::spawn(|| {
        assert_eq!(last_error(), "");
        refuses(INVALID, "invalid kind", |call| call.op.kind = 0);
    });
    other.join().unwrap();
    assert_eq!(last_error(), "invalid pass: expected 0 to 5, got 7");
}
