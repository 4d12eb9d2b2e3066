//! Cross-entropy in vectors, along a row or down a strip of neighbouring lanes.
//!
//! A gradient takes its exponentials a second time. That costs less than keeping them, and lets
//! the output be written once, past the cache.
#![allow(unsafe_code)]

use super::lane::{LossLanes, LossOperand, Moments};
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

    /// Finds the moments of each lane, and returns the maxima.
    #[inline(always)]
    unsafe fn measure<V: Vector>(
        &self,
        at: &Addresses,
        strip: Strip,
        moments: &mut [Moments],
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
        for (lane, &max) in moments.iter_mut().zip(max.as_slice()) {
            *lane = Moments { max: max.into(), ..Moments::default() };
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
                for (index, lane) in moments.iter_mut().enumerate() {
                    lane.exponentials += f64::from(exponentials.as_slice()[index]);
                    lane.logits += f64::from(total.as_slice()[index]) * f64::from(HEADROOM);
                }
            }
        }
        max
    }

    /// Writes exp(x − max)·factor − offset·weight, or 0 in the lanes that do not count.
    #[inline(always)]
    unsafe fn write_gradient<V: Vector>(
        &self,
        at: &Addresses,
        strip: Strip,
        gradient: LossOperand,
        [max, factor, offset, counts]: [Quad<V>; 4],
    ) {
        let (logits, [outer, inner]) = (self.0.logits, strip.first);
        let may_stream = strip.pace > 1 && self.0.dims[1] >= MIN_STREAMED;
        let (input, output) = (port::<V>(&logits, false), port::<V>(&gradient, may_stream));
        let lead_in = match output.streams() {
            true => output.lead_in(gradient.at(at, [outer, 0, inner])) % strip.pace,
            false => 0,
        };
        let (counts, addend) = (counts.is_above(0.0), offset * -1.0);
        // SAFETY: the caller's promise carries over.
        let weights = unsafe { self.0.spread_weights(at) };
        for stretch in self.stretches::<V>(strip, lead_in) {
            // SAFETY: the stretches name elements of the strip alone.
            for_each_quad!(V, strip, stretch, |index, fill| unsafe {
                let x = input.load::<V, Any>(logits.at(at, index), fill);
                let addend = weigh(addend, weights, at, strip, index, fill);
                let value = exp_of_bounded(x - max).mul_add(factor, addend);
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
        const MOST_LANES: usize = 4 * MAX_WIDTH;
        let ([rows, _, columns], quad) = (self.0.dims, 4 * V::WIDTH);
        let (mut moments, mut gradients) = ([Moments::default(); MOST_LANES], [None; MOST_LANES]);
        // Each lane's factor, its offset, and whether it counts.
        let mut numbers = [Quad::<V>::from(0.0); 3];
        for outer in 0..rows {
            for inner in (0..columns).step_by(quad) {
                let (lanes, pace) =
                    (quad.min(columns - inner), if columns == 1 { quad } else { 1 });
                let strip = Strip { first: [outer, inner], lanes, pace };
                // SAFETY: the strip and its lanes lie inside the dims.
                unsafe {
                    let counts = (inner..inner + lanes)
                        .any(|inner| self.0.label(at, [outer, inner]).is_some());
                    let max = if counts {
                        self.measure::<V>(at, strip, &mut moments[..lanes])
                    } else {
                        Quad::from(0.0)
                    };
                    for lane in 0..lanes {
                        gradients[lane] = self.0.settle(at, [outer, inner + lane], moments[lane]);
                        let own =
                            gradients[lane].map_or([0.0; 3], |own| [own.factor, own.offset, 1.0]);
                        for (quad, number) in numbers.iter_mut().zip(own) {
                            match columns {
                                1 => *quad = Quad::from(number as f32),
                                _ => quad.as_mut_slice()[lane] = number as f32,
                            }
                        }
                    }
                    if let Some(gradient) = self.0.gradient {
                        self.write_gradient(
                            at,
                            strip,
                            gradient,
                            [max, numbers[0], numbers[1], numbers[2]],
                        );
                        gradients[..lanes]
                            .iter()
                            .flatten()
                            .for_each(|own| own.write_at_label(&gradient));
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
