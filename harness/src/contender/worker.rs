//! A child process that answers lines of JSON, and is suspended between them because its threads spin.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::{fs::File, mem};

use anyhow::{Context as _, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::skip;

pub struct Worker {
    /// Not reaped before `drop`, so that its id cannot pass to another process.
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    log: File,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Done(T),
    Skipped(String),
    Failed(String),
}

impl Worker {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let log = tempfile::tempfile()?;
        // A suspended child would never notice that we are gone.
        // SAFETY: the hook makes one system call, which is safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                }
            })
        };
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let (requests, replies) =
            child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { child, requests, replies: BufReader::new(replies), log })
    }

    /// Lets the worker run until it has answered.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &serde_json::Value) -> Result<T> {
        self.signal(libc::SIGCONT);
        let mut line = String::new();
        let sent = self.requests.write_all(format!("{request}\n").as_bytes());
        let received = sent.and_then(|()| self.replies.read_line(&mut line));
        self.suspend();
        if !matches!(received, Ok(1..)) {
            bail!("the worker ended: {}", self.last_words());
        }
        match serde_json::from_str(&line)
            .with_context(|| format!("the worker answered {line:?}"))?
        {
            Reply::Done(answer) => Ok(answer),
            Reply::Skipped(reason) => skip(reason),
            Reply::Failed(reason) => Err(anyhow!(reason)),
        }
    }

    /// Returns once all its threads have stopped, or it has ended.
    fn suspend(&self) {
        self.signal(libc::SIGSTOP);
        let events = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
        // SAFETY: all zeros are a valid `siginfo_t`, and `WNOWAIT` leaves the child unreaped.
        unsafe { libc::waitid(libc::P_PID, self.child.id(), &mut mem::zeroed(), events) };
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the id is that of our own, unreaped child.
        unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
    }

    fn last_words(&mut self) -> String {
        let mut log = Vec::new();
        let _ = self.log.rewind().and_then(|()| self.log.read_to_end(&mut log));
        String::from_utf8_lossy(&log).trim().lines().last().unwrap_or("no message").to_owned()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shell(script: &str) -> Worker {
        Worker::spawn(Command::new("sh").args(["-c", script])).unwrap()
    }

    #[test]
    fn a_worker_is_stopped_between_requests() {
        let mut worker = shell(r#"while read line; do echo "{\"done\": $line}"; done"#);
        for number in 0..3 {
            assert_eq!(worker.ask::<u32>(&json!(number)).unwrap(), number);
            let status = std::fs::read_to_string(format!("/proc/{}/status", worker.child.id()));
            assert!(status.unwrap().contains("T (stopped)"));
        }
    }

    #[test]
    fn a_worker_that_dies_is_reported_with_its_last_words() {
        let mut worker = shell("read line; echo out of luck >&2; exit 1");
        for _ in 0..2 {
            let error = worker.ask::<u32>(&json!(0)).unwrap_err();
            assert_eq!(error.to_string(), "the worker ended: out of luck");
        }
    }
}
