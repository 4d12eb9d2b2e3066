//! Times calls one by one, in the situations of a real program, and counts the cores that they use.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use onednn_timing::results::Calls;
use onednn_timing::rounds::Rounds;
use onednn_timing::spread::quantile;

use crate::choices::{Dims, Neighbour};
use crate::contender::{Ours, Turn, Worker};
use crate::machine;
use crate::workload::Workload;

/// Many time slices of the scheduler, and far longer than an idle OpenMP thread spins.
const TURN_TIME: Duration = Duration::from_millis(100);
/// Lets the scheduler place a neighbour, and the threads of the last turn fall asleep.
const WARM_UP: Duration = Duration::from_millis(20);
const MIN_ROUNDS: usize = 3;
/// The side of the matrices of [`Neighbour::Products`].
const SIDE: usize = 256;

/// Gives each workload a turn, round after round, until the time is up.
pub fn watch(workloads: &mut [&mut Workload], time: Duration) -> Result<Vec<Calls>> {
    let mut subjects: Vec<_> =
        workloads.iter_mut().map(|workload| Subject::new(workload)).collect::<Result<_>>()?;
    let mut turns = Rounds { count: MIN_ROUNDS, time }.turns(subjects.len());
    turns.try_for_each(|index| subjects[index].take_turn())?;
    Ok(subjects.into_iter().map(Subject::finish).collect())
}

struct Subject<'a> {
    workload: &'a mut Workload,
    ours: Ours,
    /// The last dim of the last call with new dims.
    length: usize,
    samples: Vec<Sample>,
    elapsed: Duration,
    processor_time: Duration,
}

/// One call, in seconds.
struct Sample {
    call: f64,
    /// The product before it.
    product: Option<f64>,
    /// What it took beyond a second call of the same dims.
    miss: Option<f64>,
}

impl<'a> Subject<'a> {
    fn new(workload: &'a mut Workload) -> Result<Self> {
        let ours = Ours::new(workload)?;
        let (elapsed, processor_time) = Default::default();
        Ok(Self { workload, ours, length: 0, samples: Vec::new(), elapsed, processor_time })
    }

    fn take_turn(&mut self) -> Result<()> {
        let spin = || Worker::spawn(Command::new("sh").args(["-c", "while :; do :; done"]));
        let _busy = (self.workload.case.neighbour == Neighbour::Busy).then(spin).transpose()?;
        self.call_for(WARM_UP)?;
        let (start, processor_start) = (Instant::now(), machine::processor_time());
        let samples = self.call_for(TURN_TIME)?;
        self.processor_time += machine::processor_time() - processor_start;
        self.elapsed += start.elapsed();
        self.samples.extend(samples);
        Ok(())
    }

    fn call_for(&mut self, time: Duration) -> Result<Vec<Sample>> {
        let (case, end) = (self.workload.case.clone(), Instant::now() + time);
        let repeat = |call: &mut dyn FnMut() -> Result<(Duration, Option<f64>)>| {
            let mut matrices = (case.neighbour == Neighbour::Products).then(Matrices::new);
            let mut samples = Vec::new();
            while samples.is_empty() || Instant::now() < end {
                thread::sleep(Duration::from_secs_f64(case.pause / 1e3));
                let product = matrices.as_mut().map(Matrices::multiply);
                let (call, miss) = call()?;
                samples.push(Sample { call: call.as_secs_f64(), product, miss });
            }
            Ok(samples)
        };
        if case.dims_of_calls == Dims::New {
            return repeat(&mut || self.call_with_new_dims());
        }
        let callers = self.ours.on_each_caller(self.workload, |take| {
            repeat(&mut || Ok((take(Turn::ONE_CALL)?, None)))
        })?;
        Ok(callers.into_iter().flatten().collect())
    }

    fn call_with_new_dims(&mut self) -> Result<(Duration, Option<f64>)> {
        let longest = self.workload.case.dims().pop().unwrap_or(1);
        self.length = self.length % longest + 1;
        if self.length == 1 {
            self.ours.forget_plans();
        }
        let mut call = || self.ours.call_shortened(self.workload, self.length);
        let (first, second) = (call()?, call()?);
        Ok((first, Some(first.as_secs_f64() - second.as_secs_f64())))
    }

    fn finish(self) -> Calls {
        let quantile_of = |part: fn(&Sample) -> Option<f64>, share| {
            let mut values: Vec<_> = self.samples.iter().filter_map(part).collect();
            values.sort_by(f64::total_cmp);
            quantile(&values, share)
        };
        let of_calls = |share| quantile_of(|sample| Some(sample.call), share).unwrap_or_default();
        Calls {
            count: self.samples.len(),
            median: of_calls(0.5),
            percentile_99: of_calls(0.99),
            per_second: self.samples.len() as f64 / self.elapsed.as_secs_f64(),
            cores: self.processor_time.div_duration_f64(self.elapsed),
            product: quantile_of(|sample| sample.product, 0.5),
            miss: quantile_of(|sample| sample.miss, 0.5),
        }
    }
}

/// The work of another thread pool: `matrixmultiply`'s, which is also `ndarray`'s.
struct Matrices {
    factor: Vec<f32>,
    product: Vec<f32>,
}

impl Matrices {
    fn new() -> Self {
        Self { factor: vec![0.5; SIDE * SIDE], product: vec![0.0; SIDE * SIDE] }
    }

    /// Returns the seconds that it took.
    fn multiply(&mut self) -> f64 {
        let (a, c, row) = (self.factor.as_ptr(), self.product.as_mut_ptr(), SIDE as isize);
        let start = Instant::now();
        // SAFETY: both matrices are dense squares of this side, and lie apart.
        unsafe {
            matrixmultiply::sgemm(SIDE, SIDE, SIDE, 1.0, a, row, 1, a, row, 1, 0.0, c, row, 1)
        };
        start.elapsed().as_secs_f64()
    }
}
