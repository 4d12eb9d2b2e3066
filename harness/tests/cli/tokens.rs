//! Attention, the other layers of a transformer, and weights that come from memory.

use crate::{Sandbox, run, run_suite};

const TOKENS: &str = include_str!("../data/tokens.tsv");

#[test]
fn the_reference_agrees_with_us_and_with_composed_attention() {
    let table = run_suite(TOKENS, "--check --type f32,bf16,f16 --peers=composed").all_correct();
    for row in table.lines().filter(|line| line.contains(" forward") || line.contains(" backward"))
    {
        let correct = row.split_whitespace().filter(|&cell| cell == "ok").count();
        assert_eq!(correct, if row.starts_with("attention") { 2 } else { 1 }, "{row}");
    }
}

#[test]
fn the_reference_agrees_with_us_in_place_and_on_the_gradient_of_a_bias() {
    run("rotary 3x5x8 --passes forward,backward --request in-place --check").all_correct();
    run("dropout 3x50 --passes forward,backward --request in-place --check").all_correct();
    run("attention 2*2x2x9x4 --passes backward-weights --attention bias --check").all_correct();
}

#[test]
fn a_sample_of_a_long_attention_agrees_in_each_pass() {
    run("attention 2*1x2x300x32 --attention causal --passes forward,backward --check")
        .all_correct();
}

#[test]
fn only_cold_weights_are_timed_beside_a_read() {
    let sandbox = Sandbox::new();
    let flags = "--weight-type bf16 --cache warm,cold --peers=read --time 0 --json out.json";
    sandbox.run(&format!("linear 2x1024:1024x1024 {flags}")).all_correct();
    let rows = &sandbox.json("out.json")["rows"];
    assert_eq!(rows[1]["name"], "linear 2x1024:1024x1024 forward weight-type=bf16 cache=cold");
    assert_eq!(rows[1]["bytes"], 2 * 1024 * 1024 + 2 * 4 * 2 * 1024);
    assert_eq!(rows[1]["peers"][0]["name"], "plain read");
    assert!(rows[1]["peers"][0]["speedup"]["median"].is_f64() && rows[0]["peers"][0].is_null());
}

#[test]
fn the_kept_sample_and_the_built_in_suites_give_the_names_that_baselines_rely_on() {
    let names =
        run_suite(TOKENS, "--list --suite attention --suite tokens --suite few-rows").exits(0);
    for name in [
        "attention 2x4x3x8:2x2x19x8:2x2x19x5 backward mask=full attention=causal+bias",
        "attention 1x9x1x64:1x3x4096x64 forward bf16 attention=causal",
        "top_k 3x50x2:4 axis=1 backward",
        "embedding 8x128:30522x768 forward",
        "linear 1x576:1536x576 forward weights=packed weight-type=f16 cache=cold",
    ] {
        assert!(names.lines().any(|line| line == name), "{name} is not in {names}");
    }
}

#[test]
fn a_bad_case_is_refused_with_its_cause() {
    for (arguments, message) in [
        ("attention 1x2x3x4", "as NxHxLQxD:NxHKVxLKxD"),
        ("attention 2*2x3x4 --attention causal", "as NxHxLQxD:NxHKVxLKxD"),
        ("attention 1x3x3x4:1x2x5x4", "where HKV divides H"),
        ("attention 1x2x3x4:1x2x5x4:1x2x6x4", "but found 1x2x3x4:1x2x5x4:1x2x6x4"),
        ("attention 2*1x2x3x4 --attention temperatures", "attention takes no temperatures"),
        ("attention 2*1x2x3x4 --passes backward-weights", "it has forward, backward"),
        ("attention 2*1x2x3x4 --format channels-last", "only the plain format"),
        ("attention 2*1x1x2000000000x1 --attention bias --passes backward-weights", "more memory"),
        ("rotary 3x5", "with an even D"),
        ("embedding 3x5", "as INDICES:ROWSxD"),
        ("top_k 3x5:6", "the axis has K elements or more"),
        ("argmax 3x5 --backward", "it has forward"),
        ("argmax 3x5 --request accumulate", "cannot be timed with accumulation"),
        ("relu 4 --cache cold", "relu forward takes no weight-type or cold cache"),
        ("linear 1x4:4x4 --cache cold", "cold weights need 65536 elements"),
        ("linear 1x4:4x4 --weight-type f64", "f32, bf16 or f16"),
    ] {
        run(arguments).is_refused(message);
    }
}
