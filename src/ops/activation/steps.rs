//! The steps of an activation on each runner. A nest's places are the output, x or y, and dy.

use super::Activation;
use crate::kernel::elementwise::{Constructor, Elementwise, Parameters};
#[cfg(feature = "layers")]
use crate::kernel::layers::tile_activation::TileActivation;
use crate::kernel::smooth::{SELU_ALPHA, SELU_SCALE};
use crate::kernel::{rectifier, smooth};
use crate::plan::{Base, Builder, Nest, Place, Stage};
#[cfg(feature = "layers")]
use crate::plan::{Shaped, Whole};
use crate::primitive::{Attributes, Binary, Eltwise, MemoryDesc, Operation, PostOp};
use crate::{DataType, Pass, Result};

const SELU_SCALING: Eltwise = Eltwise::Linear { scale: SELU_SCALE as f32, shift: 0.0 };

pub(super) fn on_vectors(
    builder: &mut Builder<'_>,
    nest: Nest,
    activation: Activation,
    pass: Pass,
) -> Result<()> {
    let boxes = builder.element_boxes(nest);
    builder.map(boxes, kernel(activation, pass), narrow_parameters(activation))
}

fn narrow_parameters(activation: Activation) -> Parameters {
    activation.parameters().map(|parameter| parameter as f32)
}

fn kernel(activation: Activation, pass: Pass) -> Constructor {
    macro_rules! for_pass {
        ($module:ident: $forward:ident, $backward:ident $(, $from_output:ident)?) => {
            match pass {
                $(_ if pass.is_from_output() => Elementwise::new::<$module::$from_output>,)?
                _ if pass.is_backward() => Elementwise::new::<$module::$backward>,
                _ => Elementwise::new::<$module::$forward>,
            }
        };
    }
    match activation {
        Activation::Relu | Activation::LeakyRelu(0.0) => for_pass!(rectifier: Relu, ReluGradient),
        Activation::LeakyRelu(_) => for_pass!(rectifier: LeakyRelu, LeakyReluGradient),
        Activation::Elu(_) => for_pass!(smooth: Elu, EluGradient, EluGradientFromOutput),
        Activation::Selu => for_pass!(smooth: Selu, SeluGradient),
        Activation::Gelu => for_pass!(smooth: Gelu, GeluGradient),
        Activation::GeluTanh => for_pass!(smooth: GeluTanh, GeluTanhGradient),
        Activation::Sigmoid => {
            for_pass!(smooth: Sigmoid, SigmoidGradient, SigmoidGradientFromOutput)
        }
        Activation::LogSigmoid => for_pass!(smooth: LogSigmoid, LogSigmoidGradient),
        Activation::Tanh => for_pass!(smooth: Tanh, TanhGradient, TanhGradientFromOutput),
        Activation::Softplus => for_pass!(smooth: Softplus, SoftplusGradient),
        Activation::Mish => for_pass!(smooth: Mish, MishGradient),
        Activation::Silu => for_pass!(smooth: Silu, SiluGradient),
        #[cfg(feature = "layers")]
        _ => activation.elementary().expect("all others are").pass(pass).kernel,
    }
}

pub(super) fn on_onednn(
    builder: &mut Builder<'_>,
    nest: Nest,
    activation: Activation,
    pass: Pass,
) -> Result<()> {
    builder.element_boxes(nest).into_iter().try_for_each(|piece| {
        builder.on_dense(piece, |stage, tile| primitives(stage, &tile, activation, pass))
    })
}

fn primitives(
    stage: &mut Stage<'_>,
    tile: &Nest,
    activation: Activation,
    pass: Pass,
) -> Result<()> {
    let (flat, algorithm) = (&MemoryDesc::dense_f32(&[tile.volume()])?, algorithm(activation));
    let forward = |algorithm| Operation::eltwise_forward(algorithm, flat, flat);
    if pass.is_backward() {
        let gradient = match pass.is_from_output() {
            true => Operation::eltwise_backward_from_dst,
            false => Operation::eltwise_backward,
        };
        stage.primitive(&tile.select(&[1, 2, 0]), gradient(algorithm, flat, flat, flat))?;
    } else if activation.slope() == Some(0.0) {
        // oneDNN's relu turns NaN into 0. Its max returns a NaN second operand, so max(max(x, 0), x)
        // keeps it, still in one pass.
        let then_max_with_x =
            Attributes::default().post_op(PostOp::Binary(Binary::Max, flat.clone()));
        let max_with_zero =
            Operation::binary(Binary::Max, flat, &MemoryDesc::dense_f32(&[1])?, flat);
        let mut arguments = tile.select(&[1, 0, 1]);
        arguments.places.insert(1, Place::single(Base::Zero, DataType::F32, 0));
        stage.primitive(&arguments, max_with_zero.attributes(then_max_with_x))?;
    } else {
        stage.primitive(&tile.select(&[1, 0]), forward(algorithm))?;
    }
    if activation == Activation::Selu {
        // The scaling is a second primitive, since a post-op would drop to the reference code.
        stage.primitive(&tile.select(&[0, 0]), forward(SELU_SCALING))?;
    }
    Ok(())
}

#[cfg(feature = "layers")]
impl Activation {
    /// The post-ops that compute the activation within a layer's primitive.
    pub(in crate::ops) fn post_ops(self) -> impl Iterator<Item = Eltwise> {
        [algorithm(self)].into_iter().chain((self == Self::Selu).then_some(SELU_SCALING))
    }

    /// Computes the activation after a layer's primitive, with the same code as when it runs alone.
    pub(in crate::ops) fn after_layer(
        self,
        whole: &mut Whole<'_, '_>,
        y: &Shaped,
        x: &Shaped,
    ) -> Result<()> {
        match self.needs_f64() {
            true => whole.formula(y, &[x], self.formula(Pass::Forward)),
            false => whole.map(y, x, kernel(self, Pass::Forward), narrow_parameters(self)),
        }
    }

    /// The forward pass, for a routine that applies it to its own tiles.
    pub(in crate::ops) fn on_tiles(self) -> TileActivation {
        let formula = self.formula(Pass::Forward);
        match self.needs_f64() {
            true => TileActivation::Exact(Box::new(move |x| formula([x, 0.0, 0.0]))),
            false => TileActivation::Vector {
                kernel: kernel(self, Pass::Forward),
                parameters: narrow_parameters(self),
            },
        }
    }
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
        #[cfg(feature = "layers")]
        _ => activation.elementary().expect("all others are").algorithm,
    }
}
