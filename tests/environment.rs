//! The global context. It is set once for a process, so each case runs in a child of its own.

use std::env;
use std::process::Command;

use onednn::{Backend, Context, Softmax, TensorRef};

const CHILD: &str = "ONEDNN_RS_TEST_CHILD";

/// Runs `child` under each set of variables, and compares what it returns.
fn in_children(test: &str, child: impl Fn() -> String, cases: &[(&[(&str, &str)], &str)]) {
    if env::var_os(CHILD).is_some() {
        return print!("<<{}>>", child());
    }
    for (variables, expected) in cases {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", test, "--nocapture"]).env(CHILD, "1");
        command
            .env_remove("ONEDNN_RS_BACKEND")
            .env_remove("ONEDNN_RS_CACHE_CAPACITY")
            .envs(variables.iter().copied());
        let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(output.contains(&format!("<<{expected}>>")), "{variables:?} gave {output}");
    }
}

fn settings_after_a_call() -> String {
    let x = TensorRef::new(&[1.0_f32], &[1]).unwrap();
    match Softmax::new(0).apply(&x).and_then(|_| Context::global()) {
        Ok(context) => format!(
            "{}, {} of {}",
            context.backend(),
            context.stats().len,
            context.stats().capacity
        ),
        Err(error) => error.to_string(),
    }
}

#[test]
fn variables_set_the_global_context_and_a_bad_one_is_named() {
    in_children(
        "variables_set_the_global_context_and_a_bad_one_is_named",
        settings_after_a_call,
        &[
            (&[], "auto, 1 of 1024"),
            (
                &[("ONEDNN_RS_BACKEND", "oneDNN"), ("ONEDNN_RS_CACHE_CAPACITY", "0")],
                "onednn, 0 of 0",
            ),
            (
                &[("ONEDNN_RS_BACKEND", "native"), ("ONEDNN_RS_CACHE_CAPACITY", "")],
                "native, 1 of 1024",
            ),
            (
                &[("ONEDNN_RS_BACKEND", "gpu")],
                r#"invalid ONEDNN_RS_BACKEND: expected auto, onednn or native, got "gpu""#,
            ),
            (
                &[("ONEDNN_RS_CACHE_CAPACITY", "-1")],
                r#"invalid ONEDNN_RS_CACHE_CAPACITY: expected a number of plans, got "-1""#,
            ),
        ],
    );
}

#[test]
fn code_sets_the_global_context_once_and_beats_the_variables() {
    let child = || {
        let set = |backend| {
            Context::set_global(
                Context::builder().backend(backend).cache_capacity(7).build().unwrap(),
            )
        };
        format!(
            "{:?} {}",
            [set(Backend::Native).is_ok(), set(Backend::Auto).is_ok()],
            settings_after_a_call()
        )
    };
    let cases = [(&[("ONEDNN_RS_BACKEND", "gpu")][..], "[true, false] native, 1 of 7")];
    in_children("code_sets_the_global_context_once_and_beats_the_variables", child, &cases);
}
