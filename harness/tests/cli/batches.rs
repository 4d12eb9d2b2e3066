//! benchdnn's batch files and descriptors.

use crate::{Sandbox, run, run_suite};

const EVERY_DRIVER: &str = include_str!("../data/batches/every_driver");

fn with_stems() -> Sandbox {
    Sandbox::new()
        .with("conv/test_stems", include_str!("../data/batches/conv/test_stems"))
        .with("conv/shapes/stems", include_str!("../data/batches/conv/shapes/stems"))
        .with("conv/shapes/depthwise", include_str!("../data/batches/conv/shapes/depthwise"))
}

#[test]
fn lists_multiply_and_stay_in_force_through_includes_until_a_reset() {
    let listed = with_stems().run("--list --suite conv/test_stems");
    assert!(
        listed.stderr.contains("no activation square\n  line 16: --conv --attr-post-ops=square ")
    );
    let (stem, depthwise) =
        ("1x3x12x12:8x3x3x3 stride=2 end-padding=1", "x8x6x6:8x1x3x3 padding=1 groups=8");
    let expected = format!(
        "\
convolution {stem} forward channels-last fused=bias weights=packed
convolution {stem} backward-data channels-last weights=packed
convolution {stem} backward-weights channels-last fused=bias
convolution 1{depthwise} forward channels-last fused=bias weights=packed
convolution 1{depthwise} backward-data channels-last weights=packed
convolution 1{depthwise} backward-weights channels-last fused=bias
convolution 4{depthwise} forward u8 channels-last weights=packed
convolution 4{depthwise} forward i8 channels-last to-type=f32 weights=packed
convolution 4{depthwise} forward u8 channels-last fused=residual+relu weights=packed
convolution 4{depthwise} forward i8 channels-last to-type=f32 fused=residual+relu weights=packed
convolution 2x8x9:8x8x2 dilation=2 forward blocked8 fused=bias+residual+silu weights=packed
"
    );
    assert_eq!(listed.exits(0), expected);
    let table = with_stems().run("--check --peers=raw --suite conv/test_stems").all_correct();
    assert!(table.contains("  same padding\n"), "{table}");
}

#[test]
fn every_driver_that_we_bind_gives_its_cases_and_the_rest_is_listed() {
    let names = run_suite(EVERY_DRIVER, "--list").exits(0);
    assert_eq!(names, include_str!("../data/batches/every_driver.names"));
    let table = run_suite(EVERY_DRIVER, "--check --peers=raw").all_correct();
    assert_eq!(table.matches("Not timed, in suite: ").count(), 6, "{table}");
    assert!(
        table.contains("this library has no lrn\n  line 21: --lrn --alg=ACROSS mb2ic8ih4ls3\n")
    );
}

#[test]
fn a_batch_file_reads_the_same_however_it_was_saved() {
    let names = |file: Vec<u8>| run_suite(file, "--list").exits(0);
    let utf16 =
        format!("\u{feff}{EVERY_DRIVER}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others = [EVERY_DRIVER.replace('\n', " \r\n\r\n"), EVERY_DRIVER.replace(' ', " \\\n\t")];
    for file in others.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(names(file), names(EVERY_DRIVER.into()));
    }
}

#[test]
fn the_driver_comes_from_the_file_the_flag_the_folder_or_the_name() {
    let sandbox = Sandbox::new()
        .with("softmax/shapes", "4x8")
        .with("shapes", "4x8")
        .with("my_sum.txt", "4x8");
    let sandbox = sandbox.with("softmax/own", "--eltwise 4x8");
    for (flags, name) in [
        ("softmax/shapes", "softmax 4x8 axis=1 forward\n"),
        ("softmax/shapes --driver reorder", "reorder 4x8 forward\n"),
        ("softmax/own --driver reorder", "relu 4x8 forward\n"),
        ("my_sum.txt", "sum 2*4x8 forward\n"),
    ] {
        assert_eq!(sandbox.run(&format!("--list --suite {flags}")).exits(0), name);
    }
    sandbox.run("--list --suite shapes").is_refused("give it, as in --driver conv");
}

#[test]
fn a_mistake_is_named_by_its_file_and_line() {
    for (text, message) in [
        ("--dri=FWD_I", "the driver conv takes no --dri"),
        ("--axis=1", "the driver conv takes no --axis"),
        ("ic3oc8ih9kk3", "descriptor \"ic3oc8ih9kk3\""),
        ("4x", "expected dims such as"),
        ("--match=(", "--match"),
        ("--batch=absent", "--batch=absent: cannot read"),
        ("--batch=.", "--batch=.: it is not a regular file"),
    ] {
        let sandbox = Sandbox::new()
            .with("outer", "--conv\n--batch=inner")
            .with("inner", format!("\n\n{text}"));
        sandbox
            .run("--suite outer")
            .is_refused(&format!("line 2: --batch=inner: line 3: {message}"));
    }
    run_suite("--conv --dir=FWD_I", "").is_refused("has no problem");
}

#[test]
fn a_file_that_includes_itself_is_refused_but_not_one_that_is_included_twice() {
    let sandbox = Sandbox::new()
        .with("direct", "--eltwise 4 --batch=direct")
        .with("a", "--eltwise --batch=sub/b")
        .with("sub/b", "4 --batch=../sub/../a")
        .with("twice", "--eltwise --batch=leaf --dt=bf16 --batch=leaf")
        .with("leaf", "4");
    sandbox.run("--suite direct").is_refused("--batch=direct: the file includes itself");
    sandbox.run("--suite a").is_refused("the file includes itself");
    assert_eq!(
        sandbox.run("--list --suite twice").exits(0),
        "relu 4 forward\nrelu 4 forward bf16\n"
    );
}

#[test]
fn a_file_that_expands_past_a_limit_is_refused_before_it_is_expanded() {
    let lists = ["alpha", "beta", "mb"].map(|name| format!("--{name}={}1", "1,".repeat(2_000)));
    run_suite(format!("--eltwise {} 4", lists.join(" ")), "").is_refused("more than 100000 cases");

    let long_option = format!("--eltwise --alpha={} {}", "0".repeat(100_000), "4 ".repeat(1_000));
    run_suite(long_option, "").is_refused("more than 50000000 characters");

    // Each file includes the next so many times.
    let chain = |times: usize, length: usize, last: &str| {
        let link = |sandbox: Sandbox, n: usize| {
            sandbox.with(&n.to_string(), format!("--batch={} ", n + 1).repeat(times))
        };
        (0..length)
            .fold(Sandbox::new(), link)
            .with(&length.to_string(), last)
            .run("--suite 0 --driver eltwise")
    };
    chain(2, 50, &"4 ".repeat(100)).is_refused("more than 100000 cases");
    chain(2, 50, "").is_refused("included more than 10000 times");
    chain(2, 50, &format!("--alpha={}", "0".repeat(100_000)))
        .is_refused("more than 50000000 characters");
    chain(1, 70, "4").is_refused("nested more than 64 deep");
}

#[test]
fn results_are_not_written_over_an_included_file() {
    let outcome = with_stems().run("--check --suite conv/test_stems --json conv/shapes/depthwise");
    outcome.is_refused("already reads or writes that file");
}

#[test]
fn a_descriptor_names_the_case_that_the_flags_would() {
    for (descriptor, flags) in [
        (
            "conv mb2_ic3oc64_ih224kh7sh2ph3",
            "convolution 2x3x224x224:64x3x7x7 --stride 2 --padding 3",
        ),
        (
            "convolution g2ic4oc6iw9ow9kw3dw1n\"same\"",
            "convolution 2x4x9:6x2x3 --padding 2 --dilation 2",
        ),
        ("convolution mb1ic1oc1id4kd2", "convolution 1x1x4x4x4:1x1x2x2x2"),
        (
            "convolution ic1oc1ih8oh4kh1sh2iw5kw3pw1",
            "convolution 2x1x8x5:1x1x1x3 --stride 2x1 --padding 0x1",
        ),
        ("max_pool mb1ic8ih9kh3", "max_pool 1x8x9x9 --kernel 3 --stride 1"),
        ("average_pool ic8ih9oh5kh2sh2", "average_pool 2x8x9x9 --kernel 2 --end-padding 1"),
        ("linear mb4ic8ih2iw3oc5", "linear 4x48:5x48"),
        ("batch_norm MB4IC8IH3", "batch_norm 4x8x3x3"),
    ] {
        let [described, typed] =
            [descriptor, flags].map(|case| run(&format!("--list {case}")).exits(0));
        assert_eq!(described, typed);
    }
    let names = run_suite("op,shape,type\nlinear,mb4ic8oc5,bf16\n", "--list").exits(0);
    assert_eq!(names, "linear 4x8:5x8 forward bf16\n");
}

#[test]
fn a_bad_descriptor_is_refused_with_its_cause() {
    for (arguments, message) in [
        ("convolution mb2oc4ih8kh3", "lacks ic"),
        ("convolution ic2oc4ih8", "lacks kh"),
        ("convolution ic2oc4ih8kh3sh0", "must be above 0"),
        ("convolution ic2oc4ih8kh3ph-1", "ph is below 0"),
        ("convolution ic2oc4ih8oh2kh3ph0", "leave the end of x out"),
        ("convolution ic2ic3oc4ih8kh3", "gives ic twice"),
        ("convolution g3ic4oc6ih8kh3", "do not divide"),
        ("convolution ic2oc4ih99999999999kh3", "expected entries as in"),
        ("convolution ic2oc4id8kd3ih8kh3", "both a height and a width"),
        ("convolution ic2oc4ih8kh3 --stride 2", "beside a descriptor"),
        ("max_pool ic2oc4ih8kh3", "takes no oc"),
        ("relu mb2ic4", "relu takes dims"),
    ] {
        run(arguments).is_refused(message);
    }
}
