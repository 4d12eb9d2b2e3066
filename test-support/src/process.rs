//! Runs a test in a child process, and reads what Linux says of this one.

use std::env::consts::ARCH;
use std::ffi::c_int;
use std::path::PathBuf;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, thread};

use crate::notice;

const CHILD: &str = "ONEDNN_RS_TEST_CHILD";

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs one test of this program. As for `env`, `launcher` holds any `-u NAME`s and `NAME=value`s,
/// and then perhaps another program.
pub fn child_command(test: &str, mut launcher: &[&str]) -> Command {
    let mut variables = vec![(CHILD, Some("1"))];
    while let Some((variable, rest)) = split_variable(launcher) {
        variables.push(variable);
        launcher = rest;
    }
    let runner = cargo_runner();
    let wrappers = launcher.iter().copied().chain(runner.split_whitespace());
    let mut words = wrappers.map(PathBuf::from).chain([env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.args(words);
    command.args(["--exact", test, "--include-ignored", "--nocapture", "--test-threads=1"]);
    command
}

type Variable<'a> = (&'a str, Option<&'a str>);

fn split_variable<'a, 'b>(words: &'b [&'a str]) -> Option<(Variable<'a>, &'b [&'a str])> {
    match words {
        ["-u", name, rest @ ..] => Some(((name, None), rest)),
        [word, rest @ ..] => word.split_once('=').map(|(name, value)| ((name, Some(value)), rest)),
        [] => None,
    }
}

/// The emulator that Cargo runs this program in, if any. Linux would not start one for a child.
fn cargo_runner() -> String {
    let name = format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_RUNNER", ARCH.to_uppercase());
    env::var(name).ok().filter(|_| cfg!(target_os = "linux")).unwrap_or_default()
}

/// All that [`child_command`] writes. Panics unless it succeeds.
pub fn child_log(test: &str, launcher: &[&str]) -> String {
    let output = child_command(test, launcher).output().unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "under {launcher:?}, {}: {log}", output.status);
    notice::relay(&log);
    log
}

pub fn current_test() -> String {
    thread::current().name().unwrap().to_owned()
}

/// Runs `test` in a process of its own, under a watchdog.
pub fn isolated(test: impl FnOnce()) {
    isolated_under(&[&[]], test);
}

/// As [`isolated`], once for each set of `NAME=value`s.
pub fn isolated_under(environments: &[&[&str]], test: impl FnOnce()) {
    const STARTED: &str = "the isolated test has started";
    if is_child() {
        println!("{STARTED}");
        start_watchdog();
        // The test runner's own thread allocates until it starts to wait for this one.
        if cfg!(target_os = "linux") {
            wait_until_asleep(&[process::id() as c_int]);
        }
        return test();
    }
    for variables in environments {
        let log = child_log(&current_test(), variables);
        assert!(log.contains(STARTED), "no test ran under {variables:?}: {log}");
    }
}

#[cfg(unix)]
pub fn in_forked_child(test: impl FnOnce()) {
    use std::panic::{self, AssertUnwindSafe};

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

#[cfg(not(unix))]
pub fn in_forked_child(_: impl FnOnce()) {
    panic!("this platform has no fork, so the test must be marked as ignored on it");
}

/// Turns a hang of this process into its death.
fn start_watchdog() {
    const SECONDS: u32 = 180;
    // Not by a thread, which some tests would count.
    #[cfg(unix)]
    // SAFETY: the call only sets a timer.
    let _ = unsafe { libc::alarm(SECONDS) };
    #[cfg(not(unix))]
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(SECONDS.into()));
        process::abort();
    });
}

/// The number in a line of `/proc/self/status`. Sizes are in KiB.
pub fn process_status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Looks several times, since a thread also sleeps while it waits for a lock.
pub fn wait_until_asleep(threads: &[c_int]) {
    let sleeps = |id| {
        fs::read_to_string(format!("/proc/self/task/{id}/status")).unwrap().contains("S (sleeping)")
    };
    let mut calm_looks = 0;
    while calm_looks < 3 {
        calm_looks = if threads.iter().all(sleeps) { calm_looks + 1 } else { 0 };
        thread::sleep(Duration::from_millis(1));
    }
}
