//! What the passes of all norms share, whoever runs them.

use crate::Result;
use crate::plan::{Shaped, Whole};

/// The checked tensors of a pass.
#[derive(Clone)]
pub(super) struct NormTensors {
    pub(super) epsilon: f64,
    pub(super) is_batch: bool,
    pub(super) is_rms: bool,
    pub(super) is_backward: bool,
    /// Whether they are constants, rather than those of x.
    pub(super) has_given_statistics: bool,
    pub(super) x: Shaped,
    pub(super) dy: Option<Shaped>,
    /// y or dx.
    pub(super) result: Shaped,
    pub(super) mean: Option<Shaped>,
    pub(super) variance: Option<Shaped>,
    pub(super) scale: Option<Shaped>,
    pub(super) shift: Option<Shaped>,
    pub(super) d_scale: Shaped,
    pub(super) d_shift: Shaped,
}

impl NormTensors {
    pub(super) fn writes_statistics(&self) -> bool {
        !self.is_backward && !self.has_given_statistics
    }

    pub(super) fn lower(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let mut statistics =
            self.mean.iter().chain(&self.variance).filter(|_| self.writes_statistics());
        let sums = [&self.d_scale, &self.d_shift];
        if self.x.len() == 0
            || !statistics.clone().chain(sums).chain([&self.result]).any(Shaped::is_wanted)
        {
            statistics.try_for_each(|statistic| whole.fill(statistic, f64::NAN))?;
            return sums.iter().try_for_each(|sum| whole.fill(sum, 0.0));
        }
        match whole.prefers_kernels("oneDNN's norms lose digits beside a large mean") {
            true if self.is_batch => self.by_channels(whole),
            true => self.by_rows(whole, false),
            false => self.on_onednn(whole),
        }
    }

    /// Gives x and its like these dims, and makes the rest vectors.
    pub(super) fn reshape(&mut self, whole: &mut Whole<'_, '_>, dims: &[usize]) -> Result<()> {
        self.result = whole.output(&self.result, dims)?;
        for input in [&mut self.x].into_iter().chain(&mut self.dy) {
            *input = whole.input(input, dims)?;
        }
        let writes_statistics = self.writes_statistics();
        let statistics =
            [&mut self.mean, &mut self.variance].map(|vector| (vector.as_mut(), writes_statistics));
        let parameters = [&mut self.scale, &mut self.shift].map(|vector| (vector.as_mut(), false));
        let sums = [&mut self.d_scale, &mut self.d_shift].map(|vector| (Some(vector), true));
        for (vector, is_output) in [statistics, parameters, sums].into_iter().flatten() {
            if let Some(vector) = vector {
                let flat = [vector.len()];
                *vector = if is_output {
                    whole.output(vector, &flat)
                } else {
                    whole.input(vector, &flat)
                }?;
            }
        }
        Ok(())
    }
}
