//! A quantised tensor as a plan sees it, and the step that takes it from one scale to another.

use crate::kernel::layers::int8::{Rescale, ScaleSlot};
use crate::ops::layers::expect_layer_float;
use crate::ops::layers::spread::WITH_TABLES;
use crate::ops::named::NamedTensor;
use crate::plan::{Place, Shaped, Whole};
use crate::{DataType, Error, Result};

/// A row with fewer elements does not fill the widest vector.
const SHORT_ROW: usize = 16;

/// The scales and zero points of a tensor, as f32 that broadcasts to it. Either is skipped if it is 1 or 0.
#[derive(Clone)]
pub(super) struct ScaleTensors {
    pub(super) scales: Shaped,
    pub(super) zero_points: Shaped,
}

/// All of a call's scalars, as a row of f32.
pub(super) fn scalars() -> Shaped {
    let mut place = Place::scalar(0, DataType::F32, 1);
    place.strides[0] = 1;
    Shaped::new(place, &[2 * ScaleSlot::COUNT])
}

impl ScaleTensors {
    /// Those of a tensor of floats.
    pub(super) fn none() -> Self {
        Self { scales: Shaped::skipped(&[1]), zero_points: Shaped::skipped(&[1]) }
    }

    /// Takes a scale and the zero point that follows it from a row.
    pub(super) fn of_pair(row: &Shaped, start: usize) -> Self {
        Self { scales: row.narrow(0, start, 1), zero_points: row.narrow(0, start + 1, 1) }
    }

    pub(super) fn of_slot(slot: ScaleSlot) -> Self {
        Self::of_pair(&scalars(), 2 * slot as usize)
    }

    /// Checks the scales and zero points that a call holds for each channel. Without them, it takes those of the slot.
    pub(super) fn of_channels(
        whole: &mut Whole<'_, '_>,
        held: &[Option<NamedTensor<'_>>],
        channels: usize,
        slot: ScaleSlot,
    ) -> Result<Self> {
        let [Some(scales), zero_points, ..] = held else { return Ok(Self::of_slot(slot)) };
        let scales = scales.checked(&[channels])?;
        let zero_points = match zero_points {
            Some(zero_points) => whole.dense(&zero_points.checked(&[channels])?)?,
            None => Shaped::skipped(&[1]),
        };
        Ok(Self { scales, zero_points })
    }

    /// Lays the channels along an axis that has this many others after it.
    pub(super) fn before_axes(&self, count: usize) -> Self {
        let widened =
            |shaped: &Shaped| (0..count).fold(shaped.clone(), |it, _| it.with_new_axis(1));
        Self { scales: widened(&self.scales), zero_points: widened(&self.zero_points) }
    }
}

/// Checks that a tensor has the type of its zero point, or is a float if it has no scale.
pub(super) fn expect_type(tensor: &NamedTensor<'_>, of_scale: Option<DataType>) -> Result<()> {
    match of_scale {
        Some(expected) => tensor
            .expect_type(|found| found == expected, format_args!("{expected}, as its zero point")),
        None if tensor.data_type().size() == 1 => {
            tensor.expect_type(|_| false, "f32, bf16 or f16, since it was given no scale")
        }
        None => expect_layer_float(tensor),
    }
}

/// Checks the type, the request and the dims of an output.
pub(super) fn checked_output(
    y: &NamedTensor<'_>,
    of_scale: Option<DataType>,
    dims: &[usize],
) -> Result<Shaped> {
    expect_type(y, of_scale)?;
    if of_scale.is_some() && y.place.accumulate {
        return Err(Error::unsupported(
            format_args!("accumulating into {}, which is quantised,", y.name),
            "overwrite it; a product can add a residual",
        ));
    }
    y.checked(dims)
}

/// Adds to the open phase the step that dequantises x and quantises the result, as far as each holds bytes.
pub(super) fn add_rescaling(
    whole: &mut Whole<'_, '_>,
    (y, to): (&Shaped, &ScaleTensors),
    (x, from): (&Shaped, &ScaleTensors),
) -> Result<()> {
    if !y.is_wanted() {
        return Ok(());
    }
    let tensors = [y, x, &from.scales, &from.zero_points, &to.scales, &to.zero_points]
        .map(|tensor| tensor.with_rank(y.rank().max(1)));
    whole.tiles(tensors.each_ref(), WITH_TABLES, |tile, parts| {
        // The kernel walks along the rows. Where y's are short, as in an image of 3 channels, it takes those of x.
        let [y, x, ..] = &parts;
        let follows_x = y.dims[2] < SHORT_ROW.min(y.dims[1]) && x.stride(1) == 1;
        let [y, inputs @ ..] = if follows_x { parts.map(|part| part.transposed()) } else { parts };
        let [x, tables @ ..] = inputs;
        let tables =
            tables.map(|table| if table.stride(2) == 0 { table.narrow(2, 0, 1) } else { table });
        let kernel = Rescale { from: x.data_type(), to: y.data_type() };
        tile.run(kernel, &[&y], &Vec::from_iter([&x].into_iter().chain(&tables)))
    })
}

/// Adds that step as a phase of its own.
pub(super) fn rescale(
    whole: &mut Whole<'_, '_>,
    y: (&Shaped, &ScaleTensors),
    x: (&Shaped, &ScaleTensors),
) -> Result<()> {
    whole.in_parallel(y.0.len(), |whole| add_rescaling(whole, y, x))
}
