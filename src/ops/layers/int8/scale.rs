//! What the bytes of a quantised tensor stand for.
#![allow(unsafe_code)]

use sealed::ZeroPoints;

use crate::kernel::layers::int8::ScaleSlot;
use crate::plan::Scalars;
use crate::tensor::Held;
use crate::{DataType, Element, Error, Layout, Result, TensorRef};

/// A scale and a zero point: the byte q stands for the real number (q − zero point) × scale.
///
/// As in ONNX, the zero point has the type of the tensor, which is u8 or i8. A scale is a positive, normal f32, which
/// each call checks.
///
/// ```
/// use onednn::{Dequantize, Scale};
///
/// let of_activations = Scale::new(0.5, 128_u8);
/// assert_eq!(Dequantize::new(of_activations).apply([126_u8, 131])?.as_slice::<f32>()?, [-1.0, 1.5]);
///
/// let of_weights = Scale::symmetric(&[0.5, 4.0]);
/// assert_eq!(Dequantize::new(of_weights).axis(0).apply([3_i8, -1])?.as_slice::<f32>()?, [1.5, -4.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Scale<'a> {
    /// The scale and the zero point of a whole tensor. It comes first, so that a list of scales can be viewed as a tensor.
    pair: [f32; 2],
    data_type: DataType,
    /// The scale of each channel, and their zero points unless all are 0.
    channels: Option<(&'a [f32], Option<ZeroPoints<'a>>)>,
}

/// The type of a zero point: `u8` or `i8`. The trait is sealed.
pub trait ZeroPoint: Element + Into<f32> + sealed::Sealed {}

impl ZeroPoint for u8 {}
impl ZeroPoint for i8 {}

mod sealed {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum ZeroPoints<'a> {
        U8(&'a [u8]),
        I8(&'a [i8]),
    }

    pub trait Sealed: Sized {
        fn list(zero_points: &[Self]) -> ZeroPoints<'_>;
    }

    impl Sealed for u8 {
        fn list(zero_points: &[Self]) -> ZeroPoints<'_> {
            ZeroPoints::U8(zero_points)
        }
    }

    impl Sealed for i8 {
        fn list(zero_points: &[Self]) -> ZeroPoints<'_> {
            ZeroPoints::I8(zero_points)
        }
    }
}

/// What the plan of a product knows of a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ScaleKey {
    pub(super) data_type: DataType,
    pub(super) has_zero_point: bool,
}

/// The pair of a tensor that has no scale of its own.
const UNIT: [f32; 2] = [1.0, 0.0];

impl<'a> Scale<'a> {
    /// One scale and one zero point for a whole tensor.
    pub fn new<T: ZeroPoint>(scale: f32, zero_point: T) -> Self {
        Self { pair: [scale, zero_point.into()], data_type: T::DATA_TYPE, channels: None }
    }

    /// The scale of u8 that covers the numbers from `low` to `high`, and 0, as ONNX's `DynamicQuantizeLinear` finds it.
    ///
    /// ```
    /// use onednn::Scale;
    ///
    /// assert_eq!(Scale::for_range(-10.0, 500.0), Scale::new(2.0, 5_u8));
    /// assert_eq!(Scale::for_range(3.0, 255.0), Scale::new(1.0, 0_u8));
    /// ```
    pub fn for_range(low: f32, high: f32) -> Self {
        // Unlike `min` and `max`, `clamp` keeps a NaN, which a call then refuses.
        let (low, high) = (low.clamp(f32::NEG_INFINITY, 0.0), high.clamp(0.0, f32::INFINITY));
        let scale = if low == high { 1.0 } else { (high - low) / 255.0 };
        Self::new(scale, (-low / scale).round_ties_even() as u8)
    }

    /// A scale and a zero point for each channel. Zero points that are all 0 count as none.
    pub fn per_channel<T: ZeroPoint>(scales: &'a [f32], zero_points: &'a [T]) -> Self {
        let has_any = zero_points.iter().fold(false, |any, &point| any | (point.into() != 0.0));
        let zero_points =
            (has_any || zero_points.len() != scales.len()).then(|| T::list(zero_points));
        Self { pair: UNIT, data_type: T::DATA_TYPE, channels: Some((scales, zero_points)) }
    }

    /// A scale for each channel of i8, with no zero points. Weights are usually quantised so, and are fastest so.
    pub fn symmetric(scales: &'a [f32]) -> Self {
        Self { pair: UNIT, data_type: DataType::I8, channels: Some((scales, None)) }
    }

    /// The type of the zero point, and so of the tensor.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    pub(super) fn key(&self) -> ScaleKey {
        let has_zero_point = self.pair[1] != 0.0 || matches!(self.channels, Some((_, Some(_))));
        ScaleKey { data_type: self.data_type, has_zero_point }
    }

    /// The scales and the zero points of the channels, as an operator holds them.
    pub(super) fn held(&self) -> [Held<'a>; 2] {
        match self.channels {
            None => [Held::Unset; 2],
            Some((scales, None)) => [Held::new(scales), Held::Unset],
            Some((scales, Some(ZeroPoints::U8(points)))) => [Held::new(scales), Held::new(points)],
            Some((scales, Some(ZeroPoints::I8(points)))) => [Held::new(scales), Held::new(points)],
        }
    }

    /// Views the scales of whole tensors as f32 of dims `[count, 2]`.
    pub(super) fn pairs(scales: &'a [Self]) -> Result<TensorRef<'a>> {
        let layout =
            Layout::strided(&[scales.len(), 2], &[size_of::<Self>() / size_of::<f32>(), 1])?;
        // SAFETY: the type is `repr(C)` and starts with its pair. A view never touches its gaps.
        unsafe { TensorRef::from_raw_parts(scales.as_ptr().cast(), layout, DataType::F32) }
    }

    pub(super) fn expect_whole_tensor(&self, tensor: &str) -> Result<()> {
        match self.channels {
            None => Ok(()),
            Some(_) => Err(Error::unsupported(
                format_args!("a scale for each channel of {tensor}"),
                "only weights, `Quantize` and `Dequantize` take those",
            )),
        }
    }

    /// Checks the scale of a whole tensor, and puts it among a call's scalars.
    pub(super) fn put(scale: Option<&Self>, slot: ScaleSlot, scalars: Scalars) -> Result<Scalars> {
        let pair = scale.map_or(UNIT, |scale| scale.pair);
        let [low, high] = pair.map(|number| u64::from(number.to_bits()));
        if is_valid(pair[0]) {
            Ok(scalars.with(slot as usize, high << 32 | low))
        } else {
            Err(invalid(pair[0]))
        }
    }

    /// The scalars of a layer, of whose tensors only the weights may have a scale for each channel.
    pub(super) fn scalars(
        x: Option<&Self>,
        y: Option<&Self>,
        residual: Option<&Self>,
        weights: Option<&Self>,
    ) -> Result<Scalars> {
        let mut scalars = Self::put(weights, ScaleSlot::Weights, Scalars::default())?;
        for (name, slot, scale) in [
            ("x", ScaleSlot::X, x),
            ("y", ScaleSlot::Y, y),
            ("the residual", ScaleSlot::Residual, residual),
        ] {
            scale.map_or(Ok(()), |scale| scale.expect_whole_tensor(name))?;
            scalars = Self::put(scale, slot, scalars)?;
        }
        Ok(scalars)
    }
}

/// It compares bits, since a caller may have unmasked the traps of floats.
fn is_valid(scale: f32) -> bool {
    (f32::MIN_POSITIVE.to_bits()..=f32::MAX.to_bits()).contains(&scale.to_bits())
}

#[cold]
fn invalid(scale: f32) -> Error {
    Error::invalid("scale", "a positive, normal number", scale)
}

pub(super) fn check_all(scales: &TensorRef<'_>) -> Result<()> {
    scales.find(|scale| !is_valid(scale))?.map_or(Ok(()), |scale| Err(invalid(scale)))
}
