//! Prelu on our own kernels.

use super::PreluPlaces;
use crate::kernel::elementwise::{Constructor, Elementwise};
use crate::kernel::rectifier::{PreluGradient, PreluValue, SlopeGradient};
use crate::kernel::slope_sums::SlopeSums;
use crate::ops::activation::rectify;
use crate::plan::{Builder, Nest, Outputs, Place};
use crate::{DataType, Result};

pub(super) fn lower(builder: &mut Builder<'_>, tensors: &PreluPlaces, in_f64: bool) -> Result<()> {
    // First, since dx may take the place of dy.
    if let (Some(d_slope), Some(dy)) = (&tensors.d_slope, &tensors.dy) {
        slope_gradient(builder, tensors, [d_slope.clone(), tensors.x.clone(), dy.clone()], in_f64)?;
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
    if in_f64 {
        return builder.formula(nest, formula);
    }
    let is_constant_slope =
        |place: &Place| place.base == tensors.slope.base && place.strides.last() == Some(&0);
    nest.boxes().into_iter().try_for_each(|piece| {
        builder.on_rows(piece, Outputs::First, is_constant_slope, |stage, plane| {
            stage.kernel(&plane, kernel(plane.shape(), &plane.operands(), 0.0));
        })
    })
}

fn slope_gradient(
    builder: &mut Builder<'_>,
    tensors: &PreluPlaces,
    [d_slope, x, dy]: [Place; 3],
    in_f64: bool,
) -> Result<()> {
    let term = |[x, dy, _]: [f64; 3]| if x > 0.0 { 0.0 } else { x * dy };
    let PreluPlaces { dims, slope_dims, .. } = tensors;
    if slope_dims == dims {
        let nest = Nest::new(dims, [d_slope, x, dy]);
        if in_f64 {
            return builder.formula(nest, term);
        }
        return builder.map(nest.boxes(), Elementwise::new::<SlopeGradient>, 0.0);
    }

    // Each thread sums into f64 totals of its own, which are then added in a fixed order.
    let (shares, own) = builder.shares(DataType::F64, slope_dims)?;
    shares.iter().try_for_each(|share| builder.zero(share.clone(), slope_dims))?;
    builder.barrier();
    let totals_base = own.base;
    if in_f64 {
        builder.formula(Nest::new(dims, [own.accumulating(true), x, dy]), term)?;
    } else {
        // x comes first, so that its memory order decides the walk.
        for piece in Nest::new(dims, [x, dy, own]).boxes() {
            builder.on_rows(
                piece,
                Outputs::None,
                |place| place.base == totals_base,
                |stage, plane| {
                    let plane = plane.select(&[2, 0, 1]);
                    stage.kernel(
                        &plane,
                        SlopeSums {
                            dims: plane.shape(),
                            operands: [0, 1, 2].map(|index| plane.places[index].operand()),
                        },
                    );
                },
            )?;
        }
    }
    for share in &shares[1..] {
        builder.barrier();
        builder
            .copy(Nest::new(slope_dims, [shares[0].clone().accumulating(true), share.clone()]))?;
    }
    builder.barrier();
    builder.copy(Nest::new(slope_dims, [d_slope, shares[0].clone()]))
}
