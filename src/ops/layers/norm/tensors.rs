//! The tensors of any pass of any norm, and the choice of whose code runs it.

use crate::Result;
use crate::plan::{Shaped, Whole};

/// Which elements of x share a mean and a variance.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grouping {
    /// Those of one channel, as in a batch norm.
    Channels,
    /// Those of some channels of one image, which has this many groups.
    Groups(usize),
    /// Those of one row, which is made of the last axes.
    Rows,
}

/// The checked tensors of a pass.
#[derive(Clone)]
pub(super) struct NormTensors {
    pub(super) epsilon: f64,
    pub(super) grouping: Grouping,
    /// Whether a mean is subtracted. If not, the variance is the mean of the squares.
    pub(super) is_centred: bool,
    /// Whether the mean and the variance are constants, rather than those of x.
    pub(super) has_given_statistics: bool,
    pub(super) x: Shaped,
    /// Only a backward pass has a dy.
    pub(super) dy: Option<Shaped>,
    /// y, or dx in a backward pass.
    pub(super) result: Shaped,
    pub(super) mean: Option<Shaped>,
    pub(super) variance: Option<Shaped>,
    pub(super) scale: Option<Shaped>,
    pub(super) shift: Option<Shaped>,
    /// The gradients of the parameters have the parameters' dims, even in a pass that skips them.
    pub(super) d_scale: Shaped,
    pub(super) d_shift: Shaped,
}

impl NormTensors {
    pub(super) fn is_backward(&self) -> bool {
        self.dy.is_some()
    }

    pub(super) fn writes_statistics(&self) -> bool {
        !self.is_backward() && !self.has_given_statistics
    }

    /// The length of the scale and of the shift.
    pub(super) fn features(&self) -> usize {
        self.d_scale.len()
    }

    pub(super) fn lower(self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let mut statistics =
            self.mean.iter().chain(&self.variance).filter(|_| self.writes_statistics());
        let sums = [&self.d_scale, &self.d_shift];
        let has_output =
            statistics.clone().chain(sums).chain([&self.result]).any(Shaped::is_wanted);
        if self.x.len() == 0 || !has_output {
            // The mean of no elements is NaN, and their sum is 0.
            statistics.try_for_each(|statistic| whole.fill(statistic, f64::NAN))?;
            return sums.iter().try_for_each(|sum| whole.fill(sum, 0.0));
        }
        if !whole.prefers_kernels("oneDNN's norms lose digits beside a large mean") {
            return self.on_onednn(whole);
        }
        match self.grouping {
            Grouping::Channels => self.by_channels(whole),
            Grouping::Groups(count) => self.by_groups(whole, count),
            Grouping::Rows => self.by_rows(whole),
        }
    }

    /// Gives x, dy and the result these dims, and makes the parameters vectors, and so the statistics unless they are of groups.
    pub(super) fn reshape(&mut self, whole: &mut Whole<'_, '_>, dims: &[usize]) -> Result<()> {
        self.result = whole.output(&self.result, dims)?;
        for input in [&mut self.x].into_iter().chain(&mut self.dy) {
            *input = whole.input(input, dims)?;
        }
        let flatten = if self.writes_statistics() { Whole::output } else { Whole::input };
        let is_by_image = matches!(self.grouping, Grouping::Groups(_));
        for statistic in self.mean.iter_mut().chain(&mut self.variance).filter(|_| !is_by_image) {
            *statistic = flatten(whole, statistic, &[statistic.len()])?;
        }
        for parameter in self.scale.iter_mut().chain(&mut self.shift) {
            *parameter = whole.input(parameter, &[parameter.len()])?;
        }
        for sum in [&mut self.d_scale, &mut self.d_shift] {
            *sum = whole.output(sum, &[sum.len()])?;
        }
        Ok(())
    }
}

/// The kernels take an absent operand as a skipped tensor.
pub(super) fn or_skipped(tensor: &Option<Shaped>, dims: &[usize]) -> Shaped {
    tensor.clone().unwrap_or_else(|| Shaped::skipped(dims))
}
