//! Packed weights, plans and layouts: what they keep, and what they refuse.

use std::ffi::CStr;
use std::ptr;

use onednn::{DataType, Linear, Pass, Tensor};
use onednn_rs::{ONEDNN_RS_INVALID_ARGUMENT as INVALID, ONEDNN_RS_UNSUPPORTED as UNSUPPORTED, *};

use crate::mirror::Setting;
use crate::mirror::handles::{Context, Made, Plan, SETTINGS, Weights};
use crate::mirror::layouts::blank;
use crate::support::*;

fn failure<T>(made: Made<T>) -> Outcome {
    outcome(made.err().unwrap_or(ONEDNN_RS_OK))
}

fn pack(values: &Buffer, bits: onednn_rs_quantization) -> Made<Weights> {
    // SAFETY: the buffer is alive.
    unsafe { Weights::new(&values.tensor(), bits) }
}

fn plan(op: &onednn_rs_op, inputs: &[onednn_rs_tensor], y: onednn_rs_tensor) -> Made<Plan> {
    // SAFETY: a test describes live buffers of its own.
    unsafe { Plan::new(op, ONEDNN_RS_FORWARD, inputs, &[write(y)]) }
}

fn run_plan(plan: &Plan, inputs: &[onednn_rs_tensor], y: onednn_rs_tensor) -> Outcome {
    // SAFETY: a test describes live buffers of its own, and the plan is alive or null.
    outcome(unsafe { plan.run(inputs, &[write(y)]) })
}

#[test]
fn packed_weights_outlive_their_source_and_are_never_unpacked_by_a_call() {
    let source = Buffer::holding(&[0.25; 64 * 128], &[64, 128], DataType::F32);
    let weights = pack(&source, ONEDNN_RS_INT4).unwrap();
    drop(source);
    let (x, y) = (Buffer::holding(&[0.5; 128], &[128], DataType::F32), Buffer::f32(&[64], 0));
    let inputs = [x.tensor(), weights.tensor()];
    run(&op(ONEDNN_RS_LINEAR), ONEDNN_RS_FORWARD, &inputs, &[write(y.tensor())]).unwrap();
    assert!(y.values().iter().all(|y| (y - 16.0).abs() < 0.1), "{:?}", y.values());
    assert_eq!(weights.size(), 64 * 128 * 9 / 16);
}

#[test]
fn the_tensor_of_packed_weights_is_neither_changed_nor_written_nor_viewed() {
    let y = Buffer::f32(&[2, 3], 0);
    let (weights, before) = (pack(&y, ONEDNN_RS_UNQUANTIZED).unwrap(), y.bits());
    let changes: [fn(&mut onednn_rs_tensor); 5] = [
        |w| w.dl.shape = [3, 2].as_ptr(),
        |w| w.dl.strides = [1, 2].as_ptr(),
        |w| w.dl.byte_offset = 4,
        |w| w.dl.dtype.bits = 16,
        |w| w.block_size = 8,
    ];
    for change in changes {
        let mut w = weights.tensor();
        change(&mut w);
        assert_refused(
            forward(ONEDNN_RS_RELU, w, y.tensor()),
            INVALID,
            "x: invalid packed weights",
        );
    }
    let w = weights.tensor();
    assert_refused(forward(ONEDNN_RS_RELU, w, w), INVALID, "a writable tensor, got packed weights");
    // SAFETY: both pointers come from references.
    let narrowed = outcome(unsafe { onednn_rs_narrow(&w, 0, 0, 1, &mut blank()) });
    assert_refused(narrowed, UNSUPPORTED, "a view of packed weights");
    assert_eq!(y.bits(), before);
}

#[test]
fn weights_that_make_no_sense() {
    let (matrix, vector) = (Buffer::f32(&[2, 3], 0), Buffer::f32(&[3], 0));
    assert_refused(failure(pack(&matrix, 3)), INVALID, "invalid quantization");
    assert_refused(failure(pack(&vector, ONEDNN_RS_INT8)), INVALID, "[out, in]");
    // SAFETY: the buffer is alive.
    let import =
        |bits, group| failure(unsafe { Weights::import(&[matrix.tensor(); 3], bits, group) });
    assert_refused(import(ONEDNN_RS_UNQUANTIZED, 0), INVALID, "invalid quantization");
    assert_refused(import(ONEDNN_RS_INT8, 32), INVALID, "invalid group");
    assert_refused(import(ONEDNN_RS_INT4, 5), INVALID, "invalid group");
    assert_refused(import(ONEDNN_RS_INT8, 0), INVALID, "element type f32");
}

#[test]
fn null_handles_and_places() {
    let x = Buffer::f32(&[3], 0);
    let (weights, mut tensor) = (pack(&x, ONEDNN_RS_UNQUANTIZED).unwrap(), x.tensor());
    let (relu, y) = (op(ONEDNN_RS_RELU), write(tensor));
    let refused = |status, words| assert_refused(outcome(status), INVALID, words);
    // SAFETY: each bad argument is one that the function promises to refuse.
    unsafe {
        refused(onednn_rs_weights_new(ptr::null(), 0, &mut ptr::null_mut()), "invalid values");
        refused(onednn_rs_weights_new(&tensor, 0, ptr::null_mut()), "invalid weights");
        refused(onednn_rs_weights_tensor(ptr::null(), &mut tensor), "invalid weights");
        refused(onednn_rs_weights_tensor(weights.0, ptr::null_mut()), "invalid tensor");
        refused(onednn_rs_weights_size(weights.0, ptr::null_mut()), "invalid size");
        refused(onednn_rs_plan_new(&relu, 0, &tensor, 1, &y, 1, ptr::null_mut()), "invalid plan");
        refused(onednn_rs_plan_run(ptr::null(), &tensor, 1, &y, 1), "invalid plan");
        refused(onednn_rs_plan_describe(ptr::null(), ptr::null_mut()), "invalid info");
        let layouts = |place, count| onednn_rs_output_layouts(&relu, 0, &tensor, 1, place, count);
        refused(layouts(&mut blank(), ptr::null_mut()), "invalid count");
        refused(layouts(ptr::null_mut(), &mut 1), "invalid layouts");
        refused(onednn_rs_reshape(&tensor, &3, 1, ptr::null_mut()), "invalid view");
        refused(onednn_rs_permute(&tensor, &0, usize::MAX, &mut blank()), "invalid axes");
        onednn_rs_weights_free(ptr::null_mut());
        onednn_rs_plan_free(ptr::null_mut());
    }
}

#[test]
fn a_plan_says_what_rust_s_says_and_checks_each_run() {
    let [x, w, bias, y] = [&[2, 3][..], &[3, 3], &[3], &[2, 3]].map(|dims| Buffer::f32(dims, 1));
    let (before, inputs) = (y.bits(), [x.tensor(), w.tensor(), bias.tensor()]);
    let context = Context::new(&SETTINGS);
    let linear = onednn_rs_op { bias: &inputs[2], context: context.0, ..op(ONEDNN_RS_LINEAR) };
    let plan = plan(&linear, &inputs[..2], y.tensor()).unwrap();
    drop(context);

    let [a, b, c, mut d] =
        [&[2, 3][..], &[3, 3], &[3], &[2, 3]].map(|it| Tensor::zeros(it, DataType::F32).unwrap());
    let in_rust = Linear::new()
        .bias(&c)
        .plan(Pass::Forward, &[a.view(), b.view()], &[d.overwrite()])
        .unwrap();
    let mut info =
        onednn_rs_plan_info { struct_size: size_of::<onednn_rs_plan_info>(), ..Default::default() };
    // SAFETY: the plan is alive, and owns the strings.
    let texts = unsafe {
        outcome(onednn_rs_plan_describe(plan.0, &mut info)).unwrap();
        [info.implementation, info.reason].map(|text| CStr::from_ptr(text).to_str().unwrap())
    };
    assert_eq!(texts, [in_rust.implementation(), in_rust.reason()]);
    assert_eq!((info.threads, info.scratch_size), (in_rust.threads(), in_rust.scratch_size()));

    let refuses =
        |words, inputs: &[_]| assert_refused(run_plan(&plan, inputs, y.tensor()), INVALID, words);
    refuses("expected 3 (x, w, bias), got 2", &inputs[..2]);
    refuses("input 0 of the plan", &[inputs[1], inputs[1], inputs[2]]);
    refuses("y may overlap bias", &[inputs[0], inputs[1], y.window(3, &[3], &[])]);
    assert_eq!(y.bits(), before);
    run_plan(&plan, &inputs, y.tensor()).unwrap();
    assert_ne!(y.bits(), before);
}

#[test]
fn a_plan_runs_in_place_only_if_it_was_made_so() {
    let buffers = [1, 2].map(|seed| Buffer::f32(&[4], seed));
    let [x, y] = buffers.each_ref().map(Buffer::tensor);
    let [apart, in_place] = [y, x].map(|output| plan(&op(ONEDNN_RS_RELU), &[x], output).unwrap());
    assert_refused(run_plan(&apart, &[x], x), INVALID, "expected one out of place");
    assert_refused(run_plan(&in_place, &[x], y), INVALID, "expected one in place");
}

#[test]
fn a_plan_keeps_its_own_copy_of_the_scales() {
    let (x, y) = (Buffer::holding(&[3.0, -1.0], &[2], DataType::I8), Buffer::f32(&[2], 0));
    let mut scales = [0.5, 4.0];
    let scale = onednn_rs_scale {
        type_code: ONEDNN_RS_DL_INT,
        scale: 0.0,
        zero_point: 0,
        scales: scales.as_ptr(),
        zero_points: ptr::null(),
        channels: 2,
    };
    let setting = Setting::scales(c"scale", &[scale]);
    let plan = plan(&with(ONEDNN_RS_DEQUANTIZE, &[setting.in_c()]), &[x.tensor()], y.tensor());
    scales.fill(9.0);
    run_plan(&plan.unwrap(), &[x.tensor()], y.tensor()).unwrap();
    assert_eq!(y.values(), [1.5, -4.0]);
}

#[test]
fn no_more_layouts_are_stored_than_there_is_room_for() {
    let (x, mut layouts, mut count) = (Buffer::f32(&[2, 3], 0), [blank(); 2], 1);
    let (norm, pass) = (op(ONEDNN_RS_LAYER_NORM), ONEDNN_RS_FORWARD_TRAINING);
    // SAFETY: the buffer is alive, and there is room for `count` layouts.
    let status = unsafe {
        onednn_rs_output_layouts(&norm, pass, &x.tensor(), 1, layouts.as_mut_ptr(), &mut count)
    };
    outcome(status).unwrap();
    assert_eq!((count, layouts.map(|layout| layout.size)), (3, [24, 0]));
}
