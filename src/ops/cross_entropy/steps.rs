//! The steps of a cross-entropy.

use crate::kernel::cross_entropy::{ExactLoss, LossLanes, MAX_STRIP_CLASSES, SHARE, VectorLoss};
use crate::plan::{Builder, Nest, Objection, Outputs, Place, Rules, Runner, TILE};
use crate::{DataType, Result};

/// A tile of at least `MANY_ROWS` rows of up to `SHORT_ROW` is transposed. The rows then fill the vectors, and
/// need no horizontal sums.
const MANY_ROWS: usize = 16;
const SHORT_ROW: usize = 48;
/// A lane's logarithm and its label cost as much as many elements, so this many lanes repay a thread, however
/// short they are.
const LANES_PER_THREAD: usize = 128;

/// The checked tensors of a pass, each in the rank of the logits. Skipped outputs are left out.
pub(super) struct LossPlaces {
    pub(super) gradient: Option<Place>,
    pub(super) logits: Place,
    pub(super) labels: Place,
    pub(super) losses: Option<Place>,
    pub(super) d_losses: Option<Place>,
    /// The weights of the classes, which have one dim until `lower` has copied them.
    pub(super) weights: Option<Place>,
}

impl LossPlaces {
    pub(super) fn lower(
        mut self,
        builder: &mut Builder<'_>,
        dims: &[usize],
        lane: usize,
        is_reduced: bool,
    ) -> Result<()> {
        if self.gradient.is_none() && self.losses.is_none() {
            return Ok(());
        }
        let objection = Objection::Lacks { what: "cross-entropy", reason: "oneDNN has no loss" };
        let (weights, nest) = (self.weights.take(), self.nest(dims, lane));
        let mut rules = Rules::of_heavy(&nest.places[..self.full_tensors()], Some(objection));
        rules.needs_f64 |=
            self.losses.as_ref().is_some_and(|losses| losses.data_type == DataType::F64);
        rules.elements_per_thread =
            dims[lane].saturating_mul(LANES_PER_THREAD).clamp(1, rules.elements_per_thread);
        let runner = builder.choose(&nest, &rules)?;
        if let Some(weights) = weights {
            let data_type = if runner == Runner::Exact { DataType::F64 } else { DataType::F32 };
            let dense = builder.shared(data_type, &dims[lane..=lane])?;
            builder.copy(Nest::new(&dims[lane..=lane], [dense.clone(), weights]))?;
            builder.barrier();
            let others = (0..dims.len()).filter(|&axis| axis != lane);
            self.weights = Some(others.fold(dense, Place::with_new_axis));
        }

        let Some(loss) = self.losses.take_if(|_| is_reduced) else {
            return self.sweep(builder, dims, lane, runner);
        };
        let ones = vec![1; dims.len()];
        let total = builder.totals(&ones, |builder, own| {
            Self { losses: Some(own), ..self }.sweep(builder, dims, lane, runner)
        })?;
        let share = Place::scalar(SHARE, DataType::F64, dims.len());
        builder.formula(Nest::new(&ones, [loss, total, share]), |[total, share, _]| total * share)
    }

    /// How many of the first places have an element for each logit.
    fn full_tensors(&self) -> usize {
        1 + usize::from(self.gradient.is_some())
    }

    fn nest(&self, dims: &[usize], lane: usize) -> Nest {
        let Self { gradient, logits, labels, losses, d_losses, weights } = self;
        let places = gradient
            .iter()
            .chain([logits, labels])
            .chain(losses)
            .chain(d_losses)
            .chain(weights)
            .cloned();
        let scalars = Place::scalar(0, DataType::F64, dims.len());
        Nest::new(dims, Vec::from_iter(places.chain([scalars]))).along(lane)
    }

    fn sweep(
        &self,
        builder: &mut Builder<'_>,
        dims: &[usize],
        lane: usize,
        runner: Runner,
    ) -> Result<()> {
        if let Some(losses) =
            self.losses.clone().filter(|losses| dims[lane] == 0 && !losses.accumulate)
        {
            // With no classes, every label is an ignored one.
            return builder.zero(losses, &[&dims[..lane], &[1], &dims[lane + 1..]].concat());
        }
        let has =
            [&self.gradient, &self.losses, &self.d_losses, &self.weights].map(Option::is_some);
        let outputs = if self.gradient.is_some() { Outputs::First } else { Outputs::None };
        let staging = |index, place: &Place, dims: &[usize]| {
            let fits =
                index >= self.full_tensors() || place.is_contiguous_along(dims.len() - 1, dims);
            (!fits).then_some(if runner == Runner::Exact { DataType::F64 } else { place.data_type })
        };
        self.nest(dims, lane).boxes().into_iter().try_for_each(|piece| {
            builder.tiled(piece, TILE, |stage, tile| {
                let tile = if runner == Runner::Vector { transposed_if_short(tile) } else { tile };
                stage.staged(tile, outputs, staging, |stage, tile| {
                    let tile = tile.lanes();
                    let lanes = LossLanes::new(tile.shape(), &tile.operands(), has);
                    let is_vast_strip = tile.shape::<3>()[2] > 1 && dims[lane] > MAX_STRIP_CLASSES;
                    match runner == Runner::Exact || is_vast_strip {
                        true => stage.kernel(&tile, ExactLoss(lanes)),
                        false => stage.kernel(&tile, VectorLoss(lanes)),
                    }
                    Ok(())
                })
            })
        })
    }
}

fn transposed_if_short(tile: Nest) -> Nest {
    let rank = tile.dims.len();
    if tile.lane != Some(rank - 1)
        || !matches!(tile.dims[..], [.., rows, ..=SHORT_ROW] if rows >= MANY_ROWS)
    {
        return tile;
    }
    let mut axes = Vec::from_iter((0..rank).map(Some));
    axes.swap(rank - 2, rank - 1);
    tile.keep(&axes)
}
