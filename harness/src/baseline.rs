//! Finds slowdowns against earlier results.
//!
//! Times from different runs say more about the machine's mood than about the code. So each run's
//! time is first divided by that of the copy in the same rounds, and those ratios are compared.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::results::{Results, Row, Spread};

pub struct Baseline {
    results: Results,
    /// The growth that counts as noise, such as 0.15.
    tolerance: f64,
}

impl Baseline {
    pub fn read(path: &Path, tolerance_percent: u16) -> Result<Self> {
        Ok(Self { results: Results::read(path)?, tolerance: f64::from(tolerance_percent) / 100.0 })
    }

    /// Refuses a comparison that could never fail. Cases are given by name and thread count.
    pub fn expect_any_of(&self, mut cases: impl Iterator<Item = (String, usize)>) -> Result<()> {
        ensure!(
            cases.any(|(name, threads)| self.ratio(&name, threads).is_some()),
            "the baseline has no time for any of these cases on as many threads"
        );
        Ok(())
    }

    pub fn is_slower(&self, row: &Row) -> bool {
        self.ratios(row).is_some_and(|(old, new)| {
            new.median > old.median * (1.0 + self.tolerance) && new.low > old.high
        })
    }

    pub fn verdict(&self, results: &Results) -> String {
        let (Results { rows, machine, default_buffers, .. }, mut lines) = (results, Vec::new());
        if self.results.default_buffers.is_none() && default_buffers.is_some() {
            lines.push("note: the baseline had aligned buffers, as --buffers aligned has".into());
        }
        if self.results.machine != *machine {
            lines.push(format!("warning: the baseline is from {}", self.results.setting()[0]));
        }
        for row in rows {
            match self.ratios(row) {
                None => lines.push(format!("not compared: {}", row.name)),
                Some((old, new)) if self.is_slower(row) => lines.push(format!(
                    "slower: {} went from {:.2} to {:.2} times a copy (+{:.0}%)",
                    row.name,
                    old.median,
                    new.median,
                    (new.median / old.median - 1.0) * 100.0
                )),
                Some(_) => {}
            }
        }
        let compared = rows.iter().filter_map(|row| self.ratios(row)).count();
        let slower = rows.iter().filter(|row| self.is_slower(row)).count();
        lines.push(format!("{slower} of {compared} cases are slower than the baseline\n"));
        lines.join("\n")
    }

    fn ratios(&self, row: &Row) -> Option<(Spread, Spread)> {
        self.ratio(&row.name, row.threads).zip(row.copy_ratio)
    }

    fn ratio(&self, name: &str, threads: usize) -> Option<Spread> {
        let name = match self.results.default_buffers {
            None => name.trim_end_matches(" buffers=aligned"),
            Some(_) => name,
        };
        let mut rows = self.results.rows.iter();
        rows.find(|row| row.name == name && row.threads == threads)?.copy_ratio
    }
}
