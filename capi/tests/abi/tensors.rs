//! The ways in which DLPack and blocking describe memory.

use std::ptr;

use onednn::{DataType, Format, Layout};
use onednn_rs::*;

use crate::support::*;

fn counting(len: usize) -> Buffer {
    let values: Vec<_> = (0..len).map(|value| value as f32).collect();
    Buffer::holding(&values, &[len], DataType::F32)
}

#[test]
fn the_codes_of_the_types_are_those_of_dlpack() {
    assert_eq!([ONEDNN_RS_DL_INT, ONEDNN_RS_DL_FLOAT], [0, 2]);
}

#[test]
fn offsets_and_strides_pick_the_elements() {
    let (x, y) = (counting(12), Buffer::f32(&[2, 2], 0));
    for (strides, expected) in [
        (&[][..], [5.0, 6.0, 7.0, 8.0]),
        (&[1, 4], [5.0, 9.0, 6.0, 10.0]),
        (&[0, 2], [5.0, 7.0, 5.0, 7.0]),
    ] {
        forward(ONEDNN_RS_REORDER, x.window(5, &[2, 2], strides), y.tensor()).unwrap();
        assert_eq!(y.values(), expected);
    }
}

#[test]
fn a_blocked_tensor_is_packed_unless_it_has_strides() {
    let layout = Layout::new(&[2, 10, 3], Format::Blocked8).unwrap();
    let mut expected = vec![0.0; layout.span()];
    for index in 0..60 {
        expected[layout.offset(&[index / 30, index / 3 % 10, index % 3]).unwrap()] = index as f32;
    }
    let x = counting(60);
    for (block_axis, strides) in [(1, &[][..]), (-2, &[]), (1, &[48, 24, 8])] {
        let y = Buffer::f32(&[layout.span()], 0);
        let blocked =
            onednn_rs_tensor { block_axis, block_size: 8, ..y.window(0, &[2, 10, 3], strides) };
        forward(ONEDNN_RS_REORDER, x.window(0, &[2, 10, 3], &[]), blocked).unwrap();
        assert_eq!(y.values(), expected);
    }
}

#[test]
fn a_scalar_needs_no_shape_and_an_empty_tensor_no_data() {
    let scalar = Buffer::holding(&[-8.0], &[], DataType::F32);
    let mut tensor = scalar.tensor();
    tensor.dl.shape = ptr::null();
    forward(ONEDNN_RS_LEAKY_RELU, tensor, tensor).unwrap();
    assert_eq!(scalar.values(), [-2.0]);

    let mut empty = scalar.window(0, &[3, 0], &[i64::MAX, 1]);
    empty.dl.data = ptr::null_mut();
    assert_eq!(forward(ONEDNN_RS_SOFTMAX, empty, empty), Ok(()));
}

#[test]
fn a_skipped_output_needs_only_its_shape() {
    let (joined, last) = (counting(5), Buffer::f32(&[2], 0));
    let mut tensor = joined.window(0, &[3], &[-1]);
    tensor.dl.data = ptr::null_mut();
    (tensor.dl.device.device_type, tensor.dl.dtype.bits) = (0, 0);
    let parts = [onednn_rs_output { tensor, request: ONEDNN_RS_SKIP }, write(last.tensor())];
    run(&op(ONEDNN_RS_SPLIT), ONEDNN_RS_FORWARD, &[joined.tensor()], &parts).unwrap();
    assert_eq!(last.values(), [3.0, 4.0]);
}

#[test]
fn in_place_depends_on_the_elements_and_not_on_their_description() {
    let x = Buffer::holding(&[-4.0, -4.0, 4.0], &[3], DataType::F32);
    let input = x.window(1, &[1, 2], &[]);
    let mut tensor = x.window(0, &[1, 2], &[77, 1]);
    tensor.dl.data = tensor.dl.data.wrapping_byte_add(4);
    let output = onednn_rs_output { tensor, request: ONEDNN_RS_IN_PLACE };
    run(&op(ONEDNN_RS_LEAKY_RELU), ONEDNN_RS_FORWARD, &[input], &[output]).unwrap();
    assert_eq!(x.values(), [-4.0, -1.0, 4.0]);
}

#[test]
fn a_dim_of_1_may_have_any_stride_and_memory_may_be_pinned() {
    let x = counting(6);
    for (stride, device_type) in [(-1, 1), (0, 3), (i64::MIN, 11), (i64::MAX, 1)] {
        for block_size in [0, 2] {
            let (y, strides) =
                (Buffer::f32(&[6], 0), [stride, i64::from(block_size).max(1), stride]);
            let [from, to] = [&x, &y].map(|buffer| {
                let mut tensor = buffer.window(0, &[1, 6, 1], &strides);
                tensor.dl.device.device_type = device_type;
                onednn_rs_tensor { block_axis: 1, block_size, ..tensor }
            });
            forward(ONEDNN_RS_RELU, from, to).unwrap();
            assert_eq!(y.values(), x.values());
        }
    }
}

#[test]
fn a_versioned_tensor_is_an_output_unless_it_is_read_only() {
    let convert = |buffer: &Buffer, major: u32, flags: u64| {
        #[repr(C)]
        struct Managed([u32; 2], [usize; 2], u64, onednn_rs_dl_tensor);

        let managed = Managed([major, 3], [0; 2], flags, buffer.tensor().dl);
        let mut tensor = counting(0).tensor();
        // SAFETY: both pointers lead to locals.
        let status = unsafe {
            onednn_rs_tensor_from_dlpack_versioned((&raw const managed).cast(), &mut tensor)
        };
        outcome(status).map(|()| tensor)
    };
    let (x, y) = (Buffer::holding(&[-1.0, 2.0], &[2], DataType::F32), Buffer::f32(&[2], 0));
    let (read_only, copied) = (convert(&x, 1, 1).unwrap(), convert(&y, 1, 2).unwrap());
    forward(ONEDNN_RS_RELU, read_only, copied).unwrap();
    assert_eq!(y.values(), [0.0, 2.0]);

    let relu = |input, request| {
        let output = onednn_rs_output { tensor: read_only, request };
        run(&op(ONEDNN_RS_RELU), ONEDNN_RS_FORWARD, &[input], &[output])
    };
    for (input, request) in [
        (copied, ONEDNN_RS_OVERWRITE),
        (copied, ONEDNN_RS_ACCUMULATE),
        (read_only, ONEDNN_RS_IN_PLACE),
    ] {
        assert_refused(
            relu(input, request),
            ONEDNN_RS_INVALID_ARGUMENT,
            "y: invalid output: expected a writable",
        );
    }
    relu(copied, ONEDNN_RS_SKIP).unwrap();
    assert_eq!(x.values(), [-1.0, 2.0]);
    assert_refused(convert(&x, 2, 0).map(drop), ONEDNN_RS_UNSUPPORTED, "DLPack 2.3");
}
