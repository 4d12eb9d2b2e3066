//! From floats to bytes, and back.

use super::Int8Key;
use super::operand::{ScaleTensors, checked_output, expect_type, rescale};
use super::scale::Scale;
use crate::kernel::layers::int8::ScaleSlot;
use crate::ops::Names::These;
use crate::ops::arguments::one;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Scalars, Whole};
use crate::tensor::{Held, Spec, resolve_axis};
use crate::{Context, DataType, Input, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] =
    &[Signature::new(Pass::Forward, These(&["x"]), These(&["y"]))
        .holding(&["scales", "zero points"])];

/// ONNX's `QuantizeLinear`: y = saturate(round(x / scale) + zero point), where ties round to even.
///
/// x is f32, bf16 or f16, and y has the type of the zero point. NaN gives the zero point.
///
/// ```
/// use onednn::{Quantize, Scale};
///
/// let y = Quantize::new(Scale::new(0.5, 10_u8)).apply([-9.0_f32, 0.0, 1.25, 500.0])?;
/// assert_eq!(y.as_slice::<u8>()?, [0, 10, 12, 255]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Quantize<'a> {
    converter: Converter<'a>,
    context: Option<&'a Context>,
}

/// ONNX's `DequantizeLinear`: y = (x − zero point) × scale.
///
/// x has the type of the zero point, and y is f32, bf16 or f16.
///
/// ```
/// use onednn::{Dequantize, Scale, TensorRef};
///
/// let x = TensorRef::new(&[1_u8, 2, 3, 4], &[2, 2])?;
/// let y = Dequantize::new(Scale::per_channel(&[1.0, 0.5], &[0_u8, 4])).apply(x)?;
/// assert_eq!(y.as_slice::<f32>()?, [1.0, -1.0, 3.0, 0.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Dequantize<'a> {
    converter: Converter<'a>,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug)]
struct Converter<'a> {
    key: ConvertKey,
    scale: Scale<'a>,
    channels: [Held<'a>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct ConvertKey {
    quantizes: bool,
    /// That of the bytes.
    data_type: DataType,
    axis: isize,
}

macro_rules! converter {
    ($name:ident, quantizes: $quantizes:literal, $result:literal) => {
        impl<'a> $name<'a> {
            /// Converts by this scale, on the global context. A new scale or zero point needs no new plan.
            pub fn new(scale: Scale<'a>) -> Self {
                let key =
                    ConvertKey { quantizes: $quantizes, data_type: scale.data_type(), axis: 1 };
                Self { converter: Converter { key, scale, channels: scale.held() }, context: None }
            }

            /// Sets the axis of the channels, if each has a scale. As in ONNX the default is 1, but weights mostly need 0.
            pub fn axis(mut self, axis: isize) -> Self {
                self.converter.key.axis = axis;
                self
            }

            /// Computes y from x.
            pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
                self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
            }

            #[doc = concat!("Returns y as a new tensor of ", $result, ", in the format of x.")]
            pub fn apply(&self, x: impl Input) -> Result<Tensor> {
                apply(self, &one(&x)?)
            }
        }

        impl Definition for $name<'_> {
            fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
                Int8Key::Convert(self.converter.key).into()
            }

            fn scalars(&self) -> Result<Scalars> {
                Scale::put(Some(&self.converter.scale), ScaleSlot::X, Scalars::default())
            }

            fn held(&self, _: Pass) -> impl AsRef<[&Held<'_>]> {
                self.converter.channels.each_ref()
            }

            fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
                let data_type =
                    if $quantizes { self.converter.key.data_type } else { DataType::F32 };
                Ok(Spec { data_type, ..inputs[0].spec().compact()? })
            }
        }

        impl_operator!($name);
    };
}

converter!(Quantize, quantizes: true, "the zero point's type");
converter!(Dequantize, quantizes: false, "f32");

pub(super) fn lower(
    key: ConvertKey,
    tensors: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (x, dims, bytes) = (&tensors.inputs[0], tensors.inputs[0].dims(), Some(key.data_type));
    expect_type(x, bytes.filter(|_| !key.quantizes))?;
    let y = checked_output(&tensors.outputs[0], bytes.filter(|_| key.quantizes), dims)?;
    whole.needs_kernels("quantising")?;
    let scale = match tensors.held[0] {
        Some(_) => {
            let axis = resolve_axis(key.axis, dims.len())?;
            ScaleTensors::of_channels(whole, &tensors.held, dims[axis], ScaleSlot::X)?
                .before_axes(dims.len() - 1 - axis)
        }
        None => ScaleTensors::of_slot(ScaleSlot::X),
    };
    let none = ScaleTensors::none();
    let [to, from] = if key.quantizes { [&scale, &none] } else { [&none, &scale] };
    rescale(whole, (&y, to), (&x.shaped(), from))
}
