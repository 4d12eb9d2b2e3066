//! The steps that turn lengths and causality into what the kernels take: a limit for each lane, or a mask.

use super::OFFSET;
use crate::kernel::softmax::{CausalLimits, LimitsToMask};
use crate::plan::{Builder, Nest, Place, Stage, TILE};
use crate::{DataType, Result};

/// Which limits a call has. With any, its nest ends in these places: the lengths if it has them, a counter of
/// the queries if it is causal, and a counter of the positions.
#[derive(Clone, Copy)]
pub(super) struct Limiting {
    pub(super) has_lengths: bool,
    pub(super) is_causal: bool,
}

/// How many of each lane's first places are kept.
pub(super) struct Limits {
    pub(super) place: Place,
    positions: Place,
}

impl Limiting {
    pub(super) fn is_any(self) -> bool {
        self.has_lengths || self.is_causal
    }

    /// Removes those places from a tile, and adds the step, if any, that finds each lane's limit.
    pub(super) fn take(self, stage: &mut Stage<'_>, tile: &mut Nest) -> Option<Limits> {
        let mut pop_if = |exists| tile.places.pop_if(|_| exists);
        let (positions, queries) = (pop_if(self.is_any())?, pop_if(self.is_causal));
        let lengths = pop_if(self.has_lengths);
        let Some(queries) = queries else {
            return lengths.map(|place| Limits { place, positions });
        };
        let mut lanes = tile.over([]).one_for_each_lane();
        let place = stage.local(DataType::I32, &lanes.dims);
        let offset = Place::scalar(OFFSET, DataType::I64, lanes.dims.len());
        lanes.places.extend([place.clone(), queries, offset].into_iter().chain(lengths));
        let plane = lanes.simplified().plane();
        let operands = plane.operands();
        let (limits, queries, lengths) = (operands[0], operands[1], operands.get(3).copied());
        stage.kernel(&plane, CausalLimits { dims: plane.shape(), limits, queries, lengths });
        Some(Limits { place, positions })
    }

    /// Writes the mask to a nest's first place. Its other places must be those of the limits.
    pub(super) fn write_mask(self, builder: &mut Builder<'_>, nest: Nest) -> Result<()> {
        builder.tiled(nest.simplified(), TILE, |stage, mut tile| {
            let limits = self.take(stage, &mut tile).expect("there are limits");
            limits.write(stage, &tile, tile.places[0].clone(), false);
            Ok(())
        })
    }
}

impl Limits {
    /// Makes a tile of mask that keeps a place only if both the limits and any mask of the caller's keep it.
    pub(super) fn into_mask(
        self,
        stage: &mut Stage<'_>,
        tile: &Nest,
        given: Option<Place>,
    ) -> Result<Place> {
        let mask =
            stage.local(given.as_ref().map_or(DataType::Bool, |given| given.data_type), &tile.dims);
        let narrows = given.is_some();
        given.map_or(Ok(()), |given| stage.copy(tile.over([mask.clone(), given])))?;
        self.write(stage, tile, mask.clone(), narrows);
        Ok(mask)
    }

    fn write(self, stage: &mut Stage<'_>, tile: &Nest, mask: Place, narrows: bool) {
        let step = tile.over([mask, self.place, self.positions]).lanes();
        let [operand, limits] = [0, 1].map(|index| step.places[index].operand());
        stage.kernel(&step, LimitsToMask { dims: step.shape(), mask: operand, limits, narrows });
    }
}
