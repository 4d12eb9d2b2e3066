//! Cross-entropy in vectors, along a row or down a strip of neighbouring lanes.
//!
//! A gradient takes its exponentials a second time. That costs less than keeping them, and lets
//! the output be written once, past the cache.
#![allow(unsafe_code)]

use std::iter::zip;

use super::lane::{LossLanes, LossOperand, Moments};
use super::strip::{AtLabels, LaneSums, MOST_LANES, StripGradient};
use crate::kernel::vector::math::exp_of_bounded;
use crate::kernel::vector::{
    Addition, Any, F32, Fill, Floats, Fold, Full, MAX_WIDTH, Maximum, Partial, Port, Quad, Vector,
    prefetch_quad, with_vector,
};
use crate::kernel::{Addresses, Kernel, MAX_TERMS, Strided};

/// A shorter row would spend its time on the ends that cannot stream.
const MIN_STREAMED: usize = 1024;

/// Over this, a group of the lowest finite f32s, which often mask logits, has a finite sum.
const HEADROOM: f32 = (2 * MAX_TERMS * 4 * MAX_WIDTH) as f32;

/// The logits and the gradient are contiguous along the inner dim or, if its length is 1, along the lane.
pub(crate) struct VectorLoss(pub(crate) LossLanes);

/// Quads that have the same elements, from a position of the lane on.
#[derive(Clone, Copy)]
struct Stretch {
    start: usize,
    count: usize,
    fill: Partial,
}

/// The lanes that share quads.
#[derive(Clone, Copy)]
struct Strip {
    /// The outer and the inner index of the first.
    first: [usize; 2],
    lanes: usize,
    /// The positions from one quad to the next: more than 1 in a row.
    pace: usize,
}

/// Evaluates `$body` for each quad of a stretch.
macro_rules! for_each_quad {
    ($V:ty, $strip:expr, $stretch:expr, |$index:ident, $fill:ident| $body:expr) => {{
        let (Strip { first: [outer, inner], pace, .. }, Stretch { start, count, fill }) =
            ($strip, $stretch);
        let indices = (0..count).map(|step| [outer, start + step * pace, inner]);
        if fill == Partial::full(<$V>::WIDTH) {
            let $fill = Full;
            for $index in indices {
                $body
            }
        } else {
            let $fill = fill;
            for $index in indices {
                $body
            }
        }
    }};
}

/// The methods are safe as [`Kernel::run`] is, for strips inside the dims.
impl VectorLoss {
    /// Covers a strip. In a row, whole quads start after `lead_in` elements.
    #[inline(always)]
    fn stretches<V: Vector>(&self, strip: Strip, lead_in: usize) -> [Stretch; 3] {
        let (len, fill) = (self.0.dims[1], |count| Partial::packed(count, V::WIDTH));
        let (count, rest) = ((len - lead_in) / strip.pace, (len - lead_in) % strip.pace);
        [
            Stretch { start: 0, count: lead_in.min(1), fill: fill(lead_in) },
            Stretch { start: lead_in, count, fill: fill(strip.lanes * strip.pace) },
            Stretch { start: len - rest, count: rest.min(1), fill: fill(rest) },
        ]
    }

    /// Finds the sums of each lane, and returns the maxima.
    #[inline(always)]
    unsafe fn measure<V: Vector>(
        &self,
        at: &Addresses,
        strip: Strip,
        sums: &mut LaneSums,
    ) -> Quad<V> {
        let (logits, stretches) = (self.0.logits, self.stretches::<V>(strip, 0));
        let (port, is_row) = (port::<V>(&logits, false), strip.pace > 1);
        // The arithmetic leaves memory time to fetch the next strip.
        let ahead = if is_row {
            logits.strided.strides[0]
        } else {
            strip.lanes * logits.strided.strides[2]
        };

        // From the lowest finite f32, so that nothing but -inf gives a sum of 0.
        let mut max = Quad::<V>::from(f32::MIN);
        for &stretch in &stretches[1..] {
            for_each_quad!(V, strip, stretch, |index, fill| {
                // SAFETY: the stretches name elements of the strip alone.
                let x = unsafe { port.load::<V, Any>(logits.at(at, index), fill) };
                max = Maximum::combine(max, fill.pad(x, f32::MIN));
            });
        }
        if is_row {
            max = Quad([Maximum::across(Maximum::of_four(max), 1..V::WIDTH); 4]);
        }
        let (all_exponentials, all_logits) =
            (&mut sums.exponentials[..strip.lanes], &mut sums.logits[..strip.lanes]);
        for (exponentials, logits) in zip(&mut *all_exponentials, &mut *all_logits) {
            (*exponentials, *logits) = (0.0, 0.0);
        }

        // SAFETY: the caller's promise carries over.
        let weights = unsafe { self.0.spread_weights(at) };
        for &Stretch { start, count, fill } in &stretches[1..] {
            for first in (0..count).step_by(MAX_TERMS) {
                let group = Stretch {
                    start: start + first * strip.pace,
                    count: MAX_TERMS.min(count - first),
                    fill,
                };
                let (mut exponentials, mut total) = (Quad::<V>::from(0.0), Quad::<V>::from(0.0));
                for_each_quad!(V, strip, group, |index, fill| {
                    let from = logits.at(at, index);
                    prefetch_quad::<V, Any>(from.wrapping_add(ahead));
                    // SAFETY: as above.
                    let shifted = unsafe { port.load::<V, Any>(from, fill) } - max;
                    exponentials = exponentials + fill.pad(exp_of_bounded(shifted), 0.0);
                    // SAFETY: as above.
                    let weighted = unsafe { weigh(shifted, weights, at, strip, index, fill) };
                    total = fill.pad(weighted, 0.0).mul_add(1.0 / HEADROOM, total);
                });
                if is_row {
                    exponentials.0[0] =
                        Addition::across(Addition::of_four(exponentials), 1..V::WIDTH);
                    total.0[0] = Addition::across(Addition::of_four(total), 1..V::WIDTH);
                }
                for (all, &own) in zip(&mut *all_exponentials, exponentials.as_slice()) {
                    *all += f64::from(own);
                }
                for (all, &own) in zip(&mut *all_logits, total.as_slice()) {
                    *all += f64::from(own) * f64::from(HEADROOM);
                }
            }
        }
        max
    }

    /// Picks the logits and the weights of the labels of a strip that is no row.
    #[inline(always)]
    unsafe fn pick<V: Vector>(
        &self,
        at: &Addresses,
        strip: Strip,
        label: Quad<V>,
        max: Quad<V>,
    ) -> AtLabels<V> {
        let (logits, [outer, inner]) = (self.0.logits, strip.first);
        let (port, fill) = (port::<V>(&logits, false), Partial::packed(strip.lanes, V::WIDTH));
        let (mut logit, mut weight) = (max, Quad::from(1.0));
        for position in 0..self.0.dims[1] {
            let (index, is_label) = ([outer, position, inner], label.equals(position as f32));
            // SAFETY: the index and `fill` name elements of the strip, and the weights are f32.
            unsafe {
                logit =
                    Quad::select(is_label, port.load::<V, Any>(logits.at(at, index), fill), logit);
                if let Some(weights) = self.0.weights {
                    weight =
                        Quad::select(is_label, weights.at(at, index).cast::<f32>().read(), weight);
                }
            }
        }
        AtLabels { label, logit: logit - max, weight }
    }

    /// Writes the gradient of a strip. In a row it leaves the element at the label to its caller.
    #[inline(always)]
    unsafe fn write_gradient<V: Vector>(
        &self,
        at: &Addresses,
        strip: Strip,
        gradient: LossOperand,
        max: Quad<V>,
        StripGradient { factor, offset, label, at_label }: StripGradient<V>,
    ) {
        let (logits, [outer, inner]) = (self.0.logits, strip.first);
        let may_stream = strip.pace > 1 && self.0.dims[1] >= MIN_STREAMED;
        let (input, output) = (port::<V>(&logits, false), port::<V>(&gradient, may_stream));
        let lead_in = match output.streams() {
            true => output.lead_in(gradient.at(at, [outer, 0, inner])) % strip.pace,
            false => 0,
        };
        let (counts, addend) = (label.is_above(-1.0), offset * -1.0);
        // SAFETY: the caller's promise carries over.
        let weights = unsafe { self.0.spread_weights(at) };
        for stretch in self.stretches::<V>(strip, lead_in) {
            // SAFETY: the stretches name elements of the strip alone.
            for_each_quad!(V, strip, stretch, |index, fill| unsafe {
                let x = input.load::<V, Any>(logits.at(at, index), fill);
                let addend = weigh(addend, weights, at, strip, index, fill);
                let mut value = exp_of_bounded(x - max).mul_add(factor, addend);
                if strip.pace == 1 {
                    value = Quad::select(label.equals(index[1] as f32), value - at_label, value);
                }
                output.store::<V, Any>(
                    gradient.at(at, index),
                    fill,
                    Quad::select(counts, value, 0.0),
                );
            });
        }
        output.finish();
    }

    #[inline(always)]
    unsafe fn run_with<V: Vector>(&self, at: &Addresses) {
        let ([rows, _, columns], quad) = (self.0.dims, 4 * V::WIDTH);
        let sums = &mut LaneSums { exponentials: [1.0; MOST_LANES], logits: [0.0; MOST_LANES] };
        for outer in 0..rows {
            for inner in (0..columns).step_by(quad) {
                let (lanes, is_row) = (quad.min(columns - inner), columns == 1);
                let strip =
                    Strip { first: [outer, inner], lanes, pace: if is_row { quad } else { 1 } };
                // SAFETY: the strip and its lanes lie inside the dims.
                unsafe {
                    let is_ignored = is_row && self.0.label(at, strip.first).is_none();
                    let max = if is_ignored {
                        Quad::from(0.0)
                    } else {
                        self.measure::<V>(at, strip, sums)
                    };
                    let mut of_row = None;
                    let numbers = if is_row {
                        let (exponentials, logits) = (sums.exponentials[0], sums.logits[0]);
                        of_row = self.0.settle(
                            at,
                            strip.first,
                            Moments { max: max.as_slice()[0].into(), exponentials, logits },
                        );
                        let [factor, offset, label] = of_row.map_or([0.0, 0.0, -1.0], |own| {
                            [own.factor as f32, own.offset as f32, 0.0]
                        });
                        StripGradient {
                            factor: factor.into(),
                            offset: offset.into(),
                            label: label.into(),
                            at_label: 0.0.into(),
                        }
                    } else {
                        let at_labels =
                            self.pick(at, strip, self.0.labels::<V>(at, strip.first, lanes), max);
                        self.0.settle_strip(at, strip.first, lanes, sums, at_labels)
                    };
                    if let Some(gradient) = self.0.gradient {
                        self.write_gradient(at, strip, gradient, max, numbers);
                        of_row.inspect(|own| own.write_at_label(&gradient));
                    }
                }
            }
        }
    }
}

/// Multiplies a quad of a strip by the weights of its classes, if there are any.
///
/// # Safety
///
/// The index and `fill` name elements of the strip, and the weights are f32.
#[inline(always)]
unsafe fn weigh<V: Vector>(
    values: Quad<V>,
    weights: Option<LossOperand>,
    at: &Addresses,
    strip: Strip,
    [_, position, _]: [usize; 3],
    fill: impl Fill,
) -> Quad<V> {
    let Some(weights) = weights else { return values };
    let from = weights.at(at, [0, position, 0]);
    // SAFETY: a row has a weight for each of its elements, and other strips have one for the whole quad.
    values
        * unsafe {
            match strip.pace {
                1 => Quad::from(from.cast::<f32>().read()),
                _ => port::<V>(&weights, false).load::<V, F32>(from, fill),
            }
        }
}

#[inline(always)]
fn port<V: Vector>(&LossOperand { strided, .. }: &LossOperand, may_stream: bool) -> Port {
    let operand = Strided { streams: strided.streams && may_stream, ..strided };
    Port::new(&operand, V::WIDTH * strided.data_type.size())
}

impl Kernel for VectorLoss {
    fn name(&self) -> &'static str {
        "native:cross_entropy"
    }

    unsafe fn run(&self, at: &Addresses) {
        // SAFETY: the caller's promise carries over.
        with_vector!(V => V::enter(#[inline(always)] || unsafe { self.run_with::<V>(at) }));
    }
}
