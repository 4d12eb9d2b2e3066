//! Prelu on our own kernels.

use super::PreluPlaces;
use crate::Result;
use crate::kernel::arithmetic::Term;
use crate::kernel::elementwise::{Constructor, Elementwise};
use crate::kernel::rectifier::{PreluGradient, PreluValue};
use crate::ops::activation::rectify;
use crate::plan::{Builder, Nest, Outputs, Place, Runner};

pub(super) fn lower(
    builder: &mut Builder<'_>,
    tensors: &PreluPlaces,
    runner: Runner,
) -> Result<()> {
    // The slopes' gradient comes first, since dx may overwrite dy.
    if let (Some(d_slope), Some(dy)) = (&tensors.d_slope, &tensors.dy) {
        let nest = Nest::new(&tensors.dims, [d_slope, &tensors.x, dy].map(Place::clone));
        builder.summed_term(nest, &tensors.slope_dims, Term::SlopeGradient, runner)?;
        builder.barrier();
    }
    let Some(output) = &tensors.output else {
        return Ok(());
    };
    let places = [output, &tensors.x].into_iter().chain(&tensors.dy).chain([&tensors.slope]);
    let nest = Nest::new(&tensors.dims, Vec::from_iter(places.cloned()));
    let (kernel, formula): (Constructor, fn([f64; 3]) -> f64) = match tensors.dy {
        None => (Elementwise::new::<PreluValue>, |[x, slope, _]| rectify(x, slope, None)),
        Some(_) => {
            (Elementwise::new::<PreluGradient>, |[x, dy, slope]| rectify(x, slope, Some(dy)))
        }
    };
    if runner == Runner::Exact {
        return builder.formula(nest, formula);
    }
    let is_constant_slope =
        |_, place: &Place| place.base == tensors.slope.base && place.strides.last() == Some(&0);
    nest.boxes().into_iter().try_for_each(|piece| {
        builder.on_rows(piece, Outputs::First, is_constant_slope, |stage, plane| {
            stage.kernel(&plane, kernel(plane.shape(), &plane.operands(), [0.0; 2]));
        })
    })
}
