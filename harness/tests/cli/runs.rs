use crate::{Sandbox, run, run_suite};

const OPERATORS: &str = include_str!("../data/operators.csv");

#[test]
fn the_reference_agrees_with_us_and_with_raw_onednn_on_every_operator() {
    let flags = "--check --format plain,channels-last,blocked8 --peers=raw";
    let table = run_suite(OPERATORS, flags).all_correct();
    assert!(table.contains("90 correct, 0 failed, 0 skipped"), "{table}");
}

#[test]
fn the_reference_agrees_with_us_in_every_setting() {
    let settings = "--passes forward,backward --type f32,bf16,f16,f64 --format plain,blocked16 --request overwrite,accumulate";
    let masks = "--mask none,full,broadcast,lengths";
    for case in [
        format!("softmax 3x19x2 {masks}"),
        format!("log_softmax 3x2x5 {masks}"),
        "concat 2x3x4:2x17x4".to_owned(),
    ] {
        run(&format!("{case} --axis 1 --check {settings}")).all_correct();
    }
}

#[cfg(all(feature = "candle", feature = "rten"))]
#[test]
fn the_rust_peers_give_right_results() {
    let suite = format!("{OPERATORS}softmax,9x1001,1,forward\nrelu,9x1001,,forward\n");
    let table = run_suite(suite, "--check --peers=candle,rten").exits(0);
    assert!(!table.contains("FAILED") && !table.contains("skipped:"), "{table}");
}

#[test]
fn a_run_saves_its_figures_and_its_setting() {
    let sandbox = Sandbox::new();
    let flags = "--threads 1 --request overwrite,accumulate --peers=raw --time 0 --json out.json";
    let table = sandbox.run(&format!("softmax 8x10 --axis -1 --backward {flags}")).exits(0);
    assert_eq!(sandbox.run("--from out.json").exits(0), table);

    let results = sandbox.json("out.json");
    assert_eq!(results["format_version"], 1);
    assert_eq!(results["machine"]["threads"], 1);
    assert!(results["machine"]["cpu"].is_string() && results["versions"]["raw oneDNN"].is_string());
    let (overwrite, accumulate) = (&results["rows"][0], &results["rows"][1]);
    assert_eq!([&overwrite["bytes"], &accumulate["bytes"]], [3 * 320, 4 * 320]);
    assert!(overwrite["copy_ratio"]["median"].is_f64());
    assert!(overwrite["peers"][0]["speedup"]["median"].is_f64());
    assert_eq!(accumulate["relative"]["to"], overwrite["name"]);
    assert_eq!(accumulate["peers"][0]["status"], "skipped");
}

#[test]
fn the_lines_of_a_group_are_compared_with_each_other() {
    let sandbox = Sandbox::new().with("suite", include_str!("../data/suite.tsv"));
    sandbox.run("--suite suite --filter relu --time 0 --json out.json").exits(0);
    assert_eq!(sandbox.json("out.json")["rows"][1]["relative"]["to"], "leaky_relu 16 forward");
}

#[test]
fn a_peer_that_is_not_installed_is_reported_as_skipped() {
    let table = run("relu 16 --check --peers=pytorch --python ./absent").exits(0);
    assert!(table.contains("PyTorch skipped: cannot start ./absent"), "{table}");
}

#[test]
fn a_bad_case_is_refused_with_its_cause() {
    for (arguments, message) in [
        ("softmax", "<SHAPE>"),
        ("softmax 4x0", "numbers above 0"),
        ("softmax 4x4 --axis -3", "axis -3 is out of range"),
        ("softmax 4x4:4x4", "takes one shape"),
        ("relu 9999999999x9999999999", "too large"),
        ("relu 1000000x1000000", "more memory than there is"),
        ("concat 99999999999*1", "more than 10000 parts"),
        ("relu 4 --mask full", "takes no mask"),
        ("relu 4 --temperature 2", "relu takes no temperature"),
        ("softmax 4 --temperature -1", "finite and above 0, but is -1"),
        ("softmax 4 --temperature inf", "finite and above 0, but is inf"),
        ("softmax 4 --passes backward-from-output", "its backward already starts from y"),
        ("selu 4 --passes backward-from-output", "selu has no backward-from-output: only relu"),
        ("sum 2*4 --passes backward-from-output", "sum has no backward-from-output: only relu"),
        ("prelu 4", "prelu needs rank 2 or more"),
        ("sum 4x4:5x4", "must have one shape"),
        ("relu 4 --to-type bf16", "relu takes no to-type"),
        ("reorder 4 --to-format blocked8", "rank 2 or more"),
        ("concat 2*4 --request in-place", "concat forward cannot run in place"),
        ("sum 2*4 --backward --request in-place", "sum backward cannot run in place"),
        ("relu 4 --request in-place --threads 1 --callers 2", "cannot be timed in place"),
        ("sum 10000*1000000000", "more memory than there is"),
        ("relu 4 --format blocked8", "rank 2 or more"),
        ("relu 4 --threads 5000", "1 to 1024"),
        ("relu 4 --pause -1", "from 0 to 1000 ms"),
        ("relu 4 --pause nan", "from 0 to 1000 ms"),
        ("relu 4 --pause 1 --request in-place", "cannot be timed in place"),
        ("concat 4:4 --dims new", "takes no new dims"),
        ("softmax 4 --dims new --mask full", "no mask and one caller"),
        ("relu 4 --time NaN", "from 0 to 3600"),
        ("relu 4 --chart out.svg", "a chart needs a peer"),
        ("--suite absent", "suite absent"),
    ] {
        run(arguments).is_refused(message);
    }
}
