//! A list of settings that makes no sense is refused by name, and nothing is written.

use std::ptr;

use onednn::DataType;
use onednn_rs::{ONEDNN_RS_INVALID_ARGUMENT as INVALID, *};

use crate::mirror::Setting;
use crate::support::*;

/// Runs an operator from one 1x2x4 tensor to another, which must stay as it is.
#[track_caller]
fn refuses(words: &str, kind: onednn_rs_kind, list: &[onednn_rs_op_setting]) {
    let (x, y) = (Buffer::f32(&[1, 2, 4], 1), Buffer::f32(&[1, 2, 4], 2));
    let before = y.bits();
    let outcome = run(&with(kind, list), ONEDNN_RS_FORWARD, &[x.tensor()], &[write(y.tensor())]);
    assert_refused(outcome, INVALID, words);
    assert_eq!(y.bits(), before);
}

const WHOLE: onednn_rs_scale = onednn_rs_scale {
    type_code: ONEDNN_RS_DL_UINT,
    scale: 1.0,
    zero_point: 0,
    scales: ptr::null(),
    zero_points: ptr::null(),
    channels: 0,
};

#[test]
fn settings_that_are_unknown_repeated_or_missing() {
    let [axis, kernel, typo] =
        [c"axis", c"kernel", c"strides"].map(|it| Setting::integer(it, 1).in_c());
    refuses("no use for the setting \"strides\"", ONEDNN_RS_MAX_POOLING, &[kernel, typo]);
    refuses("no use for the setting \"axis\"", ONEDNN_RS_RELU, &[axis]);
    refuses("no use for the setting \"kernel\"", ONEDNN_RS_GLOBAL_MAX_POOLING, &[kernel]);
    refuses("\"axis\" is given twice", ONEDNN_RS_SOFTMAX, &[axis, axis]);
    refuses("needs the setting \"kernel\"", ONEDNN_RS_MAX_POOLING, &[]);
    refuses("setting_count: expected at most 32", ONEDNN_RS_SOFTMAX, &[axis; 33]);
    let of_y = Setting::scales(c"y_scale", &[WHOLE]);
    refuses("no use for the setting \"y_scale\"", ONEDNN_RS_MAX_POOLING, &[kernel, of_y.in_c()]);
}

#[test]
fn values_of_the_wrong_type_or_range() {
    let (softmax, pooling) = (ONEDNN_RS_SOFTMAX, ONEDNN_RS_MAX_POOLING);
    for (words, kind, setting) in [
        (
            "axis: expected an integer of 32 bits, got the real 1",
            softmax,
            Setting::real(c"axis", 1.0),
        ),
        ("axis: expected an integer of 32 bits", softmax, Setting::integer(c"axis", 1_i64 << 32)),
        ("causal: expected an integer from 0 up, got -1", softmax, Setting::integer(c"causal", -1)),
        ("mask: expected a tensor, got 1", softmax, Setting::integer(c"mask", 1)),
        ("from 0 up, got [-2]", pooling, Setting::integers(c"kernel", &[-2])),
        ("frozen: expected a flag", ONEDNN_RS_BATCH_NORM, Setting::integer(c"frozen", 2)),
        ("the kind of an activation", ONEDNN_RS_LINEAR, Setting::integer(c"activation", softmax)),
        ("expected one scale, got 2", ONEDNN_RS_QUANTIZE, Setting::scales(c"scale", &[WHOLE; 2])),
    ] {
        refuses(words, kind, &[setting.in_c()]);
    }
}

#[test]
fn bad_pointers_and_types_in_the_list() {
    let axis = Setting::integer(c"axis", 1).in_c();
    let of_type = |value_type| onednn_rs_op_setting { value_type, count: 1, ..axis };
    for (words, setting) in [
        ("invalid name of a setting", onednn_rs_op_setting { name: ptr::null(), ..axis }),
        ("expected UTF-8", onednn_rs_op_setting { name: c"\xff".as_ptr(), ..axis }),
        ("axis: invalid value_type", of_type(0)),
        ("axis: invalid items", of_type(ONEDNN_RS_INTEGERS)),
        ("axis: invalid items", of_type(ONEDNN_RS_SCALES)),
        ("axis: invalid tensor", of_type(ONEDNN_RS_TENSOR)),
    ] {
        refuses(words, ONEDNN_RS_SOFTMAX, &[setting]);
    }
    let listless = onednn_rs_op { setting_count: 1, ..op(ONEDNN_RS_RELU) };
    assert_refused(run(&listless, ONEDNN_RS_FORWARD, &[], &[]), INVALID, "invalid settings");
}

#[test]
fn scales_that_make_no_sense() {
    let scales = [1.0; 4].as_ptr();
    for (words, scale) in [
        ("scale: invalid type_code", onednn_rs_scale { type_code: ONEDNN_RS_DL_FLOAT, ..WHOLE }),
        ("expected a value of u8, got 256", onednn_rs_scale { zero_point: 256, ..WHOLE }),
        ("a positive, normal number", onednn_rs_scale { scale: 0.0, ..WHOLE }),
        ("scale: invalid scales", onednn_rs_scale { channels: 4, ..WHOLE }),
        ("scale: invalid zero_points", onednn_rs_scale { scales, channels: 4, ..WHOLE }),
    ] {
        refuses(words, ONEDNN_RS_QUANTIZE, &[Setting::scales(c"scale", &[scale]).in_c()]);
    }
}

#[test]
fn an_output_may_not_overlap_the_scales_of_its_channels() {
    let (x, y) =
        (Buffer::new(&[2], DataType::I8, 1), Buffer::holding(&[2.0; 2], &[2], DataType::F32));
    let scales = y.tensor().dl.data.cast_const().cast();
    let scale = onednn_rs_scale { type_code: ONEDNN_RS_DL_INT, scales, channels: 2, ..WHOLE };
    let setting = Setting::scales(c"scale", &[scale]);
    let list = [setting.in_c()];
    let outcome = run(
        &with(ONEDNN_RS_DEQUANTIZE, &list),
        ONEDNN_RS_FORWARD,
        &[x.tensor()],
        &[write(y.tensor())],
    );
    assert_refused(outcome, INVALID, "y may overlap scale");
    assert_eq!(y.values(), [2.0; 2]);
}

#[test]
fn a_setting_overrides_its_field_and_an_unused_number_is_ignored() {
    let x = Buffer::holding(&[-8.0], &[1], DataType::F32);
    let list = [Setting::integer(c"alpha", 2).in_c()];
    let op = onednn_rs_op { is_causal: 1, ignored_label: &5, ..with(ONEDNN_RS_LEAKY_RELU, &list) };
    run(&op, ONEDNN_RS_FORWARD, &[x.tensor()], &[write(x.tensor())]).unwrap();
    assert_eq!(x.values(), [-16.0]);
}
