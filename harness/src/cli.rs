//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::case::Case;
use crate::choices::{Op, Pass};
use crate::contender::{Interpreters, PeerName};
use crate::layer::Window;
use crate::settings::Settings;
use crate::shapes::Shapes;
use crate::suite::{self, Group};
use crate::threads;

const EXAMPLES: &str = "\
Examples:
  onednn-bench softmax 128x1000 --axis -1 --backward
  onednn-bench concat 2x16x3:2x8x3 --axis 1 --backend onednn,native
  onednn-bench convolution 1x64x56x56:64x64x3x3 --padding 1 --weights plain,packed
  onednn-bench --filter log_softmax --time 0.2 --peers=raw
  onednn-bench --peers --json results.json --chart results.svg

Exit status: 0 if all is well, 1 for a failed case or a slowdown, 2 for bad input.";

/// Checks the onednn crate against f64 and times it, beside a copy and other libraries.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Cli {
    /// The operator of a single case; without one, a suite runs
    #[arg(requires = "shape", ignore_case = true)]
    op: Option<Op>,
    /// Such as 128x1000; for concat 2x16x3:2x8x3, or 26*2048x16 for equal parts or the terms of a sum;
    /// for a layer with weights, x and then those, as in 128x768:3072x768
    shape: Option<Shapes>,
    /// The axis of the single case; a negative one counts from the end
    #[arg(long, requires = "op", default_value_t = -1, allow_negative_numbers = true)]
    axis: isize,
    /// Short for --passes backward
    #[arg(long, conflicts_with = "passes")]
    backward: bool,
    /// A suite file, or standard, relative, awkward, smooth, extras, transformer, situations,
    /// layers, layers-plain, layers-memory, layers-awkward, attention, tokens or few-rows; may be
    /// repeated [default: standard]
    #[arg(long, conflicts_with_all = ["op", "Window"])]
    suite: Vec<PathBuf>,
    /// Keep the cases whose name holds this text; if repeated, every one of them
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Seconds of timing for each case, shared by its contenders
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    time: Duration,
    /// Run peers too: all, or those listed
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
    pub fn groups(&self) -> Result<Vec<Group>> {
        let mut settings = self.settings.clone();
        settings.passes.extend(self.backward.then_some(Pass::Backward));
        let mut groups = match (self.op, &self.shape) {
            (Some(op), Some(shapes)) => {
                let case = Case::new(op, shapes.clone(), self.axis)?;
                let case = Case { window: self.window.clone(), ..case };
                let cases = Settings::default().expand(&settings, case)?;
                suite::group(cases.into_iter().map(|case| ((), case)))
            }
            _ if self.suite.is_empty() => suite::standard(&settings)?,
            _ => {
                let suites = self.suite.iter().map(|source| suite::load(source, &settings));
                suites.collect::<Result<Vec<_>>>()?.concat()
            }
        };
        let is_wanted = |case: &Case| {
            self.filter.iter().all(|text| case.to_string().contains(&text.to_lowercase()))
        };
        // The first of a group stays, for the others to be compared with.
        groups.retain(|group| group.iter().any(is_wanted));
        for group in &mut groups {
            let first = group[0].clone();
            group.retain(|case| *case == first || is_wanted(case));
        }
        ensure!(
            !groups.is_empty(),
            "no case's name holds {:?}; --list shows the names",
            self.filter
        );
        Ok(groups)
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
    pub fn peers(&self) -> Vec<PeerName> {
        let is_wanted = |peer: &PeerName| {
            self.peers.as_ref().is_some_and(|named| named.is_empty() || named.contains(peer))
        };
        PeerName::value_variants().iter().copied().filter(is_wanted).collect()
    }

    /// The existing files that the run reads.
    pub fn sources(&self) -> Vec<PathBuf> {
        let paths = self.suite.iter().chain(&self.from).chain(&self.baseline);
        paths.filter_map(|path| path.canonicalize().ok()).collect()
    }
}
