//! Element-wise work on our own kernels.

use super::builder::{Builder, TILE};
use super::copy::Outputs;
use super::nest::Nest;
use super::stage::Stage;
use crate::Result;
use crate::kernel::elementwise::{Constructor, Parameters};
use crate::kernel::exact::{Arguments, ExactMap};
use crate::plan::place::{Few, Place};

impl Builder<'_> {
    /// Evaluates an f64 formula of the other places into the first.
    pub(crate) fn formula(
        &mut self,
        nest: Nest,
        formula: impl Fn(Arguments) -> f64 + Copy + Send + Sync + 'static,
    ) -> Result<()> {
        nest.boxes().into_iter().try_for_each(|piece| {
            self.tiled(piece, TILE, |stage, tile| {
                let plane = tile.plane();
                stage.kernel(
                    &plane,
                    ExactMap { dims: plane.shape(), operands: plane.operands().to_vec(), formula },
                );
                Ok(())
            })
        })
    }

    /// Runs a vector formula with constant parameters, on boxes whose first place is the output.
    pub(crate) fn map(
        &mut self,
        boxes: Few<Nest, 1>,
        kernel: Constructor,
        parameters: Parameters,
    ) -> Result<()> {
        let body = |stage: &mut Stage<'_>, plane: Nest| {
            stage.kernel(&plane, kernel(plane.shape(), &plane.operands(), parameters));
        };
        boxes
            .into_iter()
            .try_for_each(|piece| self.on_rows(piece, Outputs::First, |_, _| false, body))
    }

    /// Gives `body` the tiles of a box as planes with contiguous rows. A place with other rows is staged,
    /// unless `takes_any_rows` accepts it and its index.
    pub(crate) fn on_rows(
        &mut self,
        piece: Nest,
        outputs: Outputs,
        takes_any_rows: impl Fn(usize, &Place) -> bool,
        body: impl Fn(&mut Stage<'_>, Nest),
    ) -> Result<()> {
        // One contiguous run needs no scratch, so its tiles can be larger, and fewer must be started.
        let is_one_run = piece.dims.len() == 1
            && piece.places.iter().all(|place| place.is_contiguous_along(0, &piece.dims));
        self.tiled(piece, if is_one_run { 16 * TILE } else { TILE }, |stage, tile| {
            // The kernels need a last dim, even for a single element.
            let tile = if tile.dims.is_empty() { tile.keep(&[None]) } else { tile };
            let staging = |index, place: &Place, dims: &[usize]| {
                let fits =
                    place.is_contiguous_along(dims.len() - 1, dims) || takes_any_rows(index, place);
                (!fits).then_some(place.data_type)
            };
            stage.staged(tile, outputs, staging, |stage, tile| {
                body(stage, tile.plane());
                Ok(())
            })
        })
    }
}
