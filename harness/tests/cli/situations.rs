//! Calls that are timed one by one.

use serde_json::Value;

use crate::Sandbox;

/// The table, and the field `calls` of each row.
fn watch(sandbox: &Sandbox, arguments: &str) -> (String, Vec<Value>) {
    let table = sandbox.run(&format!("{arguments} --time 0 --json out.json")).exits(0);
    let results = sandbox.json("out.json");
    (table, results["rows"].as_array().unwrap().iter().map(|row| row["calls"].clone()).collect())
}

#[test]
fn each_situation_reports_the_median_the_99th_percentile_and_the_cores() {
    let sandbox = Sandbox::new();
    for situation in ["--pause 0,2", "--neighbour none,busy", "--callers 1,3", "--dims fixed,new"] {
        let (table, rows) = watch(&sandbox, &format!("softmax 8x300 {situation}"));
        for title in ["median µs", "99th µs", "cores", "calls/s"] {
            assert!(table.contains(title), "{table}");
        }
        assert_eq!(rows.len(), 2);
        for calls in rows {
            let number = |field: &str| calls[field].as_f64().unwrap();
            assert!(
                0.0 < number("median") && number("median") <= number("percentile_99"),
                "{calls}"
            );
            assert!(number("cores") > 0.0 && number("count") >= 3.0, "{calls}");
        }
        assert_eq!(sandbox.run("--from out.json").exits(0), table);
    }
}

#[test]
fn a_pause_bounds_the_rate_of_calls() {
    let (_, rows) = watch(&Sandbox::new(), "relu 16 --pause 10");
    assert!(rows[0]["per_second"].as_f64().unwrap() <= 100.0, "{rows:?}");
}

#[test]
fn products_and_misses_are_reported_only_where_there_are_any() {
    let suite = "op,shape,Neighbor,dims\ngelu,40,products,\ngelu,40,,new\ngelu,40,,\n";
    let (_, rows) = watch(&Sandbox::new().with("suite.csv", suite), "--suite suite.csv");
    let has = |field| Vec::from_iter(rows.iter().map(|calls| calls[field].is_number()));
    assert_eq!(has("product"), [true, false, false]);
    assert_eq!(has("miss"), [false, true, false]);
    assert_eq!(has("median"), [true, true, false]);
}
