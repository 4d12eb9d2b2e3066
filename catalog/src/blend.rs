//! Operators that make each position along an axis from a few positions of the same axis.

use onednn::Pass::{Backward, Forward};

use crate::array::{stride, volume, with_dim};
use crate::name::*;
use crate::{Array, Arrays, Signature};

/// A position that is read, and its share of the result.
#[derive(Clone, Copy)]
pub(crate) struct Tap {
    pub(crate) position: usize,
    pub(crate) weight: f64,
}

impl Tap {
    pub(crate) fn whole(position: usize) -> Self {
        Self { position, weight: 1.0 }
    }
}

/// What is done along one axis.
pub(crate) struct Blend {
    pub(crate) axis: usize,
    /// The length of the axis before.
    pub(crate) len: usize,
    /// The taps of each new position.
    pub(crate) taps: Vec<Vec<Tap>>,
}

impl Blend {
    /// A position with no taps gets `fill`.
    fn apply(&self, x: &Array, fill: f64) -> Array {
        let (dims, inner) =
            (with_dim(&x.dims, self.axis, self.taps.len()), stride(&x.dims, self.axis));
        let value = |at: usize| {
            let (outer, taps) =
                (at / inner / self.taps.len(), &self.taps[at / inner % self.taps.len()]);
            let source = |tap: &Tap| (outer * self.len + tap.position) * inner + at % inner;
            let terms = taps.iter().map(|tap| tap.weight * x.values[source(tap)]);
            terms.reduce(|sum, term| sum + term).unwrap_or(fill)
        };
        Array { values: (0..volume(&dims)).map(value).collect(), dims }
    }

    /// The blend that takes dy to dx.
    fn transposed(&self) -> Self {
        let mut taps = vec![Vec::new(); self.len];
        for (position, own) in self.taps.iter().enumerate() {
            own.iter().for_each(|tap| taps[tap.position].push(Tap { position, ..*tap }));
        }
        Self { axis: self.axis, len: self.taps.len(), taps }
    }
}

/// y from x, or else dx from dy.
pub(crate) fn reference(blends: Vec<Blend>, fill: f64, output: Name, inputs: &Arrays) -> Vec<f64> {
    let (mut blends, start, fill) = match output {
        Y => (blends, &inputs[&X], fill),
        _ => (blends.iter().map(Blend::transposed).collect(), &inputs[&DY], 0.0),
    };
    // The axes that shrink go first, so that no array on the way is larger than both x and y.
    blends.sort_by_key(|blend| blend.taps.len() >= blend.len);
    blends.iter().fold(start.clone(), |array, blend| blend.apply(&array, fill)).values
}

pub(crate) const SIGNATURES: &[Signature] =
    &[Signature::new(Forward, &[X], &[Y]), Signature::new(Backward, &[DY], &[DX])];
