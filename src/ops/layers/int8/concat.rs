//! Joins parts of different scales.

use std::iter::zip;

use super::Int8Key;
use super::operand::{ScaleTensors, add_rescaling, checked_output, expect_type};
use super::scale::Scale;
use crate::kernel::layers::int8::ScaleSlot;
use crate::ops::Names::{Numbered, These};
use crate::ops::arguments::with_views;
use crate::ops::concat::ConcatKey;
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::{Scalars, Whole};
use crate::tensor::{Held, Spec};
use crate::{Concat, Context, DataType, Error, Input, Output, Result, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] =
    &[Signature::new(Pass::Forward, Numbered("part"), These(&["the joined tensor"]))
        .holding(&["scales of the parts"])];

/// A [`Concat`] of u8 and i8, whose parts each have a scale of their own. [`Concat::quantized`] makes one.
///
/// Each part is dequantised and quantised again, in one pass. A new scale or zero point needs no new plan. After the parts, a
/// [`Plan`](crate::Plan) takes their [`scales`](Self::scales).
///
/// ```
/// use onednn::{Concat, Scale, TensorRef};
///
/// let parts = [TensorRef::new(&[1_u8, 200], &[2])?, TensorRef::new(&[-4_i8], &[1])?];
/// let scales = [Scale::new(1.0, 0_u8), Scale::new(0.5, 0_i8)];
/// let joined = Concat::new(0).quantized(&scales).output(Scale::new(1.0, 10_u8)).apply(&parts)?;
/// assert_eq!(joined.as_slice::<u8>()?, [11, 210, 8]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct QuantizedConcat<'a> {
    concat: ConcatKey,
    parts: &'a [Scale<'a>],
    pairs: Held<'a>,
    joined: Option<Scale<'a>>,
    context: Option<&'a Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct QuantizedConcatKey {
    concat: ConcatKey,
    /// The first part that lacks the type of its zero point, and that type.
    misfit: Option<(usize, DataType)>,
    joined: Option<DataType>,
}

impl<'a> Concat<'a> {
    /// Takes parts of u8 or i8, with one scale for each.
    pub fn quantized(self, scales: &'a [Scale<'a>]) -> QuantizedConcat<'a> {
        let pairs = Scale::pairs(scales).map_or_else(Held::refused, Held::View);
        QuantizedConcat {
            concat: self.key,
            parts: scales,
            pairs,
            joined: None,
            context: self.context,
        }
    }
}

impl<'a> QuantizedConcat<'a> {
    /// Quantises the joined tensor by this scale. Without one, it is f32, bf16 or f16.
    pub fn output(self, scale: Scale<'a>) -> Self {
        Self { joined: Some(scale), ..self }
    }

    /// The scale and the zero point of each part, as a [`Plan`](crate::Plan) takes them.
    pub fn scales(&self) -> Result<TensorRef<'a>> {
        Scale::pairs(self.parts)
    }

    /// Joins the parts.
    pub fn forward<'o>(&self, parts: &[impl Input], joined: impl Into<Output<'o>>) -> Result<()> {
        with_views(parts, |parts| self.run(Pass::Forward, parts, &mut [joined.into()]))
    }

    /// Returns the joined parts as a new tensor, in the format that [`Concat::apply`] gives it. It is f32 if it has no scale.
    pub fn apply(&self, parts: &[impl Input]) -> Result<Tensor> {
        with_views(parts, |parts| apply(self, parts))
    }
}

impl Definition for QuantizedConcat<'_> {
    fn key(&self, parts: &[TensorRef<'_>]) -> OperatorKey {
        let misfit =
            zip(parts, self.parts).position(|(part, scale)| part.data_type() != scale.data_type());
        let misfit = misfit.map(|index| (index, self.parts[index].data_type()));
        let joined = self.joined.as_ref().map(Scale::data_type);
        Int8Key::Concat(QuantizedConcatKey { concat: self.concat, misfit, joined }).into()
    }

    fn scalars(&self) -> Result<Scalars> {
        self.parts.iter().try_for_each(|scale| scale.expect_whole_tensor("a part"))?;
        Scale::scalars(None, self.joined.as_ref(), None, None)
    }

    fn held(&self, _: Pass) -> impl AsRef<[&Held<'_>]> {
        [&self.pairs]
    }

    fn result(&self, parts: &[TensorRef<'_>]) -> Result<Spec> {
        let data_type = self.joined.as_ref().map_or(DataType::F32, Scale::data_type);
        Ok(Spec { data_type, ..self.concat.joined_spec(parts)? })
    }
}

impl_operator!(QuantizedConcat);

pub(super) fn lower(
    key: QuantizedConcatKey,
    NamedTensors { inputs: parts, held, outputs }: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let pairs = held[0].as_ref().expect("it always holds them").shaped();
    if pairs.dims[0] != parts.len() {
        return Err(Error::invalid(
            "scales",
            format_args!("one for each of {} parts", parts.len()),
            pairs.dims[0],
        ));
    }
    key.misfit.map_or(Ok(()), |(index, expected)| expect_type(&parts[index], Some(expected)))?;
    let (dims, axis) = key.concat.joined_dims(parts.iter().map(|part| part.dims()))?;
    let joined = checked_output(&outputs[0], key.joined, &dims)?;
    whole.needs_kernels("a quantised concat")?;
    whole.in_parallel(joined.len(), |whole| {
        let mut start = 0;
        for (index, part) in parts.iter().enumerate() {
            let part = if part.dims().len() < dims.len() {
                part.shaped().with_new_axis(axis)
            } else {
                part.shaped()
            };
            let pair = pairs.narrow(0, index, 1).reshaped(&[2]).expect("it is a row");
            let (to, from) = (ScaleTensors::of_slot(ScaleSlot::Y), ScaleTensors::of_pair(&pair, 0));
            add_rescaling(
                whole,
                (&joined.narrow(axis, start, part.dims[axis]), &to),
                (&part, &from),
            )?;
            start += part.dims[axis];
        }
        Ok(())
    })
}
