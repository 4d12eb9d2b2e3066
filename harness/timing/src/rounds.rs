//! Times contenders in many short, alternating turns, so that a machine's drift hits all alike.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::spread::{median, ratios};

/// Rounds go on until there have been `count` of them, and `time` has passed.
#[derive(Clone, Copy)]
pub struct Rounds {
    pub count: usize,
    pub time: Duration,
}

impl Rounds {
    pub const fn exactly(count: usize) -> Self {
        Self { count, time: Duration::ZERO }
    }

    /// The index of the contender of each turn. Each contender has one turn in a round.
    pub fn turns(self, contenders: usize) -> impl Iterator<Item = usize> {
        let (start, mut rng) = (Instant::now(), fastrand::Rng::with_seed(0));
        let mut order = Vec::from_iter(0..contenders);
        let is_due = move |&round: &usize| round < self.count || start.elapsed() < self.time;
        (0..).take_while(is_due).flat_map(move |_| {
            // In a fixed order, a contender would always inherit the caches and clocks of the same other.
            rng.shuffle(&mut order);
            order.clone()
        })
    }

    /// Times `N` contenders in turns of about `turn_time`. `take` runs a turn of the one at an index.
    pub fn time<const N: usize, E>(
        self,
        turn_time: Duration,
        mut take: impl FnMut(usize, Turn) -> Result<Duration, E>,
    ) -> Result<[Stopwatch; N], E> {
        let mut stopwatches = [(); N].map(|()| Stopwatch::new(turn_time));
        for (index, stopwatch) in stopwatches.iter_mut().enumerate() {
            stopwatch.calibrate(|turn| take(index, turn))?;
        }
        for index in self.turns(N) {
            stopwatches[index].record(|turn| take(index, turn))?;
        }
        Ok(stopwatches)
    }
}

/// Calls that wake the threads and fill the caches, and then the calls that count.
#[derive(Clone, Copy, Serialize)]
pub struct Turn {
    pub warm_up: u32,
    pub calls: u32,
}

impl Turn {
    pub const ONE_CALL: Self = Self { warm_up: 0, calls: 1 };

    /// Makes all the calls, and returns what those that count took together.
    #[inline]
    pub fn time<E>(self, mut call: impl FnMut() -> Result<(), E>) -> Result<Duration, E> {
        (0..self.warm_up).try_for_each(|_| call())?;
        let start = Instant::now();
        (0..self.calls).try_for_each(|_| call())?;
        Ok(start.elapsed())
    }
}

/// Sizes the turns of one contender, and keeps their times.
pub struct Stopwatch {
    /// Seconds for a call, in each round that the contender took part in.
    pub times: Vec<f64>,
    /// Seconds for a call, by which turns are sized.
    pub estimate: f64,
    /// Seconds for the timed part of a turn. Half as much again warms up.
    turn_time: f64,
}

impl Stopwatch {
    pub fn new(turn_time: Duration) -> Self {
        Self { times: Vec::new(), estimate: f64::INFINITY, turn_time: turn_time.as_secs_f64() }
    }

    /// Finds how many calls fill a turn.
    pub fn calibrate<E>(
        &mut self,
        mut take: impl FnMut(Turn) -> Result<Duration, E>,
    ) -> Result<(), E> {
        for calls in [1, 8, 64, 512, 4096] {
            let time = self.update_estimate(take(Turn { warm_up: 1, calls })?, calls);
            if time * f64::from(calls) > self.turn_time / 4.0 {
                break;
            }
        }
        Ok(())
    }

    /// Takes the turn of one round.
    pub fn record<E>(&mut self, take: impl FnOnce(Turn) -> Result<Duration, E>) -> Result<(), E> {
        let calls = (self.turn_time / self.estimate).ceil() as u32;
        let time = self.update_estimate(take(Turn { warm_up: calls.div_ceil(2), calls })?, calls);
        self.times.push(time);
        Ok(())
    }

    /// The median time of a call.
    pub fn seconds(&self) -> f64 {
        median(self.times.iter().copied())
    }

    /// The median of this contender's time over the other's in the same round.
    pub fn over(&self, other: &Self) -> f64 {
        median(ratios(&self.times, &other.times))
    }

    /// Returns the seconds for one of the calls.
    fn update_estimate(&mut self, elapsed: Duration, calls: u32) -> f64 {
        // A clock too coarse for one call must not make a ratio infinite.
        let time = elapsed.max(Duration::from_nanos(1)).as_secs_f64() / f64::from(calls);
        // One interrupted turn must not shrink the next to a single, cold call.
        self.estimate = time.min(2.0 * self.estimate);
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_that_halves_its_speed_leaves_the_ratio_intact() {
        let (costs, mut slowdown) = ([3e-5, 1e-5], 1.0);
        let timed = Rounds::exactly(9).time(Duration::from_millis(3), |index, turn| {
            slowdown *= 1.04;
            anyhow::Ok(Duration::from_secs_f64(costs[index] * slowdown) * turn.calls)
        });
        let [slow, fast] = timed.unwrap();
        assert!(slowdown > 2.0);
        assert!((slow.over(&fast) / 3.0 - 1.0).abs() < 0.05);
    }
}
