//! The example in each operator's row. No operator is named here, so a new one is tested by having a row.

use clap::ValueEnum;
use onednn_bench::operators::{Formats, Op};
use onednn_bench::suite::Reading;
use onednn_catalog::Class;

use crate::run_suite;

/// A suite of one line: the operator's example, with these further settings.
fn suite(op: Op, further: &[String]) -> String {
    let mut words = op.row().example.split(' ');
    let mut columns = String::from("op\tshape");
    let mut cells = format!("{op}\t{}", words.next().unwrap());
    for setting in words.chain(further.iter().map(String::as_str)) {
        let (column, cell) = setting.split_once('=').unwrap();
        columns += &format!("\t{column}");
        cells += &format!("\t{cell}");
    }
    format!("{columns}\n{cells}\n")
}

#[test]
fn each_example_is_right_in_every_pass_and_raw_onednn_agrees_or_skips_it() {
    for &op in Op::value_variants() {
        let read = Reading::default().parse("example", suite(op, &[]).as_bytes(), None).unwrap();
        let case = &read.groups[0][0].case;
        let (problem, passes) = (case.problem(), case.passes());
        assert_eq!(op.row().is_layer, problem.op.class() == Class::Layer, "{op}");
        assert_eq!(
            passes.len(),
            problem.op.signatures().len(),
            "{op} lacks a pass of the catalog's"
        );

        let formats: &[&str] = match op.row().formats {
            Formats::Any => &["plain", "channels-last"],
            Formats::OrdersOfAxes | Formats::Plain => &["plain"],
        };
        let settings = [
            format!("passes={}", Vec::from_iter(passes.iter().map(ToString::to_string)).join(",")),
            format!("format={}", formats.join(",")),
        ];
        let table =
            run_suite(suite(op, &settings), "--check --type f32,bf16 --peers=raw").all_correct();
        let correct = format!("Against f64: {} correct", 2 * passes.len() * formats.len());
        assert!(table.contains(&correct), "{table}");
    }
}
