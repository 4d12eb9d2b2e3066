//! Finds slowdowns against earlier results.
//!
//! Times from different runs say more about the machine's mood than about the code. So each run's
//! time is first divided by that of a yardstick in the same rounds, and those ratios are compared.
//! An operator's yardstick is a copy, and a model's is a product of matrices.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::results::{Results, Row, Step};

/// How often cases are measured before a slowdown is believed.
const ATTEMPTS: usize = 3;

/// The growth of a lap, against the other laps of its step, that counts as noise.
const LAP_TOLERANCE: f64 = 0.10;
/// A lap must also have grown by this part of the step, since short laps are noisy.
const LEAST_COST: f64 = 0.01;

pub struct Baseline {
    pub results: Results,
    /// The growth against the yardstick that counts as noise, such as 0.15.
    tolerance: f64,
}

pub struct Slowdown {
    /// The case, or the part of its step, that has become slower.
    pub subject: String,
    detail: String,
}

impl Baseline {
    pub fn read(path: &Path, tolerance_percent: u16) -> Result<Self> {
        Ok(Self { results: Results::read(path)?, tolerance: f64::from(tolerance_percent) / 100.0 })
    }

    /// The row of a case, if it was timed on as many threads.
    pub fn row(&self, name: &str, threads: usize) -> Option<&Row> {
        let name = match self.results.default_buffers {
            None => name.trim_end_matches(" buffers=aligned"),
            Some(_) => name,
        };
        let row = self.results.rows.iter().find(|row| row.name == name && row.threads == threads);
        row.filter(|row| row.has_yardstick())
    }

    /// Refuses a comparison that could never fail. Cases are given by name and thread count.
    pub fn expect_any_of(&self, mut cases: impl Iterator<Item = (String, usize)>) -> Result<()> {
        ensure!(
            cases.any(|(name, threads)| self.row(&name, threads).is_some()),
            "the baseline has no time for any of these cases on as many threads"
        );
        Ok(())
    }

    /// Replaces the rows by those of `measure` while any seems slower, and returns the slowdowns
    /// that showed every time.
    pub fn confirm(
        &self,
        rows: &mut Vec<Row>,
        mut measure: impl FnMut() -> Result<Vec<Row>>,
    ) -> Result<Vec<Slowdown>> {
        let mut confirmed = self.slowdowns(rows);
        for _ in 1..ATTEMPTS {
            if rows.iter().any(Row::has_failed) || self.slowdowns(rows).is_empty() {
                break;
            }
            *rows = measure()?;
            let again = self.slowdowns(rows);
            confirmed.retain(|first| again.iter().any(|later| later.subject == first.subject));
        }
        Ok(confirmed)
    }

    pub fn slowdowns(&self, rows: &[Row]) -> Vec<Slowdown> {
        let mut slowdowns = Vec::new();
        for row in rows {
            let Some(old) = self.row(&row.name, row.threads) else { continue };
            match (&old.step, &row.step) {
                (Some(old), Some(new)) => slowdowns.extend(self.slower_parts(&row.name, old, new)),
                _ => slowdowns.extend(self.slower_call(old, row)),
            }
        }
        slowdowns
    }

    pub fn verdict(&self, results: &Results) -> String {
        let (Results { rows, machine, default_buffers, .. }, mut lines) = (results, Vec::new());
        if self.results.default_buffers.is_none() && default_buffers.is_some() {
            lines.push("note: the baseline had aligned buffers, as --buffers aligned has".into());
        }
        if self.results.machine != *machine {
            lines.push(format!("warning: the baseline is from {}", self.results.setting()[0]));
        }
        let (mut compared, mut slower) = (0, 0);
        for row in rows {
            if row.has_yardstick() && self.row(&row.name, row.threads).is_some() {
                let slowdowns = self.slowdowns(std::slice::from_ref(row));
                lines.extend(slowdowns.iter().map(|slowdown| format!("slower: {slowdown}")));
                compared += 1;
                slower += usize::from(!slowdowns.is_empty());
            } else {
                lines.push(format!("not compared: {}", row.name));
            }
        }
        lines.push(format!("{slower} of {compared} cases are slower than the baseline\n"));
        lines.join("\n")
    }

    fn slower_call(&self, old: &Row, row: &Row) -> Option<Slowdown> {
        let (old, new) = (old.copy_ratio?, row.copy_ratio?);
        let is_slower = new.median > old.median * (1.0 + self.tolerance) && new.low > old.high;
        let (from, to, percent) = (old.median, new.median, (new.median / old.median - 1.0) * 100.0);
        is_slower.then(|| Slowdown {
            subject: row.name.clone(),
            detail: format!("went from {from:.2} to {to:.2} times a copy (+{percent:.0}%)"),
        })
    }

    /// One added copy drowns in the noise of a whole step, but not in that of the lap that it falls into.
    fn slower_parts(&self, case: &str, old: &Step, new: &Step) -> Vec<Slowdown> {
        let slowdown = |part: &str, growth: f64| Slowdown {
            subject: format!("{case}: {part}"),
            detail: format!("(+{:.0}%)", growth * 100.0),
        };
        let odds = |share: f64| share / (1.0 - share);
        let laps = new.shares.iter().filter_map(|(lap, &share)| {
            let before = old.shares.get(lap).copied().unwrap_or(0.0);
            let growth = odds(share) / odds(before) - 1.0;
            (growth > LAP_TOLERANCE && share - before > LEAST_COST).then(|| slowdown(lap, growth))
        });
        let growth = new.products / old.products - 1.0;
        laps.chain((growth > self.tolerance).then(|| slowdown("the whole step", growth))).collect()
    }
}

impl fmt::Display for Slowdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.detail)
    }
}
