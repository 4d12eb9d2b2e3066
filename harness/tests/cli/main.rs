//! The binary, as a user runs it. No test depends on how long anything takes.

mod batches;
mod bytes;
mod examples;
mod extras;
mod images;
mod layers;
mod logs;
mod results;
mod runs;
mod situations;
mod suites;
mod tokens;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A folder to run in.
struct Sandbox(TempDir);

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    fn run(&self, arguments: &str) -> Outcome {
        let output = Command::new(env!("CARGO_BIN_EXE_onednn-bench"))
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            // Tests run side by side, and spinning threads would hold each other up.
            .env("OMP_WAIT_POLICY", "passive")
            .output()
            .unwrap();
        Outcome {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// Runs in an empty folder.
fn run(arguments: &str) -> Outcome {
    Sandbox::new().run(arguments)
}

fn run_suite(suite: impl AsRef<[u8]>, flags: &str) -> Outcome {
    Sandbox::new().with("suite", suite).run(&format!("--suite suite {flags}"))
}

impl Outcome {
    /// Returns the table, in which we ran every case and nobody failed.
    #[track_caller]
    fn all_correct(self) -> String {
        let table = self.exits(0);
        assert!(table.contains(" 0 failed, 0 skipped") && !table.contains("FAILED"), "{table}");
        table
    }

    /// Returns what was printed.
    #[track_caller]
    fn exits(self, status: i32) -> String {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    fn is_refused(&self, message: &str) {
        assert_eq!(self.status, Some(2), "{}{}", self.stdout, self.stderr);
        assert!(self.stderr.contains(message), "{}", self.stderr);
    }
}
