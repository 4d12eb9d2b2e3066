//! Runs a test in a child process, and reads what Linux says of this one.

use std::panic::{self, AssertUnwindSafe};
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, thread};

use crate::notice;

const CHILD: &str = "ONEDNN_RS_TEST_CHILD";

pub fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs one test of this program. `env` gets the words of `launcher` first, which may be its own
/// options, `NAME=value`s, or another program.
pub fn child_command(test: &str, launcher: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(launcher).arg(env::current_exe().unwrap()).env(CHILD, "1");
    command.args(["--exact", test, "--include-ignored", "--nocapture", "--test-threads=1"]);
    command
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
            wait_until_asleep(&[process::id() as libc::pid_t]);
        }
        return test();
    }
    for variables in environments {
        let log = child_log(&current_test(), variables);
        assert!(log.contains(STARTED), "no test ran under {variables:?}: {log}");
    }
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

/// Turns a hang of this process into its death by `SIGALRM`.
fn start_watchdog() {
    // SAFETY: the call only sets a timer.
    unsafe { libc::alarm(180) };
}

/// The number in a line of `/proc/self/status`. Sizes are in KiB.
pub fn process_status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Looks several times, since a thread also sleeps while it waits for a lock.
pub fn wait_until_asleep(threads: &[libc::pid_t]) {
    let sleeps = |id| {
        fs::read_to_string(format!("/proc/self/task/{id}/status")).unwrap().contains("S (sleeping)")
    };
    let mut calm_looks = 0;
    while calm_looks < 3 {
        calm_looks = if threads.iter().all(sleeps) { calm_looks + 1 } else { 0 };
        thread::sleep(Duration::from_millis(1));
    }
}
