//! A contender's part in the rounds of its case.

use std::time::Duration;

use anyhow::{Error, Result};
use onednn_timing::rounds::{Rounds, Stopwatch};

use crate::contender::Contender;
use crate::workload::Workload;

const TURN_TIME: Duration = Duration::from_millis(3);
const MIN_ROUNDS: usize = 9;

/// A peer this many times slower than us, and too slow for a turn, leaves after a few rounds.
const HOPELESS_RATIO: f64 = 8.0;
const HOPELESS_ROUNDS: usize = 3;

/// A contender that has passed its check.
pub struct Entrant {
    pub contender: Box<dyn Contender>,
    pub stopwatch: Stopwatch,
    pub failure: Option<Error>,
    rounds: usize,
}

impl Entrant {
    pub fn new(contender: Box<dyn Contender>) -> Self {
        Self { contender, stopwatch: Stopwatch::new(TURN_TIME), failure: None, rounds: usize::MAX }
    }

    pub fn calibrate(&mut self, workload: &mut Workload) -> Result<()> {
        self.stopwatch.calibrate(|turn| self.contender.take_turn(workload, turn))
    }

    /// Spares the time of a peer that a call of `ours` seconds leaves far behind.
    pub fn retire_early_against(&mut self, ours: f64) {
        if self.stopwatch.estimate > HOPELESS_RATIO * ours.max(TURN_TIME.as_secs_f64()) {
            self.rounds = HOPELESS_ROUNDS;
        }
    }

    fn play_round(&mut self, workload: &mut Workload) {
        if self.failure.is_none() && self.stopwatch.times.len() < self.rounds {
            let take = |turn| self.contender.take_turn(workload, turn);
            self.failure = self.stopwatch.record(take).err();
        }
    }
}

/// Gives every entrant a turn on its workload, round after round, until the time is up.
pub fn alternate(
    entrants: &mut [(usize, &mut Entrant)],
    workloads: &mut [Workload],
    time: Duration,
) {
    for index in (Rounds { count: MIN_ROUNDS, time }).turns(entrants.len()) {
        let (workload, entrant) = &mut entrants[index];
        entrant.play_round(&mut workloads[*workload]);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::*;
    use crate::case::Case;
    use crate::choices::{Op, Pass, Request};
    use crate::contender::{Ours, Turn};

    /// Notes what it finds in the output, and then calls us.
    struct Watching(Ours, Rc<RefCell<Vec<Vec<f64>>>>);

    impl Contender for Watching {
        fn implementation(&self) -> &str {
            "watching"
        }

        fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
            assert_eq!(turn.warm_up + turn.calls, 1);
            self.1.borrow_mut().push(workload.values(&workload.outputs[0]).collect());
            self.0.run(workload, turn).map(|_| Duration::from_secs(1))
        }
    }

    #[test]
    fn every_call_in_place_starts_from_the_same_values_and_only_calls_are_timed() {
        for (pass, replaced) in [(Pass::Forward, 0), (Pass::Backward, 1)] {
            let case = Case::new(Op::Sigmoid, "40".parse().unwrap(), 0).unwrap();
            let mut workload =
                Workload::new(&Case { pass, request: Request::InPlace, ..case }).unwrap();
            let input: Vec<_> = workload.values(&workload.inputs[replaced]).collect();
            let seen = Rc::default();
            let mut watching = Watching(Ours::new(&mut workload).unwrap(), Rc::clone(&seen));
            let time = watching.take_turn(&mut workload, Turn { warm_up: 2, calls: 3 });
            assert_eq!(time.unwrap(), Duration::from_secs(3));
            assert_eq!(*seen.borrow(), vec![input; 5]);
        }
    }
}
