//! The way between a job's tensor and the memory that its primitive sees. Either leg may be left out.
//!
//! ```text
//! tensor ◄── copy ──► dense staging buffer ◄── reorder ──► the layout that oneDNN chose
//! ```

use super::shaped::Shaped;
use super::steps::Whole;
use crate::plan::place::Place;
use crate::primitive::{MemoryDesc, Operation};
use crate::{DataType, Result};

pub(super) struct Route {
    /// The type and layout of the staging buffer, which has no memory yet. `None` if the tensor needs none.
    pub(super) staging: Option<Shaped>,
    pub(super) conversion: Conversion,
}

/// What leads from the tensor, or from its staging buffer, to the primitive's layout.
pub(super) enum Conversion {
    /// The layouts are the same.
    None,
    Reorder {
        operation: Operation,
        threads: usize,
    },
    /// The tensor is packed weights, whose store keeps them in the primitive's layout.
    Packed,
}

/// An output whose memory has been set aside, and which the primitive is yet to write.
pub(super) struct PendingOutput<'a> {
    tensor: &'a Shaped,
    route: &'a Route,
    /// The staging buffer, or else the tensor itself.
    plain: Shaped,
    /// The memory that the primitive writes.
    pub(super) argument: Place,
}

impl Whole<'_, '_> {
    /// Adds the steps that bring an input into the layout of `desc`, and returns what the primitive reads.
    pub(super) fn prepare_input(
        &mut self,
        tensor: &Shaped,
        route: &Route,
        desc: &MemoryDesc,
    ) -> Result<Place> {
        let plain = self.staging_or_tensor(tensor, route)?;
        if route.staging.is_some() {
            self.copy(&plain, tensor)?;
        }
        match &route.conversion {
            Conversion::None => Ok(plain.place),
            Conversion::Packed => self.packed(&plain, desc),
            Conversion::Reorder { operation, threads } => {
                let reordered = self.reorder_buffer(desc)?;
                self.primitive(operation, *threads, vec![plain.place, reordered.clone()])?;
                Ok(reordered)
            }
        }
    }

    /// Sets aside the memory for an output that the primitive writes in the layout of `desc`.
    pub(super) fn prepare_output<'a>(
        &mut self,
        tensor: &'a Shaped,
        route: &'a Route,
        desc: &MemoryDesc,
    ) -> Result<PendingOutput<'a>> {
        let plain = self.staging_or_tensor(tensor, route)?;
        let argument = match route.conversion {
            Conversion::Reorder { .. } => self.reorder_buffer(desc)?,
            Conversion::None | Conversion::Packed => plain.place.clone(),
        };
        Ok(PendingOutput { tensor, route, plain, argument })
    }

    /// Adds the steps that bring what the primitive wrote into the tensor.
    pub(super) fn finish_output(&mut self, output: PendingOutput<'_>) -> Result<()> {
        let PendingOutput { tensor, route, plain, argument } = output;
        if let Conversion::Reorder { operation, threads } = &route.conversion {
            self.primitive(operation, *threads, vec![argument, plain.place.clone()])?;
        }
        if route.staging.is_some() { self.copy(tensor, &plain) } else { Ok(()) }
    }

    /// Gives the route's staging buffer its memory. Without one, the tensor serves as it is.
    fn staging_or_tensor(&mut self, tensor: &Shaped, route: &Route) -> Result<Shaped> {
        let Some(mut staging) = route.staging.clone() else { return Ok(tensor.clone()) };
        let memory = self.typed_scratch(staging.data_type(), &[staging.len()])?.place;
        staging.place = Place { strides: staging.place.strides, ..memory };
        if !tensor.is_skipped {
            self.count_copy(tensor, &staging);
        }
        Ok(staging)
    }

    fn reorder_buffer(&mut self, desc: &MemoryDesc) -> Result<Place> {
        self.builder.draft.report.count_copy(desc.size(), true);
        Ok(self.typed_scratch(DataType::U8, &[desc.size()])?.place)
    }
}
