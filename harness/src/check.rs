//! Compares what a contender wrote with the f64 reference.

use anyhow::{Result, ensure};
use onednn::f16;

use crate::case::{Op, Request, Type};
use crate::contender::{Contender, Turn};
use crate::reference;
use crate::workload::Workload;

/// A peer that trades accuracy for speed stays in the race: leaving it out would flatter us.
pub const PEER_LENIENCE: f64 = 10.0;

pub struct Expected {
    outputs: Vec<Vec<f64>>,
    /// The mean magnitude of the results, against which errors near 0 are judged.
    scale: f64,
}

impl Expected {
    pub fn new(workload: &Workload) -> Self {
        let outputs = reference::results(workload);
        let finite = outputs.iter().flatten().filter(|value| value.is_finite());
        let scale = finite.map(|value| value.abs()).sum::<f64>() / workload.case.elements() as f64;
        Self { outputs, scale }
    }

    /// Has the contender make one call, and refuses a wrong result.
    pub fn check(
        &self,
        contender: &mut dyn Contender,
        workload: &mut Workload,
        lenience: f64,
    ) -> Result<()> {
        let accumulates = workload.case.request == Request::Accumulate;
        // Old contents are as large as the results, so that rounding hides neither. Where they
        // must not matter they are NaN, which also shows an element that was never written.
        let old = |index: usize| match accumulates {
            true => self.scale * ((index % 5) as f64 - 1.5),
            false => f64::NAN,
        };
        for slot in &workload.outputs {
            slot.write(&mut workload.memory.bytes, (0..).map(old));
        }
        contender.run(workload, Turn::ONE_CALL)?;
        contender.deliver(workload)?;

        let (relative, absolute) = tolerance(workload);
        for (output, (slot, results)) in workload.outputs.iter().zip(&self.outputs).enumerate() {
            for (index, (found, result)) in workload.values(slot).zip(results).enumerate() {
                let expected = if accumulates { result + old(index) } else { *result };
                let bound = lenience * (relative * (result.abs() + self.scale) + absolute);
                ensure!(
                    found == expected
                        || (expected.is_finite() && (found - expected).abs() <= bound),
                    "wrong result: element {index} of output {output} is {found:e}, not {expected:e}"
                );
            }
        }
        Ok(())
    }
}

/// Relative and absolute bounds that tell a wrong result from a rounded one.
fn tolerance(workload: &Workload) -> (f64, f64) {
    let case = &workload.case;
    match case.element {
        _ if case.op == Op::Concat && case.request == Request::Overwrite => (0.0, 0.0),
        Type::F64 => (1e-8, 1e-15),
        Type::F32 => (1e-4, 1e-12),
        Type::F16 => (4e-3, 2.0 * f16::MIN_POSITIVE_SUBNORMAL.to_f64()),
        Type::Bf16 => (2e-2, 1e-12),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::case::Case;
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
        let mut workload = softmax(request);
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
