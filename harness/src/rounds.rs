//! Times contenders in many short, alternating turns, so that a machine's drift hits all alike.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use crate::contender::{Contender, Turn};
use crate::results::Spread;
use crate::workload::Workload;

/// The timed part of a turn, in seconds. Half as much again warms up.
const TURN_TIME: f64 = 0.003;
const MIN_ROUNDS: usize = 9;

/// A peer this many times slower than us, and too slow for a turn, leaves after a few rounds.
const HOPELESS_RATIO: f64 = 8.0;
const HOPELESS_ROUNDS: usize = 3;

/// A contender that has passed its check.
pub struct Entrant {
    pub contender: Box<dyn Contender>,
    /// Seconds for a call, in each round that it took part in.
    pub times: Vec<f64>,
    pub failure: Option<Error>,
    /// Seconds for a call, by which turns are sized.
    pub estimate: f64,
    rounds: usize,
}

impl Entrant {
    pub fn new(contender: Box<dyn Contender>) -> Self {
        Self {
            contender,
            times: Vec::new(),
            failure: None,
            estimate: f64::INFINITY,
            rounds: usize::MAX,
        }
    }

    /// Finds how many calls fill a turn.
    pub fn calibrate(&mut self, workload: &mut Workload) -> Result<()> {
        for calls in [1, 8, 64, 512, 4096] {
            if self.take(workload, Turn { warm_up: 1, calls })? * f64::from(calls) > TURN_TIME / 4.0
            {
                break;
            }
        }
        Ok(())
    }

    /// Spares the time of a peer that a call of `ours` seconds leaves far behind.
    pub fn retire_early_against(&mut self, ours: f64) {
        if self.estimate > HOPELESS_RATIO * ours.max(TURN_TIME) {
            self.rounds = HOPELESS_ROUNDS;
        }
    }

    fn take(&mut self, workload: &mut Workload, turn: Turn) -> Result<f64> {
        // A clock too coarse for one call must not make a ratio infinite.
        let elapsed = self.contender.take_turn(workload, turn)?.max(Duration::from_nanos(1));
        let time = elapsed.as_secs_f64() / f64::from(turn.calls);
        // One interrupted turn must not shrink the next to a single, cold call.
        self.estimate = time.min(2.0 * self.estimate);
        Ok(time)
    }

    fn play_round(&mut self, workload: &mut Workload) {
        if self.failure.is_none() && self.times.len() < self.rounds {
            let calls = (TURN_TIME / self.estimate).ceil() as u32;
            match self.take(workload, Turn { warm_up: calls.div_ceil(2), calls }) {
                Ok(time) => self.times.push(time),
                Err(error) => self.failure = Some(error),
            }
        }
    }
}

/// Gives every entrant a turn on its workload, round after round, until the time is up.
pub fn alternate(
    entrants: &mut [(usize, &mut Entrant)],
    workloads: &mut [Workload],
    time: Duration,
) {
    let start = Instant::now();
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in (0..).take_while(|&round| round < MIN_ROUNDS || start.elapsed() < time) {
        // In a fixed order, each would always inherit the caches and clocks of the same other.
        rng.shuffle(entrants);
        for (workload, entrant) in &mut *entrants {
            entrant.play_round(&mut workloads[*workload]);
        }
    }
}

/// One contender's time over another's, taken round by round so that drift cancels.
pub fn ratio(times: &[f64], others: &[f64]) -> Option<Spread> {
    Spread::of(times.iter().zip(others).map(|(time, other)| time / other))
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::rc::Rc;

    use super::*;
    use crate::case::Case;
    use crate::choices::{Op, Pass, Request};
    use crate::contender::Ours;

    /// Reports the times of a machine that slows down with every turn that anyone takes.
    struct Drifting {
        cost: f64,
        slowdown: Rc<Cell<f64>>,
    }

    impl Contender for Drifting {
        fn implementation(&self) -> &str {
            "drifting"
        }

        fn run(&mut self, _: &mut Workload, turn: Turn) -> Result<Duration> {
            self.slowdown.set(self.slowdown.get() * 1.04);
            Ok(Duration::from_secs_f64(self.cost * self.slowdown.get()) * turn.calls)
        }
    }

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
            let watching = Watching(Ours::new(&mut workload).unwrap(), Rc::clone(&seen));
            let time =
                Entrant::new(Box::new(watching)).take(&mut workload, Turn { warm_up: 2, calls: 3 });
            assert_eq!(time.unwrap(), 1.0);
            assert_eq!(*seen.borrow(), vec![input; 5]);
        }
    }

    #[test]
    fn a_machine_that_halves_its_speed_leaves_the_ratio_intact() {
        let slowdown = Rc::new(Cell::new(1.0));
        let case = Case::new(Op::Relu, "4".parse().unwrap(), 0).unwrap();
        let mut workloads = [Workload::new(&case).unwrap()];
        let [mut slow, mut fast] = [3e-5, 1e-5].map(|cost| {
            let mut entrant = Entrant::new(Box::new(Drifting { cost, slowdown: slowdown.clone() }));
            entrant.calibrate(&mut workloads[0]).unwrap();
            entrant
        });
        alternate(&mut [(0, &mut slow), (0, &mut fast)], &mut workloads, Duration::ZERO);
        assert!(slowdown.get() > 2.0);
        assert!((ratio(&slow.times, &fast.times).unwrap().median / 3.0 - 1.0).abs() < 0.05);
    }
}
