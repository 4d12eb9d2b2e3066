//! The steps of an activation on each runner. A nest's places are the output, x or y, and dy.

use std::ops::RangeInclusive;

use super::Activation;
use super::formulas::{SELU_ALPHA, SELU_SCALE};
use crate::kernel::exact::Map;
use crate::kernel::rectifier::Wanted;
use crate::kernel::special::{self, Find, Mend};
use crate::plan::{Builder, Home, Nest, Place, Stage, dense_desc};
use crate::primitive::{Attributes, Binary, Eltwise, Operation, PostOp};
use crate::{DataType, Pass, Result};

pub(super) fn on_vectors(
    builder: &mut Builder<'_>,
    nest: Nest,
    slope: f32,
    pass: Pass,
) -> Result<()> {
    let wanted = if pass.is_backward() { Wanted::InputGradient } else { Wanted::Output };
    let boxes = builder.element_boxes(nest);
    builder.rectify(boxes, wanted, slope)
}

pub(super) fn on_library(
    builder: &mut Builder<'_>,
    nest: Nest,
    activation: Activation,
    pass: Pass,
) -> Result<()> {
    let mends_special_values = builder.allows_kernels() && activation.slope().is_none();
    builder.element_boxes(nest).into_iter().try_for_each(|piece| {
        if !mends_special_values {
            return builder
                .on_dense(piece, |stage, tile| primitives(stage, &tile, activation, pass));
        }
        builder.on_dense_tiles(piece, |stage, tile| {
            let flat = tile.flattened();
            let list = stage.workspace(DataType::U8, special::list_size(flat.volume()), 2);
            let find =
                flat.over([list.clone()].into_iter().chain(flat.places[1..].iter().cloned()));
            stage.kernel(
                &find,
                Find {
                    exact: Map {
                        dims: find.shape(),
                        operands: find.operands(),
                        formula: activation.formula(pass),
                    },
                    trusted: trusted_range(activation, pass),
                },
            );
            primitives(stage, &flat, activation, pass)?;
            stage.kernel(&flat.over([flat.places[0].clone(), list]), Mend);
            Ok(())
        })
    })
}

/// Where oneDNN's error is about 1e-6 or less. `tests/golden/sweeps.rs` holds that.
fn trusted_range(activation: Activation, pass: Pass) -> RangeInclusive<f32> {
    // Far beyond this, the gradients of mish and gelu_tanh overflow on the way to 0 or 1.
    const LIMIT: f32 = 1e4;
    // Softplus decays as eˣ while oneDNN's error grows with |x|: from -17 on, even the sign is wrong.
    const TAIL: f32 = 8.0;
    match activation {
        Activation::Softplus if !pass.is_backward() => -TAIL..=LIMIT,
        Activation::LogSigmoid if !pass.is_backward() => -LIMIT..=TAIL,
        _ => -LIMIT..=LIMIT,
    }
}

fn primitives(
    stage: &mut Stage<'_, '_>,
    tile: &Nest,
    activation: Activation,
    pass: Pass,
) -> Result<()> {
    let flat = dense_desc(&[tile.volume()], DataType::F32)?;
    let algorithm = algorithm(activation);
    if pass.is_from_output() {
        stage.primitive(
            &tile.select(&[1, 2, 0]),
            Operation::eltwise_backward_from_dst(algorithm, &flat, &flat, &flat),
        )?;
    } else if pass.is_backward() {
        stage.primitive(
            &tile.select(&[1, 2, 0]),
            Operation::eltwise_backward(algorithm, &flat, &flat, &flat),
        )?;
    } else if activation.slope() == Some(0.0) {
        // oneDNN's relu turns NaN into 0. Its max returns a NaN second operand, so max(max(x, 0), x)
        // keeps it, still in one pass.
        let then_max_with_x =
            Attributes::default().post_op(PostOp::Binary(Binary::Max, flat.clone()));
        let relu = Operation::binary(Binary::Max, &flat, &dense_desc(&[1], DataType::F32)?, &flat)
            .attributes(then_max_with_x);
        let mut arguments = tile.select(&[1, 0, 1]);
        arguments.places.insert(1, Place::single(Home::Zero, DataType::F32, 0));
        stage.primitive(&arguments, relu)?;
    } else {
        stage.primitive(
            &tile.select(&[1, 0]),
            Operation::eltwise_forward(algorithm, &flat, &flat),
        )?;
    }
    if activation == Activation::Selu {
        // A second primitive, since a post-op would drop to the reference code.
        let scale = Eltwise::Linear { scale: SELU_SCALE as f32, shift: 0.0 };
        stage.primitive(&tile.select(&[0, 0]), Operation::eltwise_forward(scale, &flat, &flat))?;
    }
    Ok(())
}

fn algorithm(activation: Activation) -> Eltwise {
    match activation {
        Activation::Relu => Eltwise::Relu { slope: 0.0 },
        Activation::LeakyRelu(slope) => Eltwise::Relu { slope: slope as f32 },
        Activation::Elu(alpha) => Eltwise::Elu { alpha: alpha as f32 },
        Activation::Selu => Eltwise::Elu { alpha: SELU_ALPHA as f32 },
        Activation::Gelu => Eltwise::GeluErf,
        Activation::GeluTanh => Eltwise::GeluTanh,
        Activation::Sigmoid => Eltwise::Logistic,
        Activation::LogSigmoid => Eltwise::SoftRelu { alpha: -1.0 },
        Activation::Tanh => Eltwise::Tanh,
        Activation::Softplus => Eltwise::SoftRelu { alpha: 1.0 },
        Activation::Mish => Eltwise::Mish,
        Activation::Silu => Eltwise::Swish { alpha: 1.0 },
    }
}
