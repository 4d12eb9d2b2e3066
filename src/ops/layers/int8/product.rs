//! Convolution, the linear layer and matmul on bytes.

use super::Int8Key;
use super::ending::Ending;
use super::operand::{ScaleTensors, checked_output, expect_type};
use super::scale::{Scale, ScaleKey};
use super::sums::ByteFactors;
use crate::kernel::layers::int8::ScaleSlot;
use crate::ops::Names::These;
use crate::ops::layers::fusion::{Factors, Fusion, FusionKey};
use crate::ops::layers::{convolution, linear, matmul};
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Scalars, Shaped, Whole};
use crate::primitive::Window;
use crate::tensor::{Held, Spec};
use crate::{Context, DataType, Input, Output, PackedWeights, Result, Setting, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] =
    &[Signature::new(Pass::Forward, These(&["x", "w"]), These(&["y"])).holding(&[
        "bias",
        "residual",
        "scales of the weights",
        "zero points of the weights",
    ])];

pub(super) const SCALES_SLOT: usize = 2;

/// A [`Convolution`](crate::Convolution), a [`Linear`](crate::Linear) or a [`Matmul`](crate::Matmul) on u8 or i8, as ONNX's
/// `QLinearConv` and `QLinearMatMul` are. Their method `quantized` makes one.
///
/// It computes what the layer would on the numbers that the bytes stand for. The sums are exact, and every CPU gives the
/// same results. The bias is floats, or as in ONNX i32 in steps of x's scale times the weights'.
///
/// New scales need no new plan, and nor do new zero points, unless one of them starts or ceases to be 0.
///
/// ```
/// use onednn::{Activation, Linear, Scale, TensorRef};
///
/// let x = TensorRef::new(&[12_u8, 14], &[1, 2])?; // 1 and 2
/// let w = TensorRef::new(&[4_i8, 4, -1, -1], &[2, 2])?; // 1 and 1, then -1 and -1
/// let layer = Linear::new().bias(&[0.5_f32, 0.5]).activation(Activation::Relu);
/// let layer = layer.quantized(Scale::new(0.5, 10_u8), Scale::symmetric(&[0.25, 1.0]));
///
/// assert_eq!(layer.apply(x, w)?.as_slice::<f32>()?, [3.5, 0.0]);
/// assert_eq!(layer.output(Scale::new(0.1, 0_u8)).apply(x, w)?.as_slice::<u8>()?, [35, 0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct QuantizedProduct<'a> {
    kind: ProductKind,
    fusion: Fusion<'a>,
    x: Scale<'a>,
    weights: Scale<'a>,
    residual: Option<Scale<'a>>,
    y: Option<Scale<'a>>,
    channels: [Held<'a>; 2],
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) enum ProductKind {
    Convolution { window: Window, groups: usize },
    Linear,
    Matmul,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct ProductKey {
    kind: ProductKind,
    fusion: FusionKey,
    x: ScaleKey,
    weights: ScaleKey,
    residual: Option<DataType>,
    y: Option<ScaleKey>,
}

impl<'a> QuantizedProduct<'a> {
    pub(in crate::ops::layers) fn new(
        kind: ProductKind,
        fusion: Fusion<'a>,
        [x, weights]: [Scale<'a>; 2],
        context: Option<&'a Context>,
    ) -> Self {
        Self {
            kind,
            fusion,
            x,
            weights,
            residual: None,
            y: None,
            channels: weights.held(),
            context,
        }
    }

    /// Quantises y by this scale. Without one, y is f32, bf16 or f16.
    pub fn output(mut self, scale: Scale<'a>) -> Self {
        self.y = Some(scale);
        self
    }

    /// Adds a quantised tensor with the dims of y, before the activation. It replaces any residual of floats.
    pub fn residual(mut self, residual: impl Setting<'a>, scale: Scale<'a>) -> Self {
        (self.fusion.residual, self.residual) = (Held::new(residual), Some(scale));
        self
    }

    /// Computes y from x. The weights are a tensor, or [`PackedWeights`].
    pub fn forward<'o>(
        &self,
        x: impl Input,
        w: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[x.tensor()?, w.tensor()?], &mut [y.into()])
    }

    /// Returns y as a new tensor, in the format that the layer gives it. It is f32 if it has no scale.
    pub fn apply(&self, x: impl Input, w: impl Input) -> Result<Tensor> {
        apply(self, &[x.tensor()?, w.tensor()?])
    }

    /// Packs the weights for inputs like x, and runs the layer once, so that no later call is slow.
    pub fn pack(&self, x: impl Input, w: impl Input) -> Result<PackedWeights> {
        PackedWeights::used_by(w, |w| self.apply(x, w))
    }
}

impl Definition for QuantizedProduct<'_> {
    fn key(&self, inputs: &[TensorRef<'_>]) -> OperatorKey {
        let key = ProductKey {
            kind: self.kind,
            fusion: self.fusion.key(inputs),
            x: self.x.key(),
            weights: self.weights.key(),
            residual: self.residual.as_ref().map(Scale::data_type),
            y: self.y.as_ref().map(Scale::key),
        };
        Int8Key::Product(key).into()
    }

    fn scalars(&self) -> Result<Scalars> {
        Scale::scalars(Some(&self.x), self.y.as_ref(), self.residual.as_ref(), Some(&self.weights))
    }

    fn held(&self, _: Pass) -> impl AsRef<[&Held<'_>]> {
        [&self.fusion.bias, &self.fusion.residual, &self.channels[0], &self.channels[1]]
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        let (x, w) = (&inputs[0], &inputs[1]);
        let data_type = self.y.as_ref().map_or(DataType::F32, Scale::data_type);
        match self.kind {
            ProductKind::Convolution { window, groups } => {
                Ok(Spec { layout: convolution::result_layout(window, groups, x, w)?, data_type })
            }
            kind => Spec::plain(&kind.output_dims(x.dims(), w.dims())?, data_type),
        }
    }
}

impl_operator!(QuantizedProduct);

impl ProductKind {
    fn output_dims(self, x: &[usize], w: &[usize]) -> Result<Vec<usize>> {
        match self {
            Self::Convolution { window, groups } => {
                Ok(convolution::geometry(window, groups, "x", x, w)?.1)
            }
            Self::Linear => linear::output_dims("x", x, w),
            Self::Matmul => matmul::product_dims(x, w),
        }
    }

    /// Views y, or a tensor like it, with its channels along its last axis.
    fn with_channels_last(self, y: &Shaped, w: &Shaped) -> Shaped {
        match self {
            Self::Convolution { .. } => y.with_rank(w.rank()).moved(1, w.rank() - 1),
            _ if w.rank() == 1 => y.with_new_axis(y.rank()),
            _ => y.clone(),
        }
    }
}

pub(super) fn lower(
    key: ProductKey,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (factors, kind) = (Factors::of(Pass::Forward, tensors), key.kind);
    expect_type(factors.x, Some(key.x.data_type))?;
    expect_type(factors.w, Some(key.weights.data_type))?;
    factors.residual.map_or(Ok(()), |residual| expect_type(residual, key.residual))?;
    if let Some(bias) = factors.bias {
        use DataType::{Bf16, F16, F32, I32};
        bias.expect_type(|found| matches!(found, F32 | Bf16 | F16 | I32), "f32, bf16, f16 or i32")?;
    }
    let (x, w) = (factors.x.shaped(), factors.w.shaped());
    let dims = kind.output_dims(&x.dims, &w.dims)?;
    let y =
        kind.with_channels_last(&checked_output(factors.y, key.y.map(|y| y.data_type), &dims)?, &w);
    let channels = [y.dims[y.rank() - 1]];
    let has_scalar_bias =
        kind == ProductKind::Linear && factors.bias.is_some_and(|bias| bias.dims().is_empty());
    let extras = key.fusion.extras(
        Pass::Forward,
        &factors,
        &dims,
        if has_scalar_bias { &[] } else { &channels },
    )?;
    let weights = ScaleTensors::of_channels(
        whole,
        &tensors.held[SCALES_SLOT..],
        channels[0],
        ScaleSlot::Weights,
    )?;
    if !y.is_wanted() {
        return Ok(());
    }
    let residual = extras.residual.map(|residual| kind.with_channels_last(&residual, &w));
    let ending = Ending { y, residual, bias: extras.bias, activation: extras.activation, weights };
    let factors = ByteFactors {
        x,
        w,
        x_has_zero_point: key.x.has_zero_point,
        weights_zero_points: key.weights.has_zero_point.then(|| ending.weights.clone()),
        y_has_zero_point: key.y.is_some_and(|y| y.has_zero_point),
        is_packed: extras.is_packed,
    };
    ending.around(whole, |whole, finishing| match kind {
        ProductKind::Convolution { window, groups } => {
            factors.convolve(whole, finishing, window, groups)
        }
        _ if factors.w.rank() == 1 => {
            ByteFactors { w: factors.w.with_new_axis(1), ..factors }.multiply(whole, finishing)
        }
        ProductKind::Linear => {
            ByteFactors { w: factors.w.transposed(), ..factors }.multiply(whole, finishing)
        }
        ProductKind::Matmul => factors.multiply(whole, finishing),
    })
}
