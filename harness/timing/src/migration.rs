//! Reads the files that the models' `bench --json` wrote while it had a format of its own.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use serde::Deserialize;

use crate::results::{Machine, Outcome, PeerResult, Results, Row, Step, UNKNOWN};
use crate::spread::Spread;

#[derive(Deserialize)]
pub struct ModelResults {
    threads: usize,
    cases: BTreeMap<String, Timing>,
}

#[derive(Deserialize)]
struct Timing {
    /// Our figures come first.
    contenders: Vec<Figures>,
    yardsticks: f64,
    shares: BTreeMap<String, f64>,
}

#[derive(Deserialize)]
struct Figures {
    name: String,
    seconds: f64,
    over_ours: f64,
    peak_mebibytes: u64,
}

impl ModelResults {
    /// These files name no machine and count no rounds. Their medians stand for the quartiles too.
    pub fn migrate(self) -> Result<Results> {
        let Self { threads, cases } = self;
        let mut results =
            Results::new(Machine { cpu: UNKNOWN.into(), instruction_set: UNKNOWN.into(), threads });
        let spread = |median| Some(Spread { low: median, median, high: median });
        let outcome = |figures: &Figures| Outcome::Correct {
            implementation: figures.name.clone(),
            rounds: 0,
            seconds: spread(figures.seconds),
        };
        let peer = |figures: &Figures| PeerResult {
            name: figures.name.clone(),
            outcome: outcome(figures),
            speedup: spread(figures.over_ours),
        };
        for (name, Timing { contenders, yardsticks, shares }) in cases {
            let (ours, peers) = contenders.split_first().context("a case has no contenders")?;
            let peaks = contenders.iter().map(|it| (it.name.clone(), it.peak_mebibytes));
            results.rows.push(Row {
                peers: peers.iter().map(peer).collect(),
                step: Some(Step { products: yardsticks, shares, peak_mebibytes: peaks.collect() }),
                ..Row::new(name, threads, outcome(ours))
            });
        }
        Ok(results)
    }
}
