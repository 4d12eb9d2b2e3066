use serde_json::{Value, json};

use crate::Sandbox;

/// Made-up figures in version 1 of the format. The file never changes.
const SAMPLE: &str = include_str!("../data/results-v1.json");

/// A sandbox with the sample as `old.json`, and a changed copy as `new.json`.
fn old_and_new(change: impl FnOnce(&mut Value)) -> Sandbox {
    let mut new = serde_json::from_str(SAMPLE).unwrap();
    change(&mut new);
    Sandbox::new().with("old.json", SAMPLE).with("new.json", new.to_string())
}

fn compare(spread: [f64; 3], flags: &str) -> crate::Outcome {
    let [low, median, high] = spread;
    old_and_new(|new| {
        new["rows"][0]["copy_ratio"] = json!({ "low": low, "median": median, "high": high })
    })
    .run(&format!("--from new.json --baseline old.json {flags}"))
}

#[test]
fn version_1_reads_and_writes_without_loss() {
    let sandbox = old_and_new(|_| {});
    sandbox.run("--from old.json --json again.json").exits(0);
    assert_eq!(sandbox.json("again.json"), sandbox.json("old.json"));
}

#[test]
fn a_baseline_from_before_the_setting_serves_aligned_buffers_and_says_so() {
    let sandbox = old_and_new(|new| {
        new["default_buffers"] = json!("malloc");
        let name = format!("{} buffers=aligned", new["rows"][0]["name"].as_str().unwrap());
        new["rows"][0]["name"] = json!(name);
        new["rows"][0]["copy_ratio"] = json!({ "low": 90.0, "median": 91.0, "high": 92.0 });
    });
    let output = sandbox.run("--from new.json --baseline old.json").exits(1);
    assert!(output.contains("the baseline had aligned buffers"), "{output}");
    assert!(output.contains("buffers=aligned went from"), "{output}");
}

#[test]
fn the_summary_is_against_the_fastest_peer_of_each_row() {
    let table = old_and_new(|_| {}).run("--from old.json").exits(0);
    let summary =
        "geometric mean 2.00× of 2 rows; worst 0.50× (relu 1000 forward, against raw oneDNN)";
    assert!(table.contains(summary), "{table}");
}

#[test]
fn rows_are_counted_by_whose_code_ran() {
    for (implementation, counts) in [
        ("native:copy + native:softmax", "0 oneDNN's, 3 ours, 0 both"),
        ("jit:avx2", "1 oneDNN's, 2 ours, 0 both"),
        ("jit:avx2 + native:copy", "0 oneDNN's, 2 ours, 1 both"),
    ] {
        let sandbox =
            old_and_new(|new| new["rows"][0]["ours"]["implementation"] = json!(implementation));
        let table = sandbox.run("--from new.json").exits(0);
        assert!(table.contains(&format!("Rows by the code that ran: {counts}\n")), "{table}");
    }
}

#[test]
fn a_later_format_is_refused_by_its_version() {
    let sandbox = old_and_new(|new| *new = json!({ "format_version": 2, "rows": "unheard of" }));
    sandbox.run("relu 4 --baseline new.json").is_refused("the format version is 2");
}

#[test]
fn impossible_figures_are_refused() {
    compare([0.0, 0.0, 0.0], "").is_refused("expected 0 < low");
}

#[test]
fn a_baseline_catches_the_cost_of_one_more_copy() {
    let verdict = compare([2.9, 3.0, 3.1], "").exits(1);
    assert!(
        verdict.contains("slower: softmax 128x1000 axis=1 forward went from 2.00 to 3.00"),
        "{verdict}"
    );
}

#[test]
fn a_baseline_lets_noise_and_gains_pass() {
    compare([2.15, 2.2, 2.25], "").exits(0);
    compare([2.0, 2.6, 3.5], "").exits(0);
    compare([0.9, 1.0, 1.1], "").exits(0);
    compare([2.9, 3.0, 3.1], "--tolerance 60").exits(0);
}

#[test]
fn a_slower_machine_is_no_slowdown() {
    let slower = json!({ "low": 1.0, "median": 1.0, "high": 1.0 });
    let sandbox = old_and_new(|new| new["rows"][0]["ours"]["seconds"] = slower);
    sandbox.run("--from new.json --baseline old.json").exits(0);
}

#[test]
fn a_baseline_that_shares_no_case_is_refused() {
    old_and_new(|_| {})
        .run("relu 7 --baseline old.json")
        .is_refused("no time for any of these cases");
}

#[test]
fn a_wrong_result_of_ours_fails_the_run() {
    let sandbox = old_and_new(|new| {
        new["rows"][1]["ours"] = json!({ "status": "failed", "reason": "wrong result" })
    });
    assert!(
        sandbox
            .run("--from new.json")
            .exits(1)
            .contains("onednn FAILED relu 1000 forward: wrong result")
    );
}

#[test]
fn the_chart_shows_losses_as_well_as_wins_and_escapes_text() {
    let sandbox = old_and_new(|new| new["machine"]["cpu"] = json!("<R&D>"));
    sandbox.run("--from new.json --chart chart.svg").exits(0);
    let chart = sandbox.read("chart.svg");
    for part in [r#"class="win""#, r#"class="loss""#, ">8.00×<", ">0.50×<", "&lt;R&amp;D&gt;"] {
        assert!(chart.contains(part), "{part} is not in {chart}");
    }
}

#[test]
fn an_output_never_replaces_an_input_and_is_tried_before_the_run() {
    let sandbox = old_and_new(|_| {});
    sandbox.run("--baseline old.json --json ./old.json").is_refused("already reads or writes");
    sandbox.run("--from old.json --json out --chart out").is_refused("already reads or writes");
    sandbox.run("--json absent/out.json").is_refused("cannot write absent/out.json");
    sandbox.run("--json .").is_refused("not a regular file");
    sandbox.run("--suite absent --json old.json").is_refused("suite absent");
    assert_eq!(sandbox.read("old.json"), SAMPLE);
}
