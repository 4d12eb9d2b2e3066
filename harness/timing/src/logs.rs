//! What the rows of a run add up to, where they stand for the calls in a log of oneDNN's.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::results::{Outcome, Row};

/// The name of this crate among the contenders.
pub const OURS: &str = "onednn";

/// Some calls of a log, and the time that the log gives for them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub calls: u64,
    pub seconds: f64,
}

/// The calls that a row stands for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Logged {
    pub log: String,
    #[serde(flatten)]
    pub tally: Tally,
    /// The logged time of those calls whose work differs from the row's.
    pub seconds_with_differences: f64,
}

/// A call of a log or a batch file that no case can express.
#[derive(Serialize, Deserialize)]
pub struct Omitted {
    pub suite: String,
    /// Where it first appears.
    pub place: String,
    pub call: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged: Option<Tally>,
}

#[derive(Serialize, Deserialize)]
pub struct Log {
    pub name: String,
    /// All its calls.
    pub logged: Tally,
    /// Ours comes first.
    pub totals: Vec<Total>,
}

/// One contender's part in a log.
#[derive(Serialize, Deserialize)]
pub struct Total {
    pub contender: String,
    /// The calls that it ran correctly.
    pub covered: Tally,
    pub seconds_with_differences: f64,
    /// Its median time for each of those calls, summed. There is none if nothing was timed.
    pub seconds: Option<f64>,
    /// The same sum of our times, for the same calls.
    pub our_seconds: Option<f64>,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.seconds += other.seconds;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut sum = Self::default();
        tallies.for_each(|tally| sum += tally);
        sum
    }
}

impl Logged {
    pub fn in_log(log: &str) -> Self {
        Self { log: log.to_owned(), tally: Tally::default(), seconds_with_differences: 0.0 }
    }
}

impl Log {
    /// Sums those of the rows that stand for calls of this log.
    pub fn new(name: String, logged: Tally, rows: &[Row]) -> Self {
        let mut totals = vec![Total::of(OURS)];
        for row in rows {
            let Some(calls) = row.logged.as_ref().filter(|calls| calls.log == name) else {
                continue;
            };
            totals[0].add(calls, &row.ours, &row.ours);
            for peer in &row.peers {
                let known = totals.iter().position(|total| total.contender == peer.name);
                let index = known.unwrap_or_else(|| {
                    totals.push(Total::of(&peer.name));
                    totals.len() - 1
                });
                totals[index].add(calls, &peer.outcome, &row.ours);
            }
        }
        Self { name, logged, totals }
    }
}

impl Total {
    fn of(contender: &str) -> Self {
        let (covered, seconds_with_differences, seconds, our_seconds) = Default::default();
        Self {
            contender: contender.to_owned(),
            covered,
            seconds_with_differences,
            seconds,
            our_seconds,
        }
    }

    fn add(&mut self, calls: &Logged, own: &Outcome, ours: &Outcome) {
        if ![own, ours].iter().all(|outcome| matches!(outcome, Outcome::Correct { .. })) {
            return;
        }
        self.covered += calls.tally;
        self.seconds_with_differences += calls.seconds_with_differences;
        for (sum, outcome) in [(&mut self.seconds, own), (&mut self.our_seconds, ours)] {
            if let Some(seconds) = outcome.seconds() {
                *sum.get_or_insert(0.0) += seconds.median * calls.tally.calls as f64;
            }
        }
    }
}
