//! The steps around the exact sums of a quantised layer: its tables before them, and after them any activation but relu.

use super::operand::{ScaleTensors, rescale, scalars};
use crate::kernel::layers::LayerKernel;
use crate::kernel::layers::int8::{ChannelTable, Constant, Finish, ScaleSlot, Tables};
use crate::plan::{Shaped, Whole};
use crate::{Activation, DataType, Result};

/// What a layer makes of its sums. y and the residual have their channels last.
pub(super) struct Ending {
    pub(super) y: Shaped,
    pub(super) residual: Option<Shaped>,
    pub(super) bias: Option<Shaped>,
    pub(super) activation: Option<Activation>,
    pub(super) weights: ScaleTensors,
}

/// The operands of the step that finds the sums and finishes them. All are row-major.
pub(super) struct Finishing {
    pub(super) finish: Finish,
    /// It has the dims of the layer's y.
    pub(super) y: Shaped,
    pub(super) residual: Option<Shaped>,
    tables: Shaped,
    constants: Shaped,
    /// That of y, as an i32.
    pub(super) zero_point: Shaped,
}

impl Ending {
    /// Adds all steps of a layer whose y is wanted.
    pub(super) fn around(
        &self,
        whole: &mut Whole<'_, '_>,
        add_sums: impl FnOnce(&mut Whole<'_, '_>, &Finishing) -> Result<()>,
    ) -> Result<()> {
        let has_relu = self.activation == Some(Activation::Relu);
        let late_activation = self.activation.filter(|_| !has_relu);
        let y = match late_activation {
            Some(_) => {
                whole.needs_kernels("a quantised layer with an activation other than relu")?;
                whole.scratch(&self.y.dims)?
            }
            None => whole.row_major_output(&self.y)?,
        };
        let residual = self.residual.as_ref().map(|it| whole.row_major_input(it)).transpose()?;
        let finishing = Finishing {
            finish: Finish {
                y_type: y.data_type(),
                residual_type: residual.as_ref().map(Shaped::data_type),
                has_relu,
            },
            tables: whole.scratch(&[ChannelTable::COUNT, y.dims[y.rank() - 1]])?,
            constants: whole.scratch(&[Constant::COUNT])?,
            zero_point: whole.typed_scratch(DataType::I32, &[1])?,
            y,
            residual,
        };
        self.fill_tables(whole, &finishing)?;
        add_sums(whole, &finishing)?;

        let (Some(activation), real) = (late_activation, &finishing.y) else { return Ok(()) };
        if self.y.data_type().is_float() {
            return activation.after_layer(whole, &self.y, real);
        }
        activation.after_layer(whole, real, real)?;
        rescale(
            whole,
            (&self.y, &ScaleTensors::of_slot(ScaleSlot::Y)),
            (real, &ScaleTensors::none()),
        )
    }

    fn fill_tables(&self, whole: &mut Whole<'_, '_>, finishing: &Finishing) -> Result<()> {
        let bias = self.bias.as_ref().map_or(Shaped::skipped(&[1]), |bias| bias.with_rank(1));
        let kernel = Tables {
            has_integer_bias: bias.data_type() == DataType::I32,
            has_residual: self.residual.is_some(),
            is_real: finishing.finish.y_type.is_float(),
        };
        let Finishing { tables, constants, zero_point, .. } = finishing;
        let inputs = [&scalars(), &self.weights.scales, &self.weights.zero_points, &bias];
        whole.serially(|tile| tile.run(kernel, &[tables, constants, zero_point], &inputs))
    }
}

/// How the products of a layer lie in its y.
#[derive(Clone, Copy)]
pub(super) enum Batches {
    /// Each has its own channels of all rows.
    Groups(usize),
    /// Each has its own rows.
    Matrices(usize),
}

/// The threads of a kernel, and the bytes that each needs.
#[derive(Clone, Copy)]
pub(super) struct KernelTeam {
    pub(super) threads: usize,
    pub(super) scratch_size: usize,
}

impl Finishing {
    pub(super) fn table(&self, table: ChannelTable) -> Shaped {
        self.tables
            .narrow(0, table as usize, 1)
            .reshaped(&self.tables.dims[1..])
            .expect("it is a row")
    }

    pub(super) fn constant(&self, constant: Constant) -> Shaped {
        self.constants.narrow(0, constant as usize, 1)
    }

    /// The rows and the columns that each product has of y.
    pub(super) fn dims_of_each(&self, batches: Batches) -> [usize; 2] {
        let (channels, len) = (self.tables.dims[1], self.y.len());
        match batches {
            Batches::Groups(count) => [len / channels, channels / count],
            Batches::Matrices(count) => [len / channels / count, channels],
        }
    }

    /// Adds a kernel that ends in the finish. It sees y as `[batches, rows, columns]`, and x, which is row-major, as one row.
    pub(super) fn run(
        &self,
        whole: &mut Whole<'_, '_>,
        kernel: impl Into<LayerKernel>,
        KernelTeam { threads, scratch_size }: KernelTeam,
        batches: Batches,
        [x, weights]: [&Shaped; 2],
    ) -> Result<()> {
        let channels = self.tables.dims[1];
        let view = |dense: &Shaped, dims: [usize; 3]| dense.reshaped(&dims).expect("it is dense");
        let split = |dense: &Shaped| match batches {
            Batches::Groups(count) => {
                view(dense, [dense.len() / channels, count, channels / count]).moved(1, 0)
            }
            Batches::Matrices(count) => {
                view(dense, [count, dense.len() / channels / count, channels])
            }
        };
        let tables = match batches {
            Batches::Groups(_) => split(&self.tables),
            Batches::Matrices(count) => {
                self.tables.with_rank(3).broadcast(&[count, ChannelTable::COUNT, channels])
            }
        };
        let residual = self.residual.as_ref().map_or(Shaped::skipped(&[1]), split);
        let x = x.reshaped(&[x.len()]).expect("it is dense");
        let inputs = [&tables, &self.constants, &residual, &x, weights];
        whole.undivided(kernel, threads, scratch_size, &split(&self.y), &inputs)
    }
}
