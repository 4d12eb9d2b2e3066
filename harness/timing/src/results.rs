//! The results of a run, and their JSON form, which later versions must go on reading.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::destination::Destination;
use crate::logs::{Log, Logged, Omitted};
use crate::migration::ModelResults;
use crate::spread::Spread;

/// New optional fields keep the version; a change of meaning raises it.
const FORMAT_VERSION: u64 = 1;

/// Stands for a fact about a machine that a run could not learn.
pub const UNKNOWN: &str = "unknown";

#[derive(Serialize, Deserialize)]
pub struct Results {
    format_version: u64,
    pub machine: Machine,
    pub versions: BTreeMap<String, String>,
    /// The peers that were asked for and could not start, with the reason.
    pub skipped_peers: BTreeMap<String, String>,
    /// The buffers of each case whose name has none. In a file without this field they were aligned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_buffers: Option<String>,
    pub rows: Vec<Row>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<Omitted>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<Log>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    /// The best instruction set that oneDNN was allowed to use.
    pub instruction_set: String,
    pub threads: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub threads: usize,
    /// The bytes that one call reads and writes. A model's row has 0.
    pub bytes: usize,
    pub ours: Outcome,
    /// Our time over that of a copy of as many bytes.
    pub copy_ratio: Option<Spread>,
    pub relative: Option<Relative>,
    pub peers: Vec<PeerResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Calls>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// How the case differs from the calls of oneDNN's that it stands for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub differences: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged: Option<Logged>,
}

/// What is known of a model's step, beside its time.
#[derive(Serialize, Deserialize)]
pub struct Step {
    /// Our time over that of a product of two 1024x1024 matrices.
    pub products: f64,
    /// The part of our step that each lap takes.
    pub shares: BTreeMap<String, f64>,
    /// The most resident memory of each contender's process.
    pub peak_mebibytes: BTreeMap<String, u64>,
}

/// Calls that were timed one by one. Times are in seconds.
#[derive(Serialize, Deserialize)]
pub struct Calls {
    pub count: usize,
    pub median: f64,
    pub percentile_99: f64,
    /// The calls of all callers together.
    pub per_second: f64,
    /// The processor time of the process, over the time that passed.
    pub cores: f64,
    /// The median of a neighbour's products.
    pub product: Option<f64>,
    /// The median of what new dims add to a call.
    pub miss: Option<f64>,
}

/// Our time for an element, over that in the first case of the group.
#[derive(Serialize, Deserialize)]
pub struct Relative {
    pub to: String,
    pub ratio: Spread,
}

#[derive(Serialize, Deserialize)]
pub struct PeerResult {
    pub name: String,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The peer's time over ours.
    pub speedup: Option<Spread>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    Correct { implementation: String, rounds: usize, seconds: Option<Spread> },
    Skipped { reason: String },
    Failed { reason: String },
}

/// How we fare against the fastest peer of each row.
pub struct Summary<'a> {
    pub rows: Vec<Contest<'a>>,
    pub geometric_mean: f64,
    pub worst: Contest<'a>,
}

#[derive(Clone, Copy)]
pub struct Contest<'a> {
    pub case: &'a str,
    pub peer: &'a str,
    pub speedup: Spread,
}

impl Machine {
    pub fn this_one(instruction_set: &str, threads: usize) -> Self {
        let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let cpu = model.map_or(env::consts::ARCH, |(_, name)| name.trim());
        Self { cpu: cpu.to_owned(), instruction_set: instruction_set.to_owned(), threads }
    }
}

impl Outcome {
    /// `times` has the seconds for a call in each round.
    pub fn correct(implementation: &str, times: &[f64]) -> Self {
        let seconds = Spread::of(times.iter().copied());
        Self::Correct { implementation: implementation.to_owned(), rounds: times.len(), seconds }
    }

    pub fn seconds(&self) -> Option<Spread> {
        match self {
            Self::Correct { seconds, .. } => *seconds,
            _ => None,
        }
    }
}

impl Row {
    pub fn new(name: String, threads: usize, ours: Outcome) -> Self {
        let (bytes, copy_ratio, relative, peers, calls, step) = Default::default();
        let (group, note, differences, logged) = Default::default();
        Self {
            name,
            threads,
            bytes,
            ours,
            copy_ratio,
            relative,
            peers,
            calls,
            step,
            group,
            note,
            differences,
            logged,
        }
    }

    /// Only a row that was timed beside a yardstick can be compared with that of another run.
    pub fn has_yardstick(&self) -> bool {
        self.copy_ratio.is_some() || self.step.is_some()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.ours, Outcome::Failed { .. })
    }

    pub fn fastest_peer(&self) -> Option<Contest<'_>> {
        let contests = self.peers.iter().filter_map(|peer| {
            Some(Contest { case: &self.name, peer: &peer.name, speedup: peer.speedup? })
        });
        closest(contests)
    }

    fn spreads(&self) -> impl Iterator<Item = Spread> {
        let relative = self.relative.as_ref().map(|relative| relative.ratio);
        let peers = self.peers.iter().flat_map(|peer| [peer.outcome.seconds(), peer.speedup]);
        [self.ours.seconds(), self.copy_ratio, relative].into_iter().chain(peers).flatten()
    }
}

fn closest<'a>(contests: impl Iterator<Item = Contest<'a>>) -> Option<Contest<'a>> {
    contests.min_by(|a, b| a.speedup.median.total_cmp(&b.speedup.median))
}

impl Results {
    pub fn new(machine: Machine) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            machine,
            versions: BTreeMap::new(),
            skipped_peers: BTreeMap::new(),
            default_buffers: None,
            rows: Vec::new(),
            omitted: Vec::new(),
            logs: Vec::new(),
        }
    }

    pub fn write(&self, destination: &Destination) -> Result<()> {
        destination.write(&(serde_json::to_string_pretty(self)? + "\n"))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&encoding_rs::UTF_8.decode(&fs::read(path)?).0);
        read().with_context(|| format!("results {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        // The version comes first: the rest of a later format may not parse at all.
        #[derive(Deserialize)]
        struct Header {
            format_version: u64,
            /// Only the models' former format has this field.
            cases: Option<IgnoredAny>,
        }

        let Header { format_version, cases } = serde_json::from_str(text)?;
        ensure!(
            format_version == FORMAT_VERSION,
            "the format version is {format_version}, and this program reads version {FORMAT_VERSION}: use a newer one"
        );
        let results = match cases {
            Some(_) => serde_json::from_str::<ModelResults>(text)?.migrate()?,
            None => serde_json::from_str(text)?,
        };
        for row in &results.rows {
            ensure!(
                row.spreads().all(Spread::is_valid),
                "{}: expected 0 < low ≤ median ≤ high",
                row.name
            );
        }
        Ok(results)
    }

    pub fn summary(&self) -> Option<Summary<'_>> {
        let rows: Vec<_> = self.rows.iter().filter_map(Row::fastest_peer).collect();
        let log_sum: f64 = rows.iter().map(|row| row.speedup.median.ln()).sum();
        Some(Summary {
            geometric_mean: (log_sum / rows.len() as f64).exp(),
            worst: closest(rows.iter().copied())?,
            rows,
        })
    }

    /// The machine and the libraries, a line each.
    pub fn setting(&self) -> [String; 2] {
        let Machine { cpu, instruction_set, threads } = &self.machine;
        let versions: Vec<_> =
            self.versions.iter().map(|(name, version)| format!("{name} {version}")).collect();
        [format!("{cpu}, {instruction_set}, threads: {threads}"), versions.join(", ")]
    }
}
