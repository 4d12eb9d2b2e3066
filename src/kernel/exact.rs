//! Formulas in f64, one element at a time, for any type and any strides. oneDNN has no f64 on a
//! CPU. These are right, and not tuned.
#![allow(unsafe_code)]

use super::softmax::{Function, Lanes};
use super::{Addresses, Kernel, Strided};

/// The values of up to three inputs at one position.
pub(crate) type Arguments = [f64; 3];

/// An element-wise formula. Operands: the output, then the formula's arguments.
pub(crate) struct ExactMap<F> {
    pub(crate) dims: [usize; 2],
    pub(crate) operands: Vec<Strided<2>>,
    pub(crate) formula: F,
}

impl<F: Fn(Arguments) -> f64 + Send + Sync> Kernel for ExactMap<F> {
    fn name(&self) -> &'static str {
        "native:f64"
    }

    unsafe fn run(&self, at: &Addresses) {
        let output = &self.operands[0];
        for row in 0..self.dims[0] {
            for column in 0..self.dims[1] {
                let element = |index: usize| self.operands[index].element(at[index], row, column);
                let mut arguments = Arguments::default();
                // SAFETY: the position lies inside `dims`.
                unsafe {
                    for (index, input) in self.operands.iter().enumerate().skip(1) {
                        arguments[index - 1] = input.read(element(index));
                    }
                    output.write(element(0), (self.formula)(arguments));
                }
            }
        }
    }
}

/// Softmax over whole lanes. Operands: those of [`Lanes`], then the temperature as an f64.
pub(crate) struct ExactSoftmax(pub(crate) Lanes);

impl ExactSoftmax {
    /// # Safety
    ///
    /// As for [`Kernel::run`], and `outer` and `inner` lie inside the dims.
    unsafe fn lane(&self, at: &Addresses, outer: usize, inner: usize, temperature: f64) {
        let Lanes { dims: [_, len, _], function, ref operands, is_masked, .. } = self.0;
        let element = |index: usize, i: usize| {
            let ([outer_stride, _, inner_stride], along) =
                (operands[index].strides, operands[index].offset_in_lane(i));
            at[index].wrapping_add(outer * outer_stride + along + inner * inner_stride)
        };
        // SAFETY: every caller below passes a position under `len`.
        let read = |index: usize, i| unsafe { operands[index].read(element(index, i)) };
        let is_kept = |i| !is_masked || read(function.mask_index(), i) != 0.0;
        let temperature =
            temperature * self.0.temperatures_index().map_or(1.0, |index| read(index, 0));
        let kept = || (0..len).filter(|&i| is_kept(i));
        let write = |result: &dyn Fn(usize) -> f64| {
            for i in 0..len {
                let value = if is_kept(i) { result(i) } else { function.masked_value().into() };
                // SAFETY: `i` is under `len`.
                unsafe { operands[0].write(element(0, i), value) };
            }
        };

        let Function { is_log, is_backward, .. } = function;
        if is_backward {
            let (y, dy) = (|i| read(1, i), |i| read(2, i));
            let sum: f64 = kept().map(|i| if is_log { dy(i) } else { dy(i) * y(i) }).sum();
            write(&|i| if is_log { dy(i) - y(i).exp() * sum } else { y(i) * (dy(i) - sum) } / temperature);
        } else {
            let logit = |i| {
                if function.has_bias { read(1, i) / temperature + read(2, i) } else { read(1, i) }
            };
            let max = kept().map(logit).fold(f64::NEG_INFINITY, f64::max);
            let shifted = |i| match logit(i) {
                logit if function.has_bias => logit - max,
                // Only the difference overflowed; its quotient may not.
                x if (x - max).is_infinite() && x.is_finite() => {
                    (x / 2.0 - max / 2.0) / temperature * 2.0
                }
                x => (x - max) / temperature,
            };
            let sum: f64 = kept().map(|i| shifted(i).exp()).sum();
            let log_sum = sum.ln();
            write(&|i| {
                if is_log { shifted(i) - log_sum } else { shifted(i).exp() / sum }
            });
        }
    }
}

impl Kernel for ExactSoftmax {
    fn name(&self) -> &'static str {
        "native:f64"
    }

    unsafe fn run(&self, at: &Addresses) {
        // SAFETY: the operand is one f64.
        let temperature = unsafe { at[self.0.operands.len()].cast::<f64>().read() };
        for outer in 0..self.0.dims[0] {
            for inner in 0..self.0.dims[2] {
                // SAFETY: both lie inside the dims.
                unsafe { self.lane(at, outer, inner, temperature) };
            }
        }
    }
}
