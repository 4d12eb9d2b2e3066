//! Matmul, linear layers, convolutions, poolings, norms and reductions.

use crate::{Sandbox, run, run_suite};

const LAYERS: &str = include_str!("../data/layers.tsv");

#[test]
fn the_reference_agrees_with_us_and_with_raw_onednn() {
    let table = run_suite(LAYERS, "--check --peers=raw").all_correct();
    let skips = Vec::from_iter(table.lines().filter(|line| line.starts_with("raw oneDNN skipped")));
    assert_eq!(skips, ["raw oneDNN skipped 1 of 81: its gradient of rms_norm is wrong"]);
}

#[test]
fn the_reference_agrees_with_us_when_accumulating_in_every_type() {
    run_suite(LAYERS, "--check --type f32,bf16,f16 --request accumulate").all_correct();
}

#[test]
fn a_sample_of_a_large_convolution_agrees_in_each_pass() {
    let case = "convolution 2x64x24x24:64x64x3x3 --padding 1 --format channels-last";
    let flags = "--passes forward,backward-data,backward-weights --check --peers=raw";
    run(&format!("{case} {flags}")).all_correct();
}

#[test]
fn packed_weights_are_timed_beside_plain_ones_and_by_several_callers() {
    let sandbox = Sandbox::new();
    let flags = "--weights plain,packed --threads 1 --callers 1,2 --peers=raw --time 0";
    sandbox.run(&format!("linear 4x8:3x8 --fused bias {flags} --json out.json")).exits(0);
    let rows = &sandbox.json("out.json")["rows"];
    assert_eq!(rows[0]["bytes"], 4 * (32 + 24 + 3 + 12));
    assert_eq!(rows[2]["relative"]["to"], "linear 4x8:3x8 forward fused=bias threads=1");
    assert!(rows[2]["peers"][0]["speedup"]["median"].is_f64());
    assert!(rows[3]["calls"]["median"].is_f64());
}

#[test]
fn the_kept_sample_gives_the_names_that_baselines_rely_on() {
    let names = run_suite(LAYERS, "--list").exits(0);
    for name in [
        "matmul 2x5x7:7x3 backward weights=packed",
        "linear 5x19:33x19 forward fused=residual+silu",
        "convolution 2x3x9x8:5x3x3x2 stride=2x1 padding=1x0 dilation=1x2 backward-data fused=bias",
        "convolution 2x6x11:9x2x3 groups=3 backward-weights channels-last",
        "max_pool 2x5x9x8 kernel=3 stride=2 padding=1 forward",
        "batch_norm 3x5x4x2 forward-training",
        "reduce_mean 3x5x7 axis=2 forward",
    ] {
        assert!(names.lines().any(|line| line == name), "{name} is not in {names}");
    }
    let retyped = LAYERS.to_uppercase().replace('+', " + ").replace("\t2\t", "\t2.0\t");
    assert_eq!(run_suite(&retyped, "--list").exits(0), names);
}

#[test]
fn one_built_in_suite_is_packed_and_channels_last_and_the_other_is_neither() {
    let list = |suite| run(&format!("--list --suite {suite} --filter convolution"));
    let is_tuned = |name: &str| name.contains("channels-last") && name.contains("weights=packed");
    assert!(list("layers").exits(0).lines().all(is_tuned));
    let plain = list("layers-plain").exits(0);
    assert!(!plain.contains("channels-last") && !plain.contains("packed"), "{plain}");
}

#[test]
fn a_bad_cell_is_named_with_its_line_and_column() {
    for (column, cell, message) in [
        ("stride", "1,2", "expected a whole number from 0 to 1000000, or one for each spatial"),
        ("padding", "-1", "expected a whole number"),
        ("dilation", "1.5", "expected a whole number"),
        ("fused", "relu+bias", "expected none, or any of bias, residual and one of relu"),
        ("weights", "8x8", "expected one of plain, packed"),
    ] {
        let suite = format!("op\tshape\t{column}\nconvolution\t1x1x4x4:1x1x2x2\t{cell}\n");
        run_suite(&suite, "--list").is_refused(&format!("line 2: {column}: {message}"));
    }
}

#[test]
fn a_bad_layer_is_refused_with_its_cause() {
    for (arguments, message) in [
        ("matmul 4x5", "the shapes of x and the weights as …xMxK:KxN"),
        ("matmul 2x4x5:3x5x6", "with the same leading dims"),
        ("linear 4x5:5x6", "as …xIN:OUTxIN, but found 4x5:5x6"),
        ("linear 4x5:5", "as …xIN:OUTxIN"),
        ("linear 5:6x5", "an x of rank 2 to 5"),
        ("linear 9999999999x1:9999999999x1", "the result of linear"),
        ("linear 4x5:6x5 --format channels-last", "only the plain format"),
        ("linear 4x5:6x5 --backward", "it has forward, backward-data, backward-weights"),
        ("linear 4x5:6x5 --passes backward-data --fused relu", "nothing fused but a bias"),
        ("linear 4x5:6x5 --type f64", "f32, bf16 or f16"),
        ("linear 4x5:6x5 --values half-nan", "only ordinary values"),
        ("convolution 1x6x8:4x2x3", "the groups divide C and OUT"),
        ("convolution 1x6x8:4x6x3 --kernel 3", "convolution takes no kernel"),
        ("convolution 1x6x8:4x6x3 --stride 0", "the stride must be above 0"),
        ("convolution 1x6x8:4x6x3 --stride 1x2", "one for each of the 1 spatial axes"),
        ("convolution 1x6x8:4x6x3 --dilation 4", "a window spans 9 positions, but x has 8"),
        ("max_pool 1x6x8", "max_pool needs a kernel"),
        ("max_pool 2*1x6x8 --kernel 2", "takes one shape"),
        ("max_pool 1x6x8 --kernel 3 --padding 2", "more than half of the kernel"),
        ("batch_norm 4", "rank 2 or more"),
        ("layer_norm 4x4 --request in-place", "cannot be timed in place"),
        ("matmul 2*4x4 --fused bias", "only linear and the convolutions do"),
        ("relu 4 --weights packed", "relu takes no packed weights"),
        ("relu 4 --stride 2", "relu takes no stride"),
        ("relu 4 --passes backward-data", "relu has no backward-data"),
        ("--suite layers --stride 2", "--stride"),
    ] {
        run(arguments).is_refused(message);
    }
}

#[test]
fn the_reference_agrees_with_our_gradients_of_reductions() {
    for op in ["reduce_sum", "reduce_mean", "reduce_max"] {
        let flags = "--axis 1 --backward --type f32,bf16 --format plain,channels-last --check";
        run(&format!("{op} 3x500x7 {flags}")).all_correct();
    }
}
