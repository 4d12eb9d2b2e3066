//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use clap::{Parser, ValueEnum};

use crate::case::Case;
use crate::choices::{Op, Pass};
use crate::contender::{Interpreters, PeerName};
use crate::import::batch::Driver;
use crate::layer::Window;
use crate::settings::Settings;
use crate::suite::{Entry, Origin, Reading, Suite, ignored_by_all};
use crate::{help, threads};

/// Checks the onednn crate against f64 and times it, beside a copy and other libraries.
#[derive(Parser)]
#[command(version, after_help = help::after_flags())]
pub struct Cli {
    /// The operator of a single case; without one, a suite runs
    #[arg(requires = "shape", ignore_case = true)]
    op: Option<Op>,
    /// Such as 128x1000; for concat 2x16x3:2x8x3, or 26*2048x16 for equal parts or the terms of a sum;
    /// for a layer with weights, x and then those, as in 128x768:3072x768; or a descriptor of
    /// benchdnn's, such as mb2_ic3oc64_ih224kh7sh2ph3
    shape: Option<String>,
    /// The axis of the single case; a negative one counts from the end [default: -1]
    #[arg(long, requires = "op", allow_negative_numbers = true)]
    axis: Option<isize>,
    /// Short for --passes backward
    #[arg(long, conflicts_with = "passes")]
    backward: bool,
    /// A table of cases, an ONEDNN_VERBOSE log, a batch file of benchdnn's, or one of the built-in
    /// suites below; may be repeated [default: standard]
    #[arg(long, conflicts_with_all = ["op", "Window"])]
    suite: Vec<PathBuf>,
    /// benchdnn's driver, such as conv, for a batch file that names none [default: that in the name
    /// of its folder, or in its own]
    #[arg(long, requires = "suite", conflicts_with = "op")]
    driver: Option<Driver>,
    /// Keep the cases whose name holds this text; if repeated, every one of them
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Seconds of timing for each case, shared by its contenders
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    time: Duration,
    /// Run peers too: all, or those listed. Beside a log, raw runs in any case
    #[arg(long, num_args = 0..=1, require_equals = true, value_delimiter = ',', ignore_case = true)]
    peers: Option<Vec<PeerName>>,
    /// Check the results, and time nothing
    #[arg(long, conflicts_with_all = ["time", "baseline", "chart"])]
    check: bool,
    /// Print the names of the cases, and run nothing
    #[arg(long, conflicts_with_all = ["check", "json", "baseline", "chart"])]
    pub list: bool,
    /// Take saved results in place of a run
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "op", "backward", "suite", "filter", "time", "peers", "check", "list", "Window", "Settings",
    ])]
    pub from: Option<PathBuf>,
    /// Save the results
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Draw the comparison with the peers as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Fail if a case is slower than in these saved results
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// The slowdown that counts as noise
    #[arg(long, value_name = "PERCENT", default_value_t = 15, requires = "baseline")]
    pub tolerance: u16,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    pub interpreters: Interpreters,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).context("expected a number from 0 to 3600")
}

impl Cli {
    /// The cases that the filters keep. There may be none, if no call of a file can be expressed.
    pub fn suite(&self) -> Result<Suite> {
        let mut reading = Reading { overrides: self.settings.clone(), driver: self.driver };
        reading.overrides.passes.extend(self.backward.then_some(Pass::Backward));
        let mut suite = Suite::default();
        match (self.op, &self.shape) {
            (Some(op), Some(shape)) => {
                ensure!(self.axis.is_none() || op.has_axis(), "{op} takes no axis");
                let case = Case::typed(op, shape, self.axis.unwrap_or(-1), self.window.clone())?;
                let cases = Settings::default().expand(&reading.overrides, case)?;
                suite.add_groups(
                    cases.into_iter().map(|case| ((), Entry { case, origin: Origin::default() })),
                );
            }
            _ if self.suite.is_empty() => suite = reading.standard()?,
            _ => {
                for source in &self.suite {
                    suite.append(reading.load(source)?);
                }
            }
        }
        for setting in ignored_by_all(suite.cases()) {
            if self.settings.has_flag_for(setting) {
                bail!("no pass that is run has a use for {setting}");
            }
        }
        self.apply_filters(&mut suite)?;
        Ok(suite)
    }

    fn apply_filters(&self, Suite { groups, .. }: &mut Suite) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        let is_wanted = |Entry { case, .. }: &Entry| {
            self.filter.iter().all(|text| case.to_string().contains(&text.to_lowercase()))
        };
        // The first of a group stays, for the others to be compared with.
        groups.retain(|group| group.iter().any(is_wanted));
        for group in groups.iter_mut() {
            let first = group[0].case.clone();
            group.retain(|entry| entry.case == first || is_wanted(entry));
        }
        ensure!(
            !groups.is_empty(),
            "no case's name holds {:?}; --list shows the names",
            self.filter
        );
        Ok(())
    }

    /// The time for each case, unless results are only checked.
    pub fn time(&self) -> Option<Duration> {
        (!self.check).then_some(self.time)
    }

    /// The thread count of the run, which the peers' pools get too.
    pub fn threads(&self) -> usize {
        self.settings.threads.first().map_or_else(threads::available, |threads| threads.get())
    }

    /// In the order of `PeerName`.
    pub fn peers(&self, suite: &Suite) -> Vec<PeerName> {
        let is_wanted = |peer: &PeerName| {
            (*peer == PeerName::Raw && !suite.logs.is_empty())
                || self.peers.as_ref().is_some_and(|named| named.is_empty() || named.contains(peer))
        };
        PeerName::value_variants().iter().copied().filter(is_wanted).collect()
    }

    /// The existing files that the run reads.
    pub fn sources(&self) -> Vec<PathBuf> {
        let paths = self.suite.iter().chain(&self.from).chain(&self.baseline);
        paths.filter_map(|path| path.canonicalize().ok()).collect()
    }
}
