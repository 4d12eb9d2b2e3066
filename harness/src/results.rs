//! The results of a run, and their JSON form, which later versions must go on reading.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

/// New optional fields keep the version; a change of meaning raises it.
pub const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub format_version: u64,
    pub machine: Machine,
    pub versions: BTreeMap<String, String>,
    /// The peers that were asked for and could not start, with the reason.
    pub skipped_peers: BTreeMap<String, String>,
    /// The buffers of each case whose name has none. In a file without this field they were aligned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_buffers: Option<String>,
    pub rows: Vec<Row>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    /// The best that oneDNN was allowed to use.
    pub instruction_set: String,
    pub threads: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub threads: usize,
    /// Read and written by one call.
    pub bytes: usize,
    pub ours: Outcome,
    /// Our time over that of a copy of as many bytes.
    pub copy_ratio: Option<Spread>,
    pub relative: Option<Relative>,
    pub peers: Vec<PeerResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Calls>,
}

/// Calls that were timed one by one. Times are in seconds.
#[derive(Serialize, Deserialize)]
pub struct Calls {
    pub count: usize,
    pub median: f64,
    pub percentile_99: f64,
    /// Of all callers together.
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
    /// Its time over ours.
    pub speedup: Option<Spread>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    Correct { implementation: String, rounds: usize, seconds: Option<Spread> },
    Skipped { reason: String },
    Failed { reason: String },
}

/// The median and the quartiles of values above 0.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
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

/// The value below which a `share` of sorted values lie, unless there are none.
pub fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let rank = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(&values, share));
        Some(Self { low: low?, median: median?, high: high? })
    }

    fn is_valid(self) -> bool {
        0.0 < self.low && self.low <= self.median && self.median <= self.high
    }
}

impl Outcome {
    pub fn seconds(&self) -> Option<Spread> {
        match self {
            Self::Correct { seconds, .. } => *seconds,
            _ => None,
        }
    }
}

impl Row {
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
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&encoding_rs::UTF_8.decode(&fs::read(path)?).0);
        read().with_context(|| format!("results {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        // The version comes first: the rest of a later format may not parse at all.
        #[derive(Deserialize)]
        struct Header {
            format_version: u64,
        }

        let Header { format_version } = serde_json::from_str(text)?;
        ensure!(
            format_version == FORMAT_VERSION,
            "the format version is {format_version}, and this onednn-bench reads version {FORMAT_VERSION}: use a newer one"
        );
        let results: Self = serde_json::from_str(text)?;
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
