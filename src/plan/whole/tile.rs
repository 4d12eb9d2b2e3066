//! The steps of our kernels on one tile. A tensor that they cannot take as it lies passes through scratch.

use std::iter::zip;

use super::shaped::Shaped;
use super::steps::WriteBack;
use crate::kernel::layers::spread::Clearing;
use crate::kernel::layers::{LayerKernel, SlabShape};
use crate::plan::place::Place;
use crate::plan::tiled::{Nest, Stage};
use crate::{DataType, Result};

pub(crate) struct Tile<'s, 'd> {
    stage: &'s mut Stage<'d>,
    /// The nest whose loops go over the tiles.
    nest: Nest,
    /// The copies that the tile ends with.
    pending: Vec<WriteBack>,
}

impl<'s, 'd> Tile<'s, 'd> {
    pub(super) fn build(
        stage: &'s mut Stage<'d>,
        mut nest: Nest,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        nest.lane = None;
        let mut tile = Self { stage, nest, pending: Vec::new() };
        body(&mut tile)?;
        let pending = std::mem::take(&mut tile.pending);
        pending
            .iter()
            .rev()
            .try_for_each(|WriteBack { output, staging }| tile.copy(output, staging))
    }

    /// Reserves row-major scratch that lasts for this tile.
    pub(crate) fn local(&mut self, data_type: DataType, dims: &[usize]) -> Shaped {
        Shaped::new(self.stage.local(data_type, dims), dims)
    }

    /// Reserves row-major f32 scratch, and clears it.
    pub(crate) fn zeros(&mut self, dims: &[usize]) -> Result<Shaped> {
        let flat = self.local(DataType::F32, &[dims.iter().product()]);
        self.run(Clearing, &[&flat], &[])?;
        Ok(flat.reshaped(dims).expect("it is dense"))
    }

    pub(crate) fn copy(&mut self, to: &Shaped, from: &Shaped) -> Result<()> {
        self.stage.copy(self.nest_of(&to.dims, &[to, from]))
    }

    fn nest_of(&self, dims: &[usize], tensors: &[&Shaped]) -> Nest {
        let mut nest = self.nest.over(tensors.iter().map(|tensor| tensor.place.clone()));
        nest.dims = dims.into();
        nest
    }

    /// Views an input under other dims, and stages it if a kernel could not take that view.
    pub(crate) fn read_as(&mut self, input: &Shaped, dims: &[usize]) -> Result<Shaped> {
        if let Some(view) = input.reshaped(dims).filter(Shaped::suits_kernels) {
            return Ok(view);
        }
        let staging = self.staging_for(input);
        self.copy(&staging, input)?;
        Ok(staging.reshaped(dims).expect("it is dense"))
    }

    /// Views an output under other dims, and stages it if a kernel could not take that view. Kernels add to an
    /// f64 output, so its staging buffer starts as a copy.
    pub(crate) fn write_as(&mut self, output: &Shaped, dims: &[usize]) -> Result<Shaped> {
        if let Some(view) = output.reshaped(dims).filter(Shaped::suits_kernels) {
            return Ok(view);
        }
        let staging = self.staging_for(output);
        if output.data_type() == DataType::F64 {
            self.copy(&staging, output)?;
        }
        self.pending.push(WriteBack { output: output.clone(), staging: staging.clone() });
        Ok(staging.reshaped(dims).expect("it is dense"))
    }

    pub(crate) fn read(&mut self, input: &Shaped) -> Result<Shaped> {
        let once = input.without_repeats();
        Ok(self.read_as(&once, &once.dims)?.broadcast(&input.dims))
    }

    pub(crate) fn write(&mut self, output: &Shaped) -> Result<Shaped> {
        let once = output.without_repeats();
        Ok(self.write_as(&once, &once.dims)?.broadcast(&output.dims))
    }

    fn staging_for(&mut self, shaped: &Shaped) -> Shaped {
        let place = self.stage.staging_for(&shaped.place, shaped.wide_type(), &shaped.dims);
        Shaped::new(place, &shaped.dims)
    }

    /// Runs a kernel on tensors of up to four dims. To the kernel, a skipped tensor is absent.
    pub(crate) fn run(
        &mut self,
        kernel: impl Into<LayerKernel>,
        outputs: &[&Shaped],
        inputs: &[&Shaped],
    ) -> Result<()> {
        let (nest, shapes) = self.operands(outputs, inputs)?;
        self.stage.tile_kernel(&nest, kernel.into(), shapes, outputs.len());
        Ok(())
    }

    fn operands(
        &mut self,
        outputs: &[&Shaped],
        inputs: &[&Shaped],
    ) -> Result<(Nest, Box<[SlabShape]>)> {
        let mut all =
            outputs.iter().map(|output| self.write(output)).collect::<Result<Vec<_>>>()?;
        for input in inputs {
            all.push(self.read(input)?);
        }
        Ok((self.nest_of(&[], &Vec::from_iter(&all)), all.iter().map(Shaped::slab_shape).collect()))
    }

    /// Runs a kernel on tensors that have been through `read` or `write`, and whose dims differ only along
    /// `axis`. It sees them as `[a, b, axis, inner]`. `kernel` makes it, given `inner` and whether those rows
    /// lie end to end.
    pub(crate) fn run_along(
        &mut self,
        axis: usize,
        outputs: &[&Shaped],
        inputs: &[&Shaped],
        kernel: impl FnOnce(usize, bool) -> LayerKernel,
    ) {
        let tensors = [outputs, inputs].concat();
        let mut others = tensors[0].dims.clone();
        others[axis] = 1;
        let nest = self.nest_of(&others, &tensors).simplified();
        let is_contiguous = |last: &usize| {
            zip(&tensors, &nest.places)
                .all(|(it, place)| it.is_skipped || place.strides[*last] == 1)
        };
        let inner = nest.dims.len().checked_sub(1).filter(is_contiguous);
        let outer = nest.dims.len() - usize::from(inner.is_some());
        let nest = nest.keep(&[outer.checked_sub(2), outer.checked_sub(1), None, inner]);

        let shape = |(tensor, place): (&&Shaped, &Place)| {
            let mut seen = Shaped { place: place.clone(), dims: nest.dims.clone(), ..**tensor };
            (seen.dims[2], seen.place.strides[2]) = (tensor.dims[axis], tensor.stride(axis));
            seen.slab_shape()
        };
        let shapes: Box<[_]> = zip(&tensors, &nest.places).map(shape).collect();
        let is_flat = shapes.iter().all(|it| it.dims[2] <= 1 || it.strides[2] == it.dims[3]);
        self.stage.tile_kernel(&nest, kernel(nest.dims[3], is_flat), shapes, outputs.len());
    }
}

impl Shaped {
    fn suits_kernels(&self) -> bool {
        let is_contiguous = self.place.is_contiguous_along(self.rank() - 1, &self.dims);
        self.is_skipped || (is_contiguous && !self.is_16_bit() && !self.place.accumulate)
    }

    /// Keeps one position of each broadcast axis but the last, so that staging copies each element once.
    fn without_repeats(&self) -> Self {
        let repeated = (0..self.rank() - 1).filter(|&axis| self.stride(axis) == 0);
        repeated.fold(self.clone(), |once, axis| once.narrow(axis, 0, 1))
    }

    fn slab_shape(&self) -> SlabShape {
        if self.is_skipped {
            return SlabShape::default();
        }
        assert!(self.suits_kernels() && self.rank() <= 4, "a kernel cannot take {self:?}");
        let Self { place, dims, .. } = self.with_rank(4);
        SlabShape {
            dims: std::array::from_fn(|axis| dims[axis]),
            strides: std::array::from_fn(|axis| place.strides[axis]),
            element_size: place.data_type.size(),
            is_far: place.is_far,
            streams: place.streams,
        }
    }
}
