//! Logs of `ONEDNN_VERBOSE` as suites. `data/logs/generate.py` made those that the tests read.

use serde_json::Value;

use crate::{Sandbox, run_suite};

const PYTORCH: &str = include_str!("../data/logs/pytorch.log");
const OPENVINO: &str = include_str!("../data/logs/openvino.log");
const OWN: &str = include_str!("../data/logs/own.log");

const RELU: &str = "onednn_verbose,v1,primitive,exec,cpu,eltwise,jit:avx2,forward_inference,\
    data:f32::blocked:ab::f0,,alg:eltwise_relu alpha:0 beta:0,4x8";

/// The results of a log, in which everyone was right.
fn checked(log: &str) -> Value {
    let sandbox = Sandbox::new().with("log", log);
    sandbox.run("--suite log --check --json out.json").all_correct();
    sandbox.json("out.json")
}

fn list(log: impl AsRef<[u8]>) -> String {
    run_suite(log, "--list").exits(0)
}

fn each<'a>(results: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> {
    results[field].as_array().into_iter().flatten()
}

/// Every execution must be in a row or among the omitted, and only those with these reasons there.
#[track_caller]
fn assert_accounts_for_each_call(log: &str, names: &[&str], reasons: &[&str]) {
    let results = checked(log);
    let calls = |field| each(&results, field).map(|it| it["logged"]["calls"].as_u64().unwrap());
    let executions = log.matches(",primitive,exec,").count() as u64;
    assert_eq!(calls("rows").chain(calls("omitted")).sum::<u64>(), executions);
    assert_eq!(results["logs"][0]["logged"]["calls"], executions);
    assert_eq!(results["logs"][0]["totals"][0]["covered"]["calls"], calls("rows").sum::<u64>());
    assert_eq!(Vec::from_iter(each(&results, "omitted").map(|it| &it["reason"])), reasons);
    for name in names {
        assert!(each(&results, "rows").any(|row| row["name"] == *name), "{name}");
    }
}

#[test]
fn pytorchs_log_of_training_bf16_and_int8_is_expressed_whole() {
    let names = [
        "convolution 2x3x20x20:16x3x5x5 stride=2 padding=2 forward to-format=blocked16 fused=bias weights=packed",
        "convolution 2x16x5x5:16x1x3x3 padding=1 groups=16 backward-data blocked16 weights=packed",
        "convolution 2x3x20x20:16x3x3x3 forward u8 channels-last zero-points=x fused=bias weights=packed",
        "linear 80x64:128x64 forward bf16 fused=residual",
        "matmul 128x80:80x64 forward bf16 ba to-format=plain",
        "reorder 16x16x9 forward to-format=cba",
        "reorder 80x64 forward to-type=u8 zero-points=y",
        "batch_norm 2x16x10x10 forward blocked16",
        "global_average_pool 2x16x5x5 forward blocked16",
        "gelu 2x40x128 backward bf16",
        "transposed_convolution 2x3x20x20:3x3x2x2 stride=2 forward channels-last fused=bias weights=packed",
    ];
    assert_accounts_for_each_call(PYTORCH, &names, &[]);
}

#[test]
fn openvinos_log_is_expressed_but_for_floats_that_it_rounds() {
    let names = [
        "convolution 2x16x5x5:16x16x3x3 padding=1 forward bf16 channels-last fused=bias+residual+relu weights=packed",
        "max_pool 2x16x10x10 kernel=3 stride=2 padding=1 forward u8 channels-last",
        "linear 80x64:128x64 forward fused=bias+gelu weights=int8",
        "linear 80x128:64x128 forward i8 to-type=f32 fused=bias weights=packed",
    ];
    let reason = "this library has no activation round_half_to_even";
    assert_accounts_for_each_call(OPENVINO, &names, &[reason; 2]);
}

#[test]
fn our_own_log_is_expressed_whole() {
    let names = [
        "softmax 2x16x5 axis=1 backward",
        "tanh 222 backward-from-output",
        "multiply 6x37:1x37 forward",
        "layer_norm 6x32 forward-training",
        "sum 3*35 forward",
    ];
    assert_accounts_for_each_call(OWN, &names, &[]);
}

#[test]
fn the_total_is_each_median_times_its_count_and_raw_onednn_runs_unasked() {
    let unknown = RELU.replace("eltwise_relu", "eltwise_pow");
    let log = format!("{RELU},1\n{RELU}0,2\nstep 2\n{RELU},3\n{unknown},2\n");
    let sandbox = Sandbox::new().with("log", log);
    let table = sandbox.run("--suite log --time 0 --json out.json").all_correct();
    let results = sandbox.json("out.json");
    for (total, path) in each(&results["logs"][0], "totals").zip(["/ours", "/peers/0"]) {
        let median = |row: usize| {
            results["rows"][row].pointer(path).unwrap()["seconds"]["median"].as_f64().unwrap()
        };
        let ratio = total["seconds"].as_f64().unwrap() / (2.0 * median(0) + median(1));
        assert!((ratio - 1.0).abs() < 1e-9, "{path}: {ratio}");
    }
    assert_eq!(results["logs"][0]["totals"][1]["contender"], "raw oneDNN");
    for text in [
        "log has 4 calls, which took 8.00 ms as logged",
        " 75.0% ",
        "Not timed, in log: this library has no activation pow\n  line 5 (1×, 2.00 ms): cpu,eltwise,",
    ] {
        assert!(table.contains(text), "{text} is not in {table}");
    }
    assert_eq!(sandbox.run("--from out.json").exits(0), table);
}

#[test]
fn a_case_that_does_other_work_than_its_call_says_so() {
    let line = |post_ops| {
        format!(
            "onednn_verbose,v1,primitive,exec,cpu,inner_product,x,forward_inference,\
             src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0,{post_ops},,mb2ic4oc3,1\n"
        )
    };
    let log = line("attr-post-ops:eltwise_linear:0.125") + &line("").repeat(3);
    let table = run_suite(log, "--check").all_correct();
    assert!(table.contains("≈ without post-op linear") && table.contains(" 25.0%\n"), "{table}");
    run_suite(line("attr-post-ops:eltwise_relu+sum"), "--list").is_refused("in that order");
}

#[test]
fn each_form_of_line_since_onednn_3_0_reads_the_same() {
    let now = "src:bf16:a:blocked:acdb::f0 wei:bf16:ap:blocked:AcdB16a2b::f0 bia:undef::undef::: dst:f32:a:blocked:acdb::f0";
    let until_3_5 = "src_bf16:a:blocked:acdb::f0 wei_bf16:ap:blocked:AcdB16a2b::f0 bia_undef::undef::: dst_f32:a:blocked:acdb::f0";
    let until_3_1 = "src_bf16::blocked:acdb:f0 wei_bf16:p:blocked:AcdB16a2b:f0 bia_undef::undef::f0 dst_f32::blocked:acdb:f0";
    for (start, tensors) in [
        ("onednn_verbose,v1,primitive,exec", now),
        ("[rank 0] onednn_verbose,v1,1700000000000.5,primitive,exec", now),
        ("onednn_verbose,primitive,exec", until_3_5),
        ("onednn_verbose,exec", until_3_1),
    ] {
        let line = format!(
            "{start},cpu,convolution,x,forward_inference,{tensors},attr-post-ops:eltwise_relu ,\
             alg:convolution_direct,mb1_ic3oc8_ih9oh4kh3sh2dh0ph0_iw8ow4kw3sw2dw0pw0,0.5"
        );
        assert_eq!(
            list(line),
            "convolution 1x3x9x8:8x3x3x3 stride=2 end-padding=0x1 forward bf16 channels-last \
             to-type=f32 fused=relu weights=packed\n"
        );
    }
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let utf16 = format!("\u{feff}{OWN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let with_stray_bytes = [b"\xff\x00\xc3\n", OWN.as_bytes()].concat();
    let others = [OWN.replace('\n', "\r\n"), OWN.replace('\n', " \n\n12:00:01 INFO ")];
    for log in [utf16, with_stray_bytes].into_iter().chain(others.map(String::into_bytes)) {
        assert_eq!(list(log), list(OWN));
    }
    assert_eq!(checked(&format!("{RELU},1,5\n"))["logs"][0]["logged"]["seconds"], 0.0015);
}

#[test]
fn no_execution_is_dropped_in_silence() {
    let cut_off = &RELU[..70];
    let graph = "onednn_verbose,v1,graph,exec,cpu,100002,sdp,matmul;softmax,,in0_f32,fpm:strict,x,dnnl_backend,9";
    let (on_gpu, empty) = (RELU.replace("cpu", "gpu:0"), RELU.replace("4x8", "0x8"));
    let results = checked(&format!("{cut_off}{RELU},1\n{graph}\n{on_gpu},1\n{empty},1\n"));
    let omitted =
        Vec::from_iter(each(&results, "omitted").map(|it| it["reason"].as_str().unwrap()));
    assert_eq!(omitted.len(), 4);
    for (reason, word) in omitted.iter().zip(["cut short", "graph API", "GPU", "no elements"]) {
        assert!(reason.contains(word), "{reason}");
    }
    // A partition's time is that of its primitives over again.
    assert_eq!(results["logs"][0]["logged"]["seconds"], 0.003);
}

#[test]
fn a_call_that_is_too_large_for_the_machine_leaves_the_others_to_run() {
    let log = format!("{},1\n{RELU},1\n", RELU.replace("4x8", "1000000x1000000"));
    let table = run_suite(log, "--check").exits(0);
    assert!(table.contains("more memory than there is") && table.contains(" 50.0% "), "{table}");
}

#[test]
fn a_log_without_a_call_to_time_is_refused() {
    run_suite("onednn_verbose,v1,info,oneDNN v3.12.0\n", "").is_refused("the log has no call");
    let log = RELU.replace("cpu,eltwise", "cpu,lrn") + ",1";
    run_suite(log, "")
        .is_refused("no call can be timed\nNot timed, in suite: this library has no lrn");
}

#[test]
fn a_list_among_the_flags_counts_each_call_once() {
    let sandbox = Sandbox::new().with("log", format!("{RELU},1\n{RELU},1\n"));
    sandbox.run("--suite log --check --type f32,bf16 --json out.json").all_correct();
    let results = sandbox.json("out.json");
    assert_eq!(results["rows"][1]["name"], "relu 4x8 forward bf16");
    assert_eq!(results["logs"][0]["totals"][0]["covered"]["calls"], 2);
}

#[test]
fn a_table_that_quotes_a_log_is_still_a_table() {
    assert_eq!(
        list(format!("op\tshape\tnote\nsoftmax\t4\t{RELU},1\n")),
        "softmax 4 axis=0 forward\n"
    );
}
