//! The layers of U-Net and YOLO.

use std::process::Command;

use crate::{Sandbox, run, run_suite};

const IMAGES: &str = include_str!("../data/images.tsv");

#[test]
fn the_reference_agrees_with_us_and_with_raw_onednn() {
    let table = run_suite(IMAGES, "--check --peers=raw").all_correct();
    let is_checked_raw = |op: &str| {
        table.lines().any(|row| row.starts_with(op) && row.matches("  ok  ").count() == 2)
    };
    let ops = "transposed_convolution group_norm instance_norm resize_nearest_exact resize_linear \
        adaptive_average_pool adaptive_max_pool hardswish hardsigmoid clip exp log sqrt abs select reduce_l2";
    ops.split(' ').for_each(|op| assert!(is_checked_raw(op), "{op}: {table}"));
}

#[test]
fn the_reference_agrees_with_us_in_bf16_and_in_blocks() {
    run_suite(IMAGES, "--check --type bf16 --format blocked8").all_correct();
}

/// Were the growing axis resized first, the reference would hold 10¹⁰ numbers in between.
#[test]
fn the_reference_of_a_resize_takes_no_more_memory_than_x_and_y() {
    run("resize_nearest 1x1x1x100000:100000x1 --passes forward,backward --check").all_correct();
}

#[test]
fn raw_onednn_does_not_fail_on_a_vast_adaptive_window() {
    run("adaptive_average_pool 1x1x1000001:1 --check --peers=raw").all_correct();
}

#[test]
fn the_built_in_suite_has_each_of_them_in_both_layouts_and_directions() {
    let names = run("--list --suite unet-yolo").exits(0);
    for op in IMAGES.lines().skip(1).filter_map(|row| row.split('\t').next()) {
        let passes =
            if op == "convolution" { &[" forward"][..] } else { &[" forward", " backward"] };
        for (pass, is_last) in passes.iter().flat_map(|pass| [(pass, false), (pass, true)]) {
            let is_wanted = |name: &str| {
                name.starts_with(&format!("{op} "))
                    && name.contains(pass)
                    && name.contains("channels-last") == is_last
            };
            assert!(names.lines().any(is_wanted), "{op}{pass}, channels-last: {is_last}");
        }
    }
}

#[test]
fn a_log_of_raw_onednn_gives_back_the_cases_that_wrote_it() {
    let sandbox = Sandbox::new().with("suite", IMAGES);
    let log = Command::new(env!("CARGO_BIN_EXE_onednn-bench"))
        .args("--suite suite --check --peers=raw --format channels-last".split(' '))
        .env("ONEDNN_VERBOSE", "1")
        .current_dir(sandbox.0.path())
        .output();
    let names = run_suite(log.unwrap().stdout, "--list").exits(0);
    for name in [
        "transposed_convolution 2x6x4x5:6x3x2x2 stride=2 backward-weights channels-last fused=bias",
        "transposed_convolution 2x6x4x5:6x2x3x3:2 stride=2 padding=1 output-padding=1x0 forward channels-last weights=packed",
        "convolution 1x4x5x5:6x4x1x1 forward channels-last fused=bias+clip weights=packed",
        "group_norm 2x6x3x5:3 forward-training channels-last",
        "group_norm 2x5x7:5 backward channels-last",
        "resize_nearest_exact 2x3x4x5:7x3 backward channels-last",
        "resize_linear 1x3x2x3x4:3x2x9 forward channels-last",
        "hardswish 2x3x37 backward channels-last",
        "hardsigmoid 2x3x37 forward channels-last",
        "clip 2x3x37 backward channels-last",
        "exp 2x3x37 backward-from-output channels-last",
        "log 2x3x37 forward channels-last",
        "sqrt 2x3x37 backward channels-last",
        "abs 2x3x37 forward channels-last",
        "reduce_l1 2x19x5 axis=1 forward channels-last",
        "reduce_l2 2x19x5 axis=1 forward channels-last",
    ] {
        assert!(names.lines().any(|line| line == name), "{name} is not in {names}");
    }
}

#[test]
fn benchdnns_drivers_give_their_cases() {
    let batch = "\
--deconv --dir=FWD_I ic4oc2_iw5kw4sw2pw1 ic4oc2_iw5ow10kw3sw2pw1 ic4oc2_iw5ow8kw3sw2pw1 g2ic4oc2_iw5ow11kw2sw2
--gnorm --flags=CH --dir=FWD_I,BWD_DW g2mb3ic4ih5
--resampling --alg=nearest,linear mb1ic3_ih4oh6
--eltwise --alg=clip_v2_dst --alpha=0 --beta=6 --dir=BWD_D 5x7
--reduction --alg=norm_lp_sum --p=1,2,3 4x5:4x1
";
    let expected = "\
transposed_convolution 2x4x5:4x2x4 stride=2 padding=1 forward channels-last weights=packed
transposed_convolution 2x4x5:4x2x3 stride=2 padding=1 output-padding=1 forward channels-last weights=packed
transposed_convolution 2x4x5:4x2x3 stride=2 padding=1 end-padding=2 forward channels-last weights=packed
transposed_convolution 2x4x5:4x1x2:2 stride=2 output-padding=1 forward channels-last weights=packed
group_norm 3x4x5x5:2 forward
group_norm 3x4x5x5:2 backward
resize_nearest_exact 1x3x4x4:6x6 forward
resize_linear 1x3x4x4:6x6 forward
clip 5x7 backward
reduce_l1 4x5 axis=1 forward
reduce_l2 4x5 axis=1 forward
";
    assert_eq!(run_suite(batch, "--list").exits(0), expected);
    let table = run_suite(batch, "--check --peers=raw").all_correct();
    assert!(table.contains("this library has no reduction norm_lp_sum with p 3"), "{table}");
}

#[test]
fn a_bad_case_is_refused_with_its_cause() {
    for (arguments, message) in [
        ("transposed_convolution 1x4x5:2x4x2", "as NxCx…:Cx(OUT/groups)x…"),
        ("transposed_convolution 1x4x5:4x2x2:3", "then :GROUPS"),
        ("transposed_convolution 1x4x5:4x2x2 --output-padding 1", "below the stride"),
        ("transposed_convolution 1x4x5:4x2x2 --padding 3", "leaves nothing of y"),
        ("transposed_convolution 1x4x5:4x2x2 --type u8", "does not take u8"),
        ("convolution 1x4x5:2x4x2 --output-padding 1", "takes no output-padding"),
        ("group_norm 1x4x5:3", "the groups divide C"),
        ("group_norm 1x4x5", "NxCx…:GROUPS"),
        ("resize_linear 1x4x5x5:8", "a size for each spatial axis"),
        ("resize_linear 9999999x9x5:9999999", "is too large"),
        ("resize_linear mb2ic3", "lacks a spatial axis"),
        ("adaptive_max_pool 1x4x5:2 --stride 2", "takes no stride"),
        ("pad_constant 1x4x5", "needs a padding"),
        ("pad_reflect 1x4x5 --padding 5", "reflects more positions than x has"),
        ("log 4x5 --values wide", "only ordinary values"),
        ("select 2*4x5", "A:B:MASK"),
        ("select 4x1:4x5:4x5", "broadcast to A"),
        ("max_pool_with_indices 1x4x5", "needs a kernel"),
    ] {
        run(arguments).is_refused(message);
    }
}
