//! The steps around a kernel that takes dense tensors whole, and shares its work among threads as a primitive does.

use super::shaped::Shaped;
use super::steps::Whole;
use super::tile::Tile;
use crate::kernel::layers::LayerKernel;
use crate::plan::draft::aligned;
use crate::plan::tiled::Nest;
use crate::runtime::threads::SCRATCH_GAP;
use crate::{DataType, Result};

impl Whole<'_, '_> {
    /// Returns an input as row-major, with 16-bit floats widened, and copies it if it is not that already.
    pub(crate) fn row_major_input(&mut self, input: &Shaped) -> Result<Shaped> {
        match input.is_row_major() && !input.is_16_bit() {
            true => Ok(input.clone()),
            false => self.copied(input, input.wide_type()),
        }
    }

    /// Does the same for an output, which is to be overwritten. Any copy is written back when the scope ends.
    pub(crate) fn row_major_output(&mut self, output: &Shaped) -> Result<Shaped> {
        if output.is_row_major() && !output.is_16_bit() && !output.accumulates() {
            return Ok(output.clone());
        }
        let staging = self.typed_scratch(output.wide_type(), &output.dims)?;
        self.count_copy(output, &staging);
        self.write_back_later(output, &staging);
        Ok(staging)
    }

    /// Adds a phase of one kernel. Its second output has a row of `scratch_size` bytes or more for each thread.
    pub(crate) fn undivided(
        &mut self,
        kernel: impl Into<LayerKernel>,
        threads: usize,
        scratch_size: usize,
        output: &Shaped,
        inputs: &[&Shaped],
    ) -> Result<()> {
        let row = aligned(scratch_size.saturating_add(if threads > 1 && scratch_size > 0 {
            SCRATCH_GAP
        } else {
            1
        }));
        let scratch = self.typed_scratch(DataType::U8, &[threads, row])?;
        self.builder.alone(Nest::default(), threads, |stage, nest| {
            Tile::build(stage, nest, |tile| tile.run(kernel, &[output, &scratch], inputs))
        })
    }
}
