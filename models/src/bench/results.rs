//! What a run has found, and how it compares with an earlier one.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::checkpoint::read;

const FORMAT_VERSION: u32 = 1;

/// The growth that counts as noise: of a whole step against the yardstick, and of a lap against the other laps.
const STEP_TOLERANCE: f64 = 0.25;
const LAP_TOLERANCE: f64 = 0.10;
/// A lap must also have grown by this part of the step, since short ones are noisy.
const LEAST_COST: f64 = 0.01;

#[derive(Serialize, Deserialize)]
pub struct Results {
    format_version: u32,
    pub threads: usize,
    pub cases: BTreeMap<String, Timing>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Timing {
    /// We come first.
    pub contenders: Vec<Figures>,
    /// Our time over the yardstick's.
    pub yardsticks: f64,
    /// The part of our step that each lap takes.
    pub shares: BTreeMap<String, f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Figures {
    pub name: String,
    pub seconds: f64,
    pub over_ours: f64,
    pub peak_mebibytes: u64,
}

impl Results {
    pub fn new(threads: usize) -> Self {
        Self { format_version: FORMAT_VERSION, threads, cases: BTreeMap::new() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let results: Self = serde_json::from_slice(&read(path)?)
            .with_context(|| format!("{} holds no results of `bench --json`", path.display()))?;
        let version = results.format_version;
        ensure!(version == FORMAT_VERSION, "{} has the unknown format {version}", path.display());
        Ok(results)
    }

    /// Writes the whole file, or leaves it as it was.
    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
            anyhow::Ok(file.persist(path)?)
        };
        write().map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Timing {
    /// One added copy drowns in the noise of a whole step, but not in that of the lap that it falls into.
    pub fn slowdowns_since(&self, old: &Self) -> BTreeMap<String, f64> {
        let odds = |share: f64| share / (1.0 - share);
        let laps = self.shares.iter().filter_map(|(lap, &share)| {
            let before = old.shares.get(lap).copied().unwrap_or(0.0);
            let growth = odds(share) / odds(before) - 1.0;
            (growth > LAP_TOLERANCE && share - before > LEAST_COST).then(|| (lap.clone(), growth))
        });
        let growth = self.yardsticks / old.yardsticks - 1.0;
        laps.chain((growth > STEP_TOLERANCE).then(|| ("the whole step".to_owned(), growth)))
            .collect()
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Figures { name, seconds, over_ours, peak_mebibytes } in &self.contenders {
            let time = seconds * 1e3;
            writeln!(f, "  {name:30} {time:9.2} ms {over_ours:6.2}× ours {peak_mebibytes:6} MiB")?;
        }
        writeln!(
            f,
            "  ours takes as long as {:.2} products of 1024x1024 matrices, in these parts:",
            self.yardsticks
        )?;
        let mut shares = Vec::from_iter(&self.shares);
        shares.sort_by(|a, b| b.1.total_cmp(a.1));
        shares
            .iter()
            .try_for_each(|(lap, share)| writeln!(f, "    {lap:28} {:9.1} %", *share * 100.0))
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timing(machine: f64, [product, relu, rest]: [f64; 3]) -> Timing {
        let (laps, total) =
            ([("product", product), ("relu", relu), ("rest", rest)], product + relu + rest);
        let shares = laps.map(|(lap, time)| (lap.to_owned(), time / total)).into();
        Timing { yardsticks: total / machine, shares, ..Timing::default() }
    }

    #[test]
    fn a_slower_lap_or_step_is_found_and_a_slower_machine_is_not() {
        let old = timing(1.0, [95.0, 4.9, 0.1]);
        let slower =
            |machine, laps| Vec::from_iter(timing(machine, laps).slowdowns_since(&old).into_keys());
        assert_eq!(slower(1.0, [95.0, 8.0, 0.1]), ["relu"]);
        assert_eq!(slower(1.0, [190.0, 9.8, 0.2]), ["the whole step"]);
        assert!(slower(2.0, [190.0, 9.8, 0.2]).is_empty());
        assert!(slower(1.0, [95.0, 4.9, 0.3]).is_empty());
    }
}
