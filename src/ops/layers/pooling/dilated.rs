//! A dilated pooling as several dense ones, since oneDNN has only reference code for it.
//!
//! Along an axis, every few windows take their taps from one comb of the input, whose teeth lie a
//! dilation apart. On that comb they are dense, and no two combs share a position.

use super::steps::PoolingTensors;
use crate::Result;
use crate::plan::{Shaped, Whole};
use crate::primitive::WindowAxis;

/// Each is a primitive, with copies around it.
const MAX_COMBS: usize = 256;

/// After so many windows, the taps fall on the same comb again.
fn period(axis: &WindowAxis) -> usize {
    let repeats = |windows: &usize| (windows * axis.stride).is_multiple_of(axis.dilation);
    (1..axis.output().min(MAX_COMBS + 1)).find(repeats).unwrap_or(axis.output())
}

impl PoolingTensors {
    pub(super) fn wants_combs(&self) -> bool {
        self.axes.iter().any(|axis| axis.dilation > 1)
            && self.axes.iter().map(period).fold(1, usize::saturating_mul) <= MAX_COMBS
            && !self.axes.iter().any(WindowAxis::may_miss_input)
            && [&self.x, &self.y].into_iter().all(Shaped::has_plain_positions)
    }

    pub(super) fn by_combs(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let mut parts = vec![self.clone()];
        for (index, axis) in self.axes.iter().enumerate() {
            let of_part = |part: &Self| {
                Vec::from_iter((0..period(axis)).map(|first| part.comb(index, first)))
            };
            parts = parts.iter().flat_map(of_part).collect();
        }
        if self.is_backward {
            // Some positions lie on no comb.
            whole.fill(&self.x, 0.0)?;
        }
        parts.iter().try_for_each(|part| part.one_primitive(whole))
    }

    /// The windows along a spatial axis that share a comb with the window `first`.
    fn comb(&self, index: usize, first: usize) -> Self {
        let axis @ WindowAxis { kernel, dilation, .. } = self.axes[index];
        let (period, start) = (period(&axis), first * axis.stride);
        let windows = (axis.output() - first).div_ceil(period);
        let stride = (period * axis.stride / dilation).max(1);
        let (teeth, before) =
            ((windows - 1) * stride + kernel, axis.before.saturating_sub(start).div_ceil(dilation));
        let start = start + before * dilation - axis.before;
        let input = (axis.input - start).div_ceil(dilation).min(teeth - before);

        let every = |all: &Shaped, start, count, step| {
            all.narrow(2 + index, start, 1).stepping(2 + index, count, step)
        };
        let mut part = Self {
            x: every(&self.x, start, input, dilation),
            y: every(&self.y, first, windows, period),
            indices: self.indices.as_ref().map(|all| every(all, first, windows, period)),
            ..self.clone()
        };
        let after = teeth - before - input;
        part.axes[index] = WindowAxis { input, stride, dilation: 1, before, after, ..axis };
        part
    }
}
