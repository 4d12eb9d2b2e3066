//! The global context. It is set once for a process, so each case runs in a child of its own.

use std::env;

use onednn::{Backend, Context, Softmax, TensorRef};
use onednn_test_support::process::isolated_under;

fn settings_after_a_call() -> String {
    let x = TensorRef::new(&[1.0_f32], &[1]).unwrap();
    match Softmax::new(0).apply(x).and_then(|_| Context::global()) {
        Ok(context) => {
            let stats = context.stats();
            format!("{}, {} of {}", context.backend(), stats.len, stats.capacity)
        }
        Err(error) => error.to_string(),
    }
}

#[test]
fn variables_set_the_global_context_and_a_bad_one_is_named() {
    let cases: [&[&str]; 5] = [
        &["EXPECTED=auto, 1 of 1024"],
        &["ONEDNN_RS_BACKEND=oneDNN", "ONEDNN_RS_CACHE_CAPACITY=0", "EXPECTED=onednn, 0 of 0"],
        &["ONEDNN_RS_BACKEND=native", "ONEDNN_RS_CACHE_CAPACITY=", "EXPECTED=native, 1 of 1024"],
        &[
            "ONEDNN_RS_BACKEND=gpu",
            r#"EXPECTED=invalid ONEDNN_RS_BACKEND: expected auto, onednn or native, got "gpu""#,
        ],
        &[
            "ONEDNN_RS_CACHE_CAPACITY=-1",
            r#"EXPECTED=invalid ONEDNN_RS_CACHE_CAPACITY: expected a number of plans, got "-1""#,
        ],
    ];
    let unset = ["-u", "ONEDNN_RS_BACKEND", "-u", "ONEDNN_RS_CACHE_CAPACITY"];
    let environments = cases.map(|variables| [&unset, variables].concat());
    isolated_under(&environments.each_ref().map(Vec::as_slice), || {
        assert_eq!(settings_after_a_call(), env::var("EXPECTED").unwrap());
    });
}

#[test]
fn code_sets_the_global_context_once_and_beats_the_variables() {
    isolated_under(&[&["ONEDNN_RS_BACKEND=gpu"]], || {
        let set = |backend| {
            let context = Context::builder().backend(backend).cache_capacity(7).build().unwrap();
            Context::set_global(context).is_ok()
        };
        assert_eq!([Backend::Native, Backend::Auto].map(set), [true, false]);
        assert_eq!(settings_after_a_call(), "native, 1 of 7");
    });
}
