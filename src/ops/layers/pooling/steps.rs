//! The passes of any pooling, and the checks of their tensors.

use super::geometry::PoolingGeometry;
use super::tensors::PoolingTensors;
use super::{PoolingKey, WindowSize, indexed};
use crate::ops::Names::These;
use crate::ops::layers::{INDICES, Indexed, checked_if_any};
use crate::ops::named::{NamedTensor, NamedTensors};
use crate::ops::{Call, Pass, Signature};
use crate::plan::{Shaped, Whole};
use crate::primitive::{PoolingAlgorithm, WindowAxis};
use crate::{DataType, Error, Result};

const OF_MAX: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y", INDICES])),
    Signature::new(Pass::Backward, These(&[INDICES, "dy"]), These(&["dx"])),
];

const OF_AVERAGE: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])),
    Signature::new(Pass::ForwardTraining, These(&["x"]), These(&["y"])),
    Signature::new(Pass::Backward, These(&["dy"]), These(&["dx"])),
];

impl PoolingKey {
    pub(super) fn is_max(self) -> bool {
        self.algorithm == PoolingAlgorithm::Max
    }

    pub(in crate::ops::layers) fn signatures(self) -> &'static [Signature] {
        match self.is_max() {
            _ if self.counts_positions => indexed::SIGNATURES,
            true => OF_MAX,
            false => OF_AVERAGE,
        }
    }

    /// What the indices name, in a backward pass that is given positions and fits a plan.
    pub(in crate::ops::layers) fn indexed(self, call: &Call<'_>) -> Option<Indexed> {
        if !(self.counts_positions && call.pass.is_backward()) {
            return None;
        }
        let dims = call.outputs[0].spec().layout.dims();
        let leading = match self.size_rule {
            WindowSize::Kernel(sizes) | WindowSize::Adaptive(sizes) => dims.len() - sizes.len(),
            WindowSize::Global => 2,
        };
        let count = dims[leading..].iter().product();
        Some(Indexed { count, things: "positions of an image", may_be_none: true })
    }

    /// Adds the steps of the forward pass, on checked tensors that have a batch axis.
    pub(in crate::ops::layers) fn forward(
        self,
        whole: &mut Whole<'_, '_>,
        axes: Vec<WindowAxis>,
        x: Shaped,
        y: Shaped,
    ) -> Result<()> {
        let Self { algorithm, counts_positions, .. } = self;
        self.add_steps(
            whole,
            PoolingTensors {
                algorithm,
                is_backward: false,
                counts_positions,
                axes,
                x,
                y,
                indices: None,
            },
        )
    }

    fn add_steps(self, whole: &mut Whole<'_, '_>, tensors: PoolingTensors) -> Result<()> {
        let pool = match self.size_rule {
            _ if tensors.axes.is_empty() => return tensors.adaptive(whole),
            WindowSize::Global => PoolingTensors::global,
            _ => PoolingTensors::windows,
        };
        if self.counts_positions {
            tensors.with_positions(whole, pool)
        } else {
            pool(tensors, whole)
        }
    }

    /// Checks that the indices have a type that the pooling takes, and that it can count in.
    fn check_index_type(
        self,
        indices: &NamedTensor<'_>,
        geometry: &PoolingGeometry,
        x: &Shaped,
    ) -> Result<()> {
        if !self.counts_positions {
            indices.expect_type(|found| found == geometry.index_type(), geometry.index_type())?;
        } else if geometry.axes.iter().any(WindowAxis::may_miss_input) {
            let expected = "i32 or i64, since a window that misses x has the index -1";
            indices
                .expect_type(|found| matches!(found, DataType::I32 | DataType::I64), expected)?;
        } else {
            indices.expect_index()?;
        }
        let (count, what) = match &geometry.axes[..] {
            [] => (x.dims[2..].iter().product(), "positions in an image"),
            axes if self.counts_positions => {
                (WindowAxis::padded_image_len(1, axes), "positions in a padded image")
            }
            _ => (geometry.taps(), "taps"),
        };
        if count > i32::MAX as usize {
            let what = format_args!("the indices of a max pooling with {count} {what}");
            return Err(Error::unsupported(what, "keep them below 2^31"));
        }
        Ok(())
    }
}

pub(in crate::ops::layers) fn lower(
    key: PoolingKey,
    pass: Pass,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (x, y, named_indices) = match (&tensors.inputs[..], &tensors.outputs[..]) {
        ([indices @ .., dy], [dx]) if pass.is_backward() => (dx.shaped(), dy, indices.first()),
        ([x], [y, indices @ ..]) => (x.shaped(), y, indices.first()),
        _ => unreachable!("the tensors fit the signature"),
    };
    let geometry = key.geometry(&x.dims)?;
    let rank = x.rank() + 1 - geometry.channel_axis;
    let (x, y) = (x.with_rank(rank), y.checked(&geometry.dims)?.with_rank(rank));
    let indices =
        checked_if_any(named_indices, &geometry.dims)?.filter(|indices| !indices.is_skipped);
    named_indices.iter().try_for_each(|indices| key.check_index_type(indices, &geometry, &x))?;
    if key.counts_positions {
        whole.needs_kernels("a max pooling's indices as positions")?;
    }
    let tensors = PoolingTensors {
        algorithm: key.algorithm,
        is_backward: pass.is_backward(),
        counts_positions: key.counts_positions,
        axes: geometry.axes,
        x,
        y,
        indices: indices.map(|indices| indices.with_rank(rank)),
    };
    key.add_steps(whole, tensors)
}
