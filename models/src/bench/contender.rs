//! A process that runs one case when it is asked to, and is stopped in between.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use onednn_timing::spread::median;
use rustix::process::{Pid, Signal, kill_process};

use crate::profile::Laps;

pub struct Contender {
    pub name: &'static str,
    process: Child,
    answers: BufReader<ChildStdout>,
    /// The median step of each turn.
    turns: Vec<Laps>,
}

impl Contender {
    /// Returns once the process has loaded its model, and has taken a turn that does not count.
    pub fn start(name: &'static str, command: &mut Command) -> Result<Self> {
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process =
            process.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut contender = Self { name, process, answers, turns: Vec::new() };
        contender.take_turn()?;
        contender.turns.clear();
        Ok(contender)
    }

    pub fn take_turn(&mut self) -> Result<()> {
        let (pid, mut answer) = (Pid::from_child(&self.process), String::new());
        kill_process(pid, Signal::CONT)?;
        let is_asked = writeln!(self.process.stdin.as_ref().expect("it is piped")).is_ok();
        let has_answered = is_asked && self.answers.read_line(&mut answer)? > 0;
        ensure!(has_answered, "the process for {} has ended", self.name);
        // The process is stopped, or its threads would spin into the next turn.
        kill_process(pid, Signal::STOP)?;
        let mut steps: Vec<Laps> = serde_json::from_str(&answer)?;
        steps.sort_by(|a, b| total(a).total_cmp(&total(b)));
        self.turns.push(steps.swap_remove(steps.len() / 2));
        Ok(())
    }

    /// The seconds for a step, in each round.
    pub fn times(&self) -> Vec<f64> {
        self.turns.iter().map(total).collect()
    }

    /// The part of a step that each lap takes.
    pub fn shares(&self) -> BTreeMap<String, f64> {
        let share = |lap: &str| median(self.turns.iter().map(|laps| laps[lap] / total(laps)));
        self.turns[0].keys().map(|lap| (lap.clone(), share(lap))).collect()
    }

    /// The most resident memory that the whole process has had.
    pub fn peak_mebibytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
        Ok(peak.context("the system reports no peak memory")?.parse::<u64>()? / 1024)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn total(laps: &Laps) -> f64 {
    laps.values().sum()
}
