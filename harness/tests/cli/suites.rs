use crate::{Sandbox, run, run_suite};

const SAMPLE: &str = include_str!("../data/suite.tsv");

const SAMPLE_CASES: &str = "\
softmax 8x10 axis=1 forward
softmax 8x10 axis=1 backward
log_softmax 2x8x3 axis=1 forward blocked8 accumulate mask=lengths backend=native
log_softmax 2x8x3 axis=1 forward bf16 blocked8 accumulate mask=lengths backend=native
concat 2*4x3:4x1 axis=1 backward threads=2
leaky_relu 16 forward
leaky_relu 160 forward threads=1 callers=2
";

fn list(suite: impl AsRef<[u8]>, flags: &str) -> crate::Outcome {
    run_suite(suite, &format!("--list {flags}"))
}

#[test]
fn the_kept_sample_gives_the_names_that_baselines_rely_on() {
    assert_eq!(list(SAMPLE, "").exits(0), SAMPLE_CASES);
}

#[test]
fn the_kept_sample_of_conversions_temperatures_and_values_gives_its_names() {
    let names = "\
prelu 2x16x3 backward in-place
sum 3*4x5 forward values=wide
sum 3*4x5 forward values=half-minus-1e9
reorder 2x16x3 forward bf16 to-type=f32 to-format=channels-last
softmax 8x10 axis=1 forward
softmax 8x10 axis=1 forward temperature=0.5
log_softmax 8x10 axis=1 forward temperature=2.5 values=half-nan
";
    let sample = include_str!("../data/settings.tsv");
    assert_eq!(list(sample, "").exits(0), names);
    assert_eq!(list(sample.replace("to-", "To "), "").exits(0), names);
}

#[test]
fn a_decimal_comma_is_not_read_as_two_temperatures() {
    let suite = |cell| format!("op;shape;temperature\nsoftmax;4;{cell}\n");
    list(suite("1,5"), "").is_refused("line 2: temperature: the comma in \"1,5\" is ambiguous");
    assert_eq!(list(suite("1.0,5.0"), "").exits(0).lines().count(), 2);
}

#[test]
fn the_smooth_suite_has_each_smooth_activation_in_both_passes_and_types() {
    let names = run("--list --suite smooth").exits(0);
    for op in "elu selu gelu gelu_tanh sigmoid log_sigmoid tanh softplus mish silu".split(' ') {
        for rest in ["forward", "backward", "forward bf16", "backward bf16"] {
            let name = format!("{op} 1024x1536 {rest}");
            assert!(names.lines().any(|line| line == name), "{name}");
        }
    }
}

#[test]
fn the_extras_suite_compares_input_values_with_ordinary_ones() {
    let names = run("--list --suite extras --filter mish --filter forward --filter nan");
    assert_eq!(names.exits(0), "mish 128x1536 forward\nmish 128x1536 forward values=half-nan\n");
}

#[test]
fn a_suite_saved_by_a_spreadsheet_reads_the_same() {
    let quoted = SAMPLE
        .replace("forward,backward", "\"forward,backward\"")
        .replace("f32,bf16", "\"f32,bf16\"");
    let variants = [
        quoted.replace('\t', ","),
        SAMPLE.replace('\t', ";"),
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
        SAMPLE.replace('\n', "\n\n\t\t\t\n"),
        SAMPLE.replace('\t', " \t "),
        SAMPLE.to_uppercase(),
        SAMPLE.replace("\t-1\t", "\t−1.0\t"),
        format!("Our cases, second draft\n\n{SAMPLE}# the end\n"),
    ];
    for variant in variants {
        assert_eq!(list(&variant, "").exits(0), SAMPLE_CASES, "{variant}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(list(utf16, "").exits(0), SAMPLE_CASES);
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (row, message) in [
        ("softmin,4x4", "op: expected one of softmax,"),
        ("softmax,4x", "shape \"4x\""),
        ("softmax,4x4,2", "axis 2 is out of range for rank 2"),
        ("softmax,4x4,one", "axis: expected a whole number"),
        ("softmax,4x4,1,forward,backward", "\"backward\" is in a column with no name"),
        ("concat,4x4:5x5,1", "the parts of 4x4:5x5 may differ along axis 1 only"),
    ] {
        let suite = format!("op,shape,axis,passes\r\nrelu,4\r\n,,\r\n\r\n{row}\r\n");
        list(suite, "").is_refused(&format!("line 5: {message}"));
    }
}

#[test]
fn a_misspelt_column_is_not_ignored() {
    list("op,shape,fromat\nrelu,4x8,blocked8\n", "").is_refused("unknown column \"fromat\"");
}

#[test]
fn a_file_without_cases_is_refused() {
    list("", "").is_refused("no header");
    list("op,shape\n", "").is_refused("no case");
}

#[test]
fn flags_override_a_suite() {
    let names = list("op,shape,type\nrelu,4,bf16\n", "--type f16 --backward").exits(0);
    assert_eq!(names, "relu 4 backward f16\n");
}

#[test]
fn a_filter_keeps_the_case_that_its_matches_are_compared_with() {
    let names = list(SAMPLE, "--filter RELU --filter 160").exits(0);
    assert_eq!(names.lines().collect::<Vec<_>>(), SAMPLE_CASES.lines().collect::<Vec<_>>()[5..]);
    list(SAMPLE, "--filter gelu").is_refused("no case's name holds");
}

#[test]
fn the_built_in_suites_load_and_the_standard_one_is_the_default() {
    let standard = run("--list").exits(0);
    assert!(standard.contains("concat 26*2048x16 axis=1 backward\n"));
    let all = run("--list --suite standard --suite relative --suite awkward").exits(0);
    assert!(all.starts_with(&standard) && all.len() > standard.len());
}

#[test]
fn no_built_in_name_hides_a_file() {
    for name in ["standard", "transformer"] {
        let sandbox = Sandbox::new().with(name, "op,shape\nrelu,7");
        assert_eq!(sandbox.run(&format!("--list --suite {name}")).exits(0), "relu 7 forward\n");
        assert!(sandbox.run("--list").exits(0).contains("softmax"), "the default is no file");
    }
}

#[test]
fn a_setting_that_the_operator_ignores_is_an_error_as_a_flag() {
    for (arguments, message) in [
        ("layer_norm 4x8 --axis 0", "layer_norm takes no axis"),
        ("relu 4x8 --axis -1", "relu takes no axis"),
        ("linear 4x8:3x8 --passes backward-data --fused bias", "a use for fused=bias"),
        ("linear 4x8:3x8 --passes backward-weights --weights plain,packed", "for weights=packed"),
        ("softmax 4x8 --backward --attention bias", "a use for attention=bias"),
    ] {
        run(&format!("{arguments} --list")).is_refused(message);
    }
    list("op,shape\nsoftmax,4x8\n", "--backward --attention bias").is_refused("attention=bias");
    // One of the passes reads the bias.
    run("linear 4x8:3x8 --passes forward,backward-data --fused bias --list").exits(0);
}

#[test]
fn a_stored_suite_with_such_a_setting_opens_whole_with_a_warning() {
    let suite = "op,shape,axis,passes,fused\nlayer_norm,4x8,0\nsoftmax,4x8,0\nlinear,4x8:3x8,,backward-data,bias\n";
    let listed = list(suite, "");
    let warnings = "\
warning: suite suite: line 2: layer_norm ignores axis
warning: suite suite: line 4: linear ignores fused=bias
";
    assert_eq!(listed.stderr, warnings);
    assert_eq!(listed.exits(0).lines().count(), 3);
}

#[test]
fn a_rows_group_and_note_reach_the_table_and_the_json_and_stay_text() {
    let suite = "op,shape,group,note,comment\nrelu,4,Rows,\"two\nlines \u{1b}[2J\",more\nrelu,8,rows\ntanh,4\n";
    let sandbox = Sandbox::new().with("suite", suite);
    let table = sandbox.run("--suite suite --check --json out.json").all_correct();
    assert!(table.contains("  Rows   two lines  [2J; more\nrelu 8 "), "{table}");
    let rows = &sandbox.json("out.json")["rows"];
    assert_eq!([&rows[0]["group"], &rows[0]["note"]], ["Rows", "two\nlines \u{1b}[2J; more"]);
    assert!(rows[1]["group"] == "rows" && rows[2].get("group").is_none());
    assert_eq!(sandbox.run("--from out.json").exits(0), table);
}

#[test]
fn the_help_names_each_suite_and_each_column() {
    let help = run("--help").exits(0);
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/suites")).unwrap() {
        let name = file.unwrap().path().file_stem().unwrap().display().to_string();
        assert!(help.contains(&format!("\n  {name} ")), "{name}");
        let listed = run(&format!("--list --suite {name}"));
        assert_eq!((listed.status, &*listed.stderr), (Some(0), ""));
    }
    let refusal = list("op,shape,other\n", "").stderr;
    let columns = refusal.split_once("expected ").unwrap().1.trim();
    assert!(Vec::from_iter(help.split_whitespace()).join(" ").contains(columns), "{help}");

    let table = run("relu 4 --type f32,bf16 --callers 1,2 --peers=raw --time 0").exits(0);
    let titles =
        table.lines().find(|line| line.starts_with("case")).unwrap().split("  ").map(str::trim);
    for title in titles.filter(|title| *title != "raw oneDNN") {
        assert!(help.split_once("Columns of the results").unwrap().1.contains(title), "{title}");
    }
}
