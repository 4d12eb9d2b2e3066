//! A pooling as one of oneDNN's primitives.

use super::tensors::PoolingTensors;
use crate::Result;
use crate::plan::{Descs, Form, Job, Whole};
use crate::primitive::PoolingAlgorithm::{AverageWithPadding, AverageWithoutPadding, Max};
use crate::primitive::Role::{DiffDst, DiffSrc, Dst, Src, Workspace};
use crate::primitive::{Operation, Window, WindowAxis};

const BY_IMAGE: Option<usize> = Some(0);

impl PoolingTensors {
    /// oneDNN's average would count the taps past the padding, and oneDNN takes no window that misses the
    /// input. In those cases the input is copied with its padding.
    pub(super) fn on_onednn(mut self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let overhangs = self.axes.iter().any(|axis| axis.overhang > 0);
        let may_miss = self.axes.iter().any(WindowAxis::may_miss_input);
        let (needs_margins, margin_value) = match self.algorithm {
            Max => (may_miss, f64::NEG_INFINITY),
            AverageWithPadding => (may_miss || overhangs, 0.0),
            _ => (false, 0.0),
        };
        if !needs_margins {
            return self.one_primitive(whole);
        }
        if self.algorithm == AverageWithPadding {
            self.algorithm = AverageWithoutPadding;
        }
        let mut margins = Vec::new();
        for axis in &mut self.axes {
            let outside = if self.algorithm == Max { 0 } else { axis.overhang };
            margins.push([axis.before, axis.after - outside]);
            *axis =
                WindowAxis { input: axis.padded() - outside, before: 0, after: outside, ..*axis };
        }
        if margins.iter().all(|&margin| margin == [0, 0]) {
            return self.one_primitive(whole);
        }
        if !self.is_backward {
            self.x = whole.padded(&self.x, &margins, margin_value)?;
            return self.one_primitive(whole);
        }
        let [padded, within] = whole.with_margins(&self.x.dims, &margins)?;
        let dx = std::mem::replace(&mut self.x, padded);
        self.one_primitive(whole)?;
        whole.copy(&dx, &within)
    }

    fn one_primitive(&self, whole: &mut Whole<'_, '_>) -> Result<()> {
        let Self { algorithm, x, y, indices, .. } = self;
        let (kernel, window) =
            (Vec::from_iter(self.axes.iter().map(|axis| axis.kernel)), Window::of(&self.axes));
        let (from, to) = if self.is_backward { (DiffDst, DiffSrc) } else { (Src(0), Dst) };
        let pass = match indices {
            _ if self.is_backward => Operation::pooling_backward,
            Some(_) => Operation::pooling_forward_training,
            None => Operation::pooling_forward,
        };
        let describe = |descs: &Descs| pass(*algorithm, &descs[from], &descs[to], &kernel, window);
        // oneDNN would round a gradient after each window that adds to it.
        let adds = self.is_backward && WindowAxis::overlap(&self.axes) > 1;
        let form = if adds { Form::PreciseChannelsLast } else { Form::ChannelsLast };
        let job = Job::new(&describe);
        whole.run(match self.is_backward {
            true => job
                .read(DiffDst, y, form, BY_IMAGE)
                .read(Workspace, indices, form, BY_IMAGE)
                .write(DiffSrc, x, form, BY_IMAGE),
            false => job
                .read(Src(0), x, form, BY_IMAGE)
                .write(Dst, y, form, BY_IMAGE)
                .write(Workspace, indices, form, BY_IMAGE),
        })
    }
}
