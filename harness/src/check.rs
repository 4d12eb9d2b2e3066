//! Compares what a contender wrote with the f64 reference.

use anyhow::{Result, bail, ensure};
use onednn::{DataType, f16};
use onednn_catalog::name::{LENGTHS, MASK};

use crate::case::Case;
use crate::choices::{Mask, Op, Pass, Request, Type, Values};
use crate::contender::{Contender, Turn};
use crate::reference::{self, Known};
use crate::values::smallest_normal;
use crate::workload::Workload;

/// A peer that trades accuracy for speed stays in the race: leaving it out would flatter us.
pub const PEER_LENIENCE: f64 = 10.0;

/// Results above this stem from inputs of -1e9. In a mean, they would hide any error in the others.
const OUTLIER: f64 = 1e6;

/// From here on, a value rounds to infinity in f16.
const F16_OVERFLOW: f64 = 65520.0;

/// The steps by which a byte may be off: half of one, and a little for a tie that falls the other way.
const BYTE_ROUNDING: f64 = 0.51;

pub struct Expected {
    outputs: Vec<Known>,
}

impl Expected {
    pub fn new(workload: &Workload) -> Self {
        Self { outputs: reference::results(workload) }
    }

    /// Has the contender make one call, and refuses a wrong result.
    pub fn check(
        &self,
        contender: &mut dyn Contender,
        workload: &mut Workload,
        lenience: f64,
    ) -> Result<()> {
        let accumulates = workload.case.request == Request::Accumulate;
        let scales: Vec<_> = self.outputs.iter().map(|known| scale(&known.values)).collect();
        // Old contents are as large as the results, so that rounding hides neither. Where they
        // must not matter they are NaN, which also shows an element that was never written.
        let old = |output: usize, index: usize| match accumulates {
            true => scales[output] * ((index % 5) as f64 - 1.5),
            false => f64::NAN,
        };
        for (output, slot) in workload.outputs.iter().enumerate() {
            slot.write(&mut workload.memory.bytes, (0..).map(|index| old(output, index)));
        }
        contender.take_turn(workload, Turn::ONE_CALL)?;
        contender.deliver(workload)?;

        for (output, (slot, known)) in workload.outputs.iter().zip(&self.outputs).enumerate() {
            let (relative, absolute) = match slot.steps {
                Some(steps) => (0.0, BYTE_ROUNDING * steps.scale),
                None if slot.data_type == DataType::I64 => (0.0, 0.0),
                None => tolerance(&workload.case),
            };
            let absolute = absolute + rounding_of_terms(&workload.case, &known.values);
            let mut found: Vec<_> = workload.values(slot).collect();
            spread_nans(workload, &mut found);
            // Outside a sample, this much can still be told.
            if known.sample.is_some()
                && let Some(index) = found.iter().position(|value| !value.is_finite())
            {
                bail!("wrong result: element {index} of output {output} is {}", found[index]);
            }
            for (index, result) in known.iter() {
                let found = found[index];
                let mut expected = if accumulates { result + old(output, index) } else { result };
                if slot.data_type == DataType::F16 && expected.abs() >= F16_OVERFLOW {
                    expected *= f64::INFINITY;
                }
                if let Some(steps) = slot.steps {
                    expected = steps.saturate(expected, slot.data_type);
                }
                let bound = lenience * (relative * (result.abs() + scales[output]) + absolute);
                ensure!(
                    agrees(found, expected, bound),
                    "wrong result: element {index} of output {output} is {found:e}, not {expected:e}"
                );
            }
        }
        Ok(())
    }
}

/// NaN and the infinities agree with themselves only.
fn agrees(found: f64, expected: f64, bound: f64) -> bool {
    match expected.is_finite() {
        true => (found - expected).abs() <= bound,
        false => found == expected || (found.is_nan() && expected.is_nan()),
    }
}

/// A softmax promises only one NaN in a lane that has no result, where the reference gives all NaN.
fn spread_nans(workload: &Workload, found: &mut [f64]) {
    let onednn_catalog::Op::Softmax(softmax) = &workload.problem.op else { return };
    let limits = [MASK, LENGTHS].into_iter().filter_map(|name| workload.input(name));
    let limits = limits.map(|slot| (slot.name, workload.array(slot))).collect();
    softmax.for_each_lane(&workload.problem.dims, &limits, |_, lane| {
        if lane.iter().any(|&index| found[index].is_nan()) {
            lane.iter().for_each(|&index| found[index] = f64::NAN);
        }
    });
}

/// The mean magnitude of the results, against which errors near 0 are judged.
fn scale(results: &[f64]) -> f64 {
    let mean_below = |limit: f64| {
        let magnitudes = results.iter().map(|result| result.abs()).filter(|&size| size < limit);
        let (sum, count) =
            magnitudes.fold((0.0, 0), |(sum, count), size| (sum + size, count + 1_usize));
        (count > 0).then(|| sum / count as f64)
    };
    mean_below(OUTLIER).or_else(|| mean_below(f64::INFINITY)).unwrap_or(0.0)
}

/// The type that rounds most, of x, y and any weights whose gradient the pass may write.
fn coarsest_type(case: &Case) -> Type {
    let weights = if case.pass == Pass::Forward { case.element } else { case.w_element() };
    let types = [case.element, case.y_element(), weights];
    let mut floats = [Type::Bf16, Type::F16, Type::F32].into_iter();
    floats.find(|float| types.contains(float)).unwrap_or(case.element)
}

/// Attention's gradient in bf16 may round each of its terms to 8 bits. An item with a short length has terms far above
/// the mean result, though none far above the largest.
fn rounding_of_terms(case: &Case, results: &[f64]) -> f64 {
    match (case.op, case.pass, case.element, case.mask) {
        (Op::Attention, Pass::Backward, Type::Bf16, Mask::Lengths) => {
            let sizes = results.iter().map(|result| result.abs()).filter(|&size| size < OUTLIER);
            sizes.fold(0.0, f64::max) / 256.0
        }
        _ => 0.0,
    }
}

/// Relative and absolute bounds that tell a wrong result from a rounded one.
fn tolerance(case: &Case) -> (f64, f64) {
    // A copy rounds at most once, to the type that it writes.
    let copies = case.op.row().copies.contains(&case.pass);
    let element = match case.pass {
        _ if !copies => coarsest_type(case),
        Pass::Forward => case.y_element(),
        _ => case.element,
    };
    let only_copies = copies && case.y_element() == case.element;
    let is_causal_prompt = (case.op, case.pass) == (Op::Attention, Pass::Forward)
        && case.attention.is_causal
        && case.x_dims()[2] > 1;
    let (relative, absolute) = match element {
        _ if only_copies && case.request == Request::Overwrite => (0.0, 0.0),
        // Each row of x is rounded to bytes, which moves a result by about 1/200 of the mean.
        _ if case.weights.are_compressed() => (5e-2, 0.0),
        Type::F64 => (1e-8, 1e-15),
        Type::F32 | Type::U8 | Type::I8 => (1e-4, 1e-12),
        Type::F16 => (4e-3, 2.0 * f16::MIN_POSITIVE_SUBNORMAL.to_f64()),
        // The first queries of a causal prompt have few keys, and so terms far above the mean result.
        // Each of their probabilities may be rounded to 8 bits, and no value is above 4.
        Type::Bf16 if is_causal_prompt => (2e-2, 4.0 / 256.0),
        Type::Bf16 => (2e-2, 1e-12),
    };
    // The usual floor would let 0 pass for any tiny result, as only smooth activations may give.
    match case.values == Values::Tiny && !case.op.row().flushes_tiny_results {
        true => (relative, smallest_normal(element.into()).min(absolute)),
        false => (relative, absolute),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::contender::Ours;

    /// Our call, followed by a change to the values that it wrote.
    struct Tampering(Ours, fn(&mut Vec<f64>));

    impl Contender for Tampering {
        fn implementation(&self) -> &str {
            self.0.implementation()
        }

        fn run(&mut self, workload: &mut Workload, turn: Turn) -> Result<Duration> {
            let elapsed = self.0.run(workload, turn)?;
            let mut values = workload.values(&workload.outputs[0]).collect();
            self.1(&mut values);
            workload.outputs[0].write(&mut workload.memory.bytes, values.into_iter());
            Ok(elapsed)
        }
    }

    fn softmax(request: Request) -> Workload {
        let case = Case::new(Op::Softmax, "3x5000".parse().unwrap(), -1).unwrap();
        Workload::new(&Case { request, ..case }).unwrap()
    }

    fn passes(request: Request, tamper: fn(&mut Vec<f64>)) -> bool {
        passes_on(softmax(request), tamper)
    }

    fn passes_with(op: Op, values: Values, tamper: fn(&mut Vec<f64>)) -> bool {
        let case = Case::new(op, "3x50".parse().unwrap(), -1).unwrap();
        passes_on(Workload::new(&Case { values, ..case }).unwrap(), tamper)
    }

    fn replace_first(values: &mut [f64], is_wanted: fn(f64) -> bool, new: f64) {
        *values.iter_mut().find(|value| is_wanted(**value)).unwrap() = new;
    }

    fn passes_on(mut workload: Workload, tamper: fn(&mut Vec<f64>)) -> bool {
        let mut contender = Tampering(Ours::new(&mut workload).unwrap(), tamper);
        Expected::new(&workload).check(&mut contender, &mut workload, 1.0).is_ok()
    }

    #[test]
    fn a_slightly_wrong_result_is_refused_however_small_the_values() {
        for request in [Request::Overwrite, Request::Accumulate] {
            assert!(passes(request, |_| {}));
            assert!(!passes(request, |values| values[14_999] += 1e-6));
            assert!(!passes(request, |values| values[7] = f64::NAN));
        }
    }

    #[test]
    fn nan_and_the_infinities_match_only_themselves() {
        let nans = |tamper| passes_with(Op::LeakyRelu, Values::HalfNan, tamper);
        assert!(nans(|_| {}));
        assert!(!nans(|y| replace_first(y, f64::is_nan, 0.0)));
        assert!(!nans(|y| replace_first(y, f64::is_finite, f64::NAN)));
        let infinities = |tamper| passes_with(Op::LeakyRelu, Values::HalfMinusInfinity, tamper);
        assert!(infinities(|_| {}));
        assert!(!infinities(|y| replace_first(y, f64::is_infinite, f64::INFINITY)));
        assert!(!infinities(|y| replace_first(y, f64::is_infinite, f64::NAN)));
        assert!(!infinities(|y| replace_first(y, f64::is_infinite, -3e38)));
    }

    #[test]
    fn a_softmax_lane_with_nan_needs_one_nan_in_its_result() {
        assert!(passes_with(Op::Softmax, Values::HalfNan, |y| {
            y[0] = f64::NAN;
            y[1..50].fill(0.0);
        }));
        assert!(!passes_with(Op::Softmax, Values::HalfNan, |y| y[..50].fill(0.0)));
    }

    #[test]
    fn neither_huge_nor_tiny_values_blind_the_check() {
        for values in [Values::HalfMinusBillion, Values::Tiny] {
            assert!(passes_with(Op::LeakyRelu, values, |_| {}));
            assert!(!passes_with(Op::LeakyRelu, values, |y| replace_first(y, |y| y > 1e-21, 0.0)));
        }
    }

    #[test]
    fn a_sampled_result_is_refused_for_a_wrong_row_or_any_unwritten_element() {
        let product = || {
            let case = Case::new(Op::Matmul, "300x1000:1000x200".parse().unwrap(), -1);
            Workload::new(&case.unwrap()).unwrap()
        };
        let sample = reference::results(&product()).remove(0).sample.unwrap();
        assert!(!sample.contains(&30_001));
        assert!(passes_on(product(), |_| {}));
        assert!(!passes_on(product(), |y| y[30_000..30_200].iter_mut().for_each(|y| *y += 1e-2)));
        assert!(!passes_on(product(), |y| y[30_001] = f64::NAN));
    }

    #[test]
    fn a_byte_that_is_one_step_off_is_refused() {
        let bytes = || {
            let case = Case::new(Op::Reorder, "3x50".parse().unwrap(), -1).unwrap();
            Workload::new(&Case { element: Type::I8, ..case }).unwrap()
        };
        assert!(passes_on(bytes(), |_| {}));
        assert!(!passes_on(bytes(), |y| y[7] -= y[7].signum() / 32.0));
    }

    #[test]
    fn a_contender_cannot_pass_on_what_another_left_behind() {
        struct Idle;

        impl Contender for Idle {
            fn implementation(&self) -> &str {
                "nothing"
            }

            fn run(&mut self, _: &mut Workload, _: Turn) -> Result<Duration> {
                Ok(Duration::ZERO)
            }
        }

        let mut workload = softmax(Request::Overwrite);
        let (expected, mut ours) = (Expected::new(&workload), Ours::new(&mut workload).unwrap());
        expected.check(&mut ours, &mut workload, 1.0).unwrap();
        assert!(expected.check(&mut Idle, &mut workload, PEER_LENIENCE).is_err());
    }
}
