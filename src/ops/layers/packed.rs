//! Weights that are laid out for the CPU once.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use super::quantized_weights::{Imported, Quantization, matrix_dims, quantize};
use crate::kernel::layers::integer::{GROUP, QuantizedWeights};
use crate::plan::WeightStore;
use crate::tensor::{Deferred, Spec, borrowed_setting};
use crate::{DataType, Error, Format, Input, Result, TensorRef};

/// Weights for a [`Linear`](crate::Linear), a [`Convolution`](crate::Convolution) or the second
/// factor of a [`Matmul`](crate::Matmul), in the layout that oneDNN wants for them.
///
/// Packed weights can be passed wherever the plain ones can. Cloning them is cheap, and any number of threads
/// may use them at once.
///
/// Unless they are [`quantized`](Self::quantized), they hold one copy of the weights, in their own type and at most 1.15 times as large as the plain ones. The
/// first call or plan lays that copy out, and a layer's `pack` does so at once. A call that wants another
/// layout converts it, and its [`Plan`](crate::Plan) reports that. After two such calls in a row, the new
/// layout stays.
///
/// ```
/// use onednn::{Linear, PackedWeights, TensorRef};
///
/// let w = PackedWeights::new(&TensorRef::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?)?;
/// let y = Linear::new().apply(&TensorRef::new(&[1.0_f32, 1.0], &[1, 2])?, &w)?;
/// assert_eq!(y.as_slice::<f32>()?, [3.0, 7.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone)]
pub struct PackedWeights(Arc<(Spec, Contents)>);

enum Contents {
    Packed(WeightStore),
    Quantized(Box<QuantizedWeights>),
}

impl PackedWeights {
    /// Copies the weights, so that later changes to them have no effect.
    pub fn new(weights: impl Input) -> Result<Self> {
        let plain = weights.tensor()?.to_format(Format::Plain)?;
        Ok(Self(Arc::new((
            *plain.view().spec(),
            Contents::Packed(WeightStore::new(plain.into_buffer()?)),
        ))))
    }

    /// Rounds the float weights of a [`Linear`](crate::Linear), of dims `[out, in]`, to 8 or 4 bits. They must be finite.
    ///
    /// x and y stay floats, and nothing is calibrated: the layer quantises each row of x as it comes. A NaN or an
    /// infinity in a row of x makes that row of y non-finite. An [`Embedding`](crate::Embedding) reads its rows from
    /// the integers too. Any other use sees the f32s that they stand for, through a plain copy that stays.
    ///
    /// ```
    /// use onednn::{Linear, PackedWeights, Quantization, Tensor};
    ///
    /// let w = PackedWeights::quantized(Tensor::from_vec(vec![0.25_f32; 64 * 128], &[64, 128])?, Quantization::Int4)?;
    /// assert_eq!(w.size(), 64 * 128 * 9 / 16);
    /// let y = Linear::new().apply(&[0.5_f32; 128], &w)?;
    /// assert!(y.as_slice::<f32>()?.iter().all(|y| (y - 16.0).abs() < 0.1));
    /// # Ok::<(), onednn::Error>(())
    /// ```
    pub fn quantized(weights: impl Input, quantization: Quantization) -> Result<Self> {
        let weights = weights.tensor()?;
        Self::of_quantized(weights.dims(), quantize(weights, quantization)?)
    }

    /// Takes weights that have 8 bits already, unchanged. They then serve as those of [`quantized`](Self::quantized) do.
    ///
    /// The values are i8 or u8, of dims `[out, in]`, and each stands for (value − zero point) · scale. The scales are
    /// floats, and the zero points have the type of the values. Both have the dims `[out]`, or one element.
    ///
    /// ```
    /// use onednn::{PackedWeights, TensorRef};
    ///
    /// let w = PackedWeights::from_int8(TensorRef::new(&[130_u8, 120], &[2, 1])?, &[0.5_f32, 0.25], &[128_u8])?;
    /// assert_eq!(w.view().to_vec::<f32>()?, [1.0, -2.0]);
    /// # Ok::<(), onednn::Error>(())
    /// ```
    pub fn from_int8(
        values: impl Input,
        scales: impl Input,
        zero_points: impl Input,
    ) -> Result<Self> {
        let values = values.tensor()?;
        Self::of_quantized(
            values.dims(),
            Imported::new(values, scales.tensor()?, zero_points.tensor()?, None)?.into_bytes()?,
        )
    }

    /// Does the same for weights that have 4 bits: each value is an i8 from -8 to 7, or a u8 up to 15.
    ///
    /// The inputs form groups of `group`, which is a multiple of 32, and the last may be shorter. The scales and the
    /// zero points have the dims `[out, groups]`, or one element.
    pub fn from_int4(
        values: impl Input,
        group: usize,
        scales: impl Input,
        zero_points: impl Input,
    ) -> Result<Self> {
        if group == 0 || !group.is_multiple_of(GROUP) {
            return Err(Error::invalid(
                "group",
                format_args!("a positive multiple of {GROUP}"),
                group,
            ));
        }
        let values = values.tensor()?;
        let dims @ [_, inputs] = matrix_dims("values", &values)?;
        let imported = Imported::new(
            values,
            scales.tensor()?,
            zero_points.tensor()?,
            Some(inputs.div_ceil(group)),
        )?;
        Self::of_quantized(&dims, imported.into_nibbles(group)?)
    }

    fn of_quantized(dims: &[usize], weights: QuantizedWeights) -> Result<Self> {
        Ok(Self(Arc::new((Spec::plain(dims, DataType::F32)?, Contents::Quantized(weights.into())))))
    }

    /// Copies the weights, and lets a layer use them once.
    pub(super) fn used_by<R>(
        weights: impl Input,
        layer: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<Self> {
        let packed = Self::new(weights)?;
        layer(&packed).map(|_| packed)
    }

    /// The weights, as a [`Plan`](crate::Plan) takes them.
    ///
    /// Reading the view's elements, or narrowing, permuting or reshaping it, makes a plain copy and views that.
    /// The plain copy then stays beside the packed one.
    pub fn view(&self) -> TensorRef<'_> {
        let owner: &dyn Deferred = match &self.0.1 {
            Contents::Packed(store) => store,
            Contents::Quantized(weights) => &**weights,
        };
        // SAFETY: the store was made from a plain tensor of this spec, and quantised weights give plain f32 of its dims.
        unsafe { TensorRef::deferring_to(owner, self.0.0) }
    }

    /// The bytes that the weights take now.
    pub fn size(&self) -> usize {
        match &self.0.1 {
            Contents::Packed(store) => store.size(),
            Contents::Quantized(weights) => weights.size(),
        }
    }
}

impl<'a> From<&'a PackedWeights> for TensorRef<'a> {
    fn from(weights: &'a PackedWeights) -> Self {
        weights.view()
    }
}

impl Input for PackedWeights {
    fn tensor(&self) -> Result<TensorRef<'_>> {
        Ok(self.view())
    }
}

borrowed_setting!([] PackedWeights);

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedWeights").field(&self.0.0).finish()
    }
}

/// Whether the second input, which holds the weights of a product, is packed.
pub(super) fn has_packed_weights(inputs: &[TensorRef<'_>]) -> bool {
    inputs.get(1).is_some_and(|weights| {
        weights.deferred().is_some() && QuantizedWeights::of(weights).is_none()
    })
}

/// How the second input is quantised, if it is.
pub(super) fn quantization_of_weights(inputs: &[TensorRef<'_>]) -> Option<Quantization> {
    let weights = QuantizedWeights::of(inputs.get(1)?)?;
    Some(if weights.has_bytes() { Quantization::Int8 } else { Quantization::Int4 })
}
