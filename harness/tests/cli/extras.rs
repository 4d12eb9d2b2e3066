//! The operators beyond the standard suite, temperatures, attention, working in place, and the kinds of input values.

use crate::{Sandbox, run, run_suite};

const EXTRAS: &str = include_str!("../data/extras.tsv");
const OPERATORS: &str = include_str!("../data/operators.csv");
const TRANSFORMER: &str = include_str!("../data/transformer.tsv");
const FROM_OUTPUT: &str = include_str!("../data/from-output.tsv");

fn check(suite: &str, flags: &str) -> String {
    run_suite(suite, &format!("--check {flags}")).all_correct()
}

#[test]
fn the_reference_agrees_with_us_and_with_raw_onednn() {
    check(EXTRAS, "--peers=raw --type f32,bf16");
    // Every CPU has these in f32.
    for filter in ["temperature", "sum", "selu"] {
        let table = check(EXTRAS, &format!("--peers=raw --type f32 --filter {filter}"));
        assert!(!table.contains("raw oneDNN skipped"), "{table}");
    }
}

#[test]
fn the_reference_agrees_with_us_when_accumulating_in_every_type() {
    check(EXTRAS, "--request accumulate --type f32,bf16,f16,f64");
}

#[test]
fn the_reference_agrees_with_our_kernels_on_every_kind_of_values() {
    for suite in [OPERATORS, EXTRAS] {
        check(
            suite,
            "--type f32,bf16,f16,f64 --values wide,tiny,half-minus-1e9,half-minus-inf,half-nan",
        );
    }
}

#[test]
fn the_reference_agrees_on_attention_arithmetic_and_the_loss() {
    let table = check(TRANSFORMER, "--peers=raw --type f32,bf16,f16,f64");
    assert!(table.contains("forward mask=full attention=causal+bias+temperatures"), "{table}");
    check(TRANSFORMER, "--request accumulate");
    check(TRANSFORMER, "--values wide,tiny,half-minus-1e9,half-minus-inf,half-nan");
    let table = check("op,shape\nadd,4x8:8\ndivide,2*9\nmax,2x3:2x1", "--peers=raw");
    assert!(!table.contains("raw oneDNN skipped"), "{table}");
}

#[test]
fn what_attention_arithmetic_and_the_loss_cannot_take_is_named() {
    for (case, message) in [
        ("add 4x8", "add takes two shapes that broadcast"),
        ("add 4x8:4", "add takes two shapes that broadcast"),
        ("add 8:4x8 --request in-place", "only the second operand of add may broadcast"),
        ("add 2*8 --passes forward-training", "add has no forward-training"),
        ("cross_entropy 4x8 --request in-place", "cross_entropy forward cannot run in place"),
        ("relu 4x8 --attention bias", "relu takes no attention"),
        ("softmax 8 --attention causal", "needs an axis of queries"),
        ("softmax 4x8 --attention casual", "any of causal, bias, temperatures"),
    ] {
        run(&format!("{case} --check")).is_refused(message);
    }
}

#[test]
fn the_gradient_from_y_agrees_with_us_and_with_raw_onednn() {
    let table = check(FROM_OUTPUT, "--peers=raw --request overwrite,in-place");
    assert!(table.contains("tanh 6x37 backward-from-output in-place"), "{table}");
    assert!(!table.contains("raw oneDNN skipped"), "{table}");
}

#[test]
fn the_gradient_from_y_agrees_with_our_kernels_in_every_setting() {
    check(
        FROM_OUTPUT,
        "--backend native --type f32,bf16,f16,f64 --request overwrite,accumulate,in-place \
         --values ordinary,wide,tiny,half-minus-1e9,half-minus-inf,half-nan",
    );
}

#[cfg(all(feature = "candle", feature = "rten"))]
#[test]
fn the_rust_peers_give_right_results() {
    check(EXTRAS, "--peers=candle,rten");
    check(OPERATORS, "--peers=candle --type bf16");
    check(FROM_OUTPUT, "--peers=candle,rten");
    check(TRANSFORMER, "--peers=candle,rten");
}

#[test]
fn each_case_counts_the_bytes_that_it_must_move() {
    for (case, bytes) in [
        ("prelu 2x5", 40 + 20 + 40),
        ("prelu 2x5 --backward", 40 + 20 + 40 + 40 + 20),
        ("add 2x5:5", 40 + 20 + 40),
        ("cross_entropy 2x5 --passes forward-training", 40 + 16 + 40 + 4),
        ("softmax 2x5 --attention bias", 40 + 20 + 40),
        ("softmax 2x5 --attention bias --passes backward,forward", 40 + 40 + 40),
        ("linear 1x32:2x32 --weights int4", 128 + 32 + 8),
        ("sum 3*10", 3 * 40 + 40),
        ("reorder 10 --to-type bf16", 40 + 20),
        ("relu 10 --request in-place", 40 + 40),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{case} --check --json out.json")).exits(0);
        assert_eq!(sandbox.json("out.json")["rows"][0]["bytes"], bytes, "{case}");
    }
}
