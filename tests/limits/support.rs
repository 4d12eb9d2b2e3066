//! Contexts, child processes and the process's own figures.

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::{env, fs, thread};

use onednn::primitive::{Argument, Engine, Memory, Primitive, Role, Stream};
use onednn::{Backend, Context, Element, Result};

pub const BACKENDS: [Backend; 3] = [Backend::Auto, Backend::OneDnn, Backend::Native];

const CHILD: &str = "ONEDNN_RS_TEST_CHILD";

pub fn context(backend: Backend, threads: usize) -> Context {
    Context::builder().backend(backend).threads(threads).build().unwrap()
}

/// Runs a primitive that has one source and one destination.
pub fn execute<S: Element, D: Element>(
    primitive: &Primitive,
    src: &[S],
    dst: &mut [D],
) -> Result<()> {
    let desc = |role| primitive.desc().desc(role).unwrap();
    let src = Memory::borrowed(src, desc(Role::Src(0)))?;
    let mut dst = Memory::borrowed_mut(dst, desc(Role::Dst))?;
    let arguments = [Argument::input(Role::Src(0), &src), Argument::output(Role::Dst, &mut dst)];
    primitive.execute(&mut Stream::new(Engine::cpu()?)?, arguments)
}

/// Turns a hang of this process into its death by `SIGALRM`.
pub fn start_watchdog() {
    // SAFETY: the call only sets a timer.
    unsafe { libc::alarm(180) };
}

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// A command that runs the current test again, alone, after the words of `launcher`.
pub fn child_command(launcher: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(launcher).arg(env::current_exe().unwrap()).env(CHILD, "1");
    command.args([
        "--exact",
        thread::current().name().unwrap(),
        "--include-ignored",
        "--nocapture",
    ]);
    command
}

/// Runs `test` in a process of its own, under a watchdog, once for each set of `NAME=value`s.
pub fn isolated_under(environments: &[&[&str]], test: impl FnOnce()) {
    const STARTED: &str = "the isolated test has started";
    if is_child() {
        println!("{STARTED}");
        start_watchdog();
        return test();
    }
    for variables in environments {
        let output = child_command(variables).output().unwrap();
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let has_passed = output.status.success() && log.contains(STARTED);
        assert!(has_passed, "under {variables:?}, {}: {log}", output.status);
    }
}

pub fn isolated(test: impl FnOnce()) {
    isolated_under(&[&[]], test);
}

pub fn in_forked_child(test: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the child runs `test` and ends, and never returns into its copy of the harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            start_watchdog();
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(test)).is_err().into());
        }
        assert!(child > 0 && libc::waitpid(child, &raw mut status, 0) == child);
    }
    assert_eq!(status, 0, "the child's wait status");
}

/// The number in a line of `/proc/self/status`. Sizes are in KiB.
pub fn process_status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// The softmax of `x`, were each element there `repeats` times in the lane.
pub fn softmax(x: impl Iterator<Item = f64>, repeats: usize) -> Vec<f64> {
    let exponentials: Vec<_> = x.map(f64::exp).collect();
    let sum = exponentials.iter().sum::<f64>() * repeats as f64;
    exponentials.iter().map(|exponential| exponential / sum).collect()
}

/// Values within ±2 that every float type holds exactly. They recur after [`PERIOD`] and no sooner.
pub fn sample(index: usize) -> f64 {
    (index % PERIOD * 97 % PERIOD) as f64 / 64.0 - 2.0
}

/// A prime, so that an offset that wraps at a power of two lands on another value.
pub const PERIOD: usize = 251;
