//! Tells of what a passing test could not check on this machine.

use std::io::{self, Write};
use std::thread;

const PREFIX: &str = "NOT CHECKED in ";

pub fn not_checked(what: &str) {
    write_line(&format!("{PREFIX}{}: {what}", thread::current().name().unwrap_or("a test")));
}

/// For a test of worker threads, which a single core never starts.
pub fn note_if_single_core() {
    if cores() == 1 {
        not_checked("worker threads, since there is only one core");
    }
}

pub fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// Repeats the notices in what a child process wrote.
pub(crate) fn relay(log: &str) {
    log.lines().filter(|line| line.starts_with(PREFIX)).for_each(write_line);
}

/// The test runner captures `eprintln!`, but not this.
fn write_line(line: &str) {
    io::stderr().write_all(format!("\n{line}\n").as_bytes()).unwrap();
}
