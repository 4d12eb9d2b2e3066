//! Products of bytes: their types, their scales and their zero points.
#![allow(unsafe_code)]

use std::ffi::c_int;

use onednn_sys::{self as sys, dnnl_primitive_attr, dnnl_status_t};

use super::LayerKind;
use crate::DataType::{F32, I8, I32, U8};
use crate::primitive::operation::Role::{self, Bias, Dst, Src, Weights};
use crate::primitive::operation::{Attributes, Contract, Kind, Operand, Operation};
use crate::primitive::{FormatTag, MemoryDesc};
use crate::{Error, Result};

/// An i32 holds this many products of 255 by -128.
pub(crate) const MAX_INTEGER_TERMS: usize = 1 << 16;

/// An f32 holds any sum of this many products of two i8s.
const MAX_SIGNED_TERMS: usize = 1 << 10;

/// How many scales some weights have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Granularity {
    /// One for all, which is oneDNN's mask 0.
    PerTensor,
    /// One for each column of a matmul's result, or for each channel of a convolution's.
    PerChannel,
}

/// The attributes that only a product of bytes takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct IntegerAttributes {
    weights_scale: Option<Granularity>,
    src_zero_point: bool,
    weights_zero_point: bool,
    dst_zero_point: bool,
}

impl IntegerAttributes {
    fn roles(&self) -> impl Iterator<Item = Role> {
        let all = [
            self.weights_scale.map(|_| Role::WeightsScale),
            self.src_zero_point.then_some(Role::SrcZeroPoint),
            self.weights_zero_point.then_some(Role::WeightsZeroPoint),
            self.dst_zero_point.then_some(Role::DstZeroPoint),
        ];
        all.into_iter().flatten()
    }
}

/// These serve a matmul or a convolution of bytes. A zero point is an `i32` tensor with the dims `[1]`, and is passed
/// at each execution. If it lies outside the range of its tensor's type, the sums may wrap.
impl Attributes {
    /// Multiplies the weights by the argument [`Role::WeightsScale`], an `f32` vector.
    pub fn weights_scale(mut self, granularity: Granularity) -> Self {
        self.integer.weights_scale = Some(granularity);
        self
    }

    /// Subtracts the argument [`Role::SrcZeroPoint`] from the source. A convolution's padding counts as that value.
    pub fn src_zero_point(mut self) -> Self {
        self.integer.src_zero_point = true;
        self
    }

    /// Subtracts the argument [`Role::WeightsZeroPoint`] from the weights of a matmul.
    pub fn weights_zero_point(mut self) -> Self {
        self.integer.weights_zero_point = true;
        self
    }

    /// Adds the argument [`Role::DstZeroPoint`] to the result, after its scale.
    pub fn dst_zero_point(mut self) -> Self {
        self.integer.dst_zero_point = true;
        self
    }
}

impl Contract {
    /// That of a matmul or a forward convolution whose source holds bytes.
    pub(super) fn of_integer_product(operation: &Operation) -> Result<Self> {
        operation.operand(Weights).expect_type(I8)?;
        operation.optional(Bias).map_or(Ok(()), |bias| bias.expect_type(F32))?;
        match operation.operand(Dst).desc.data_type() {
            F32 | I32 | I8 | U8 => {}
            found => return Err(Error::data_type(Dst, "f32, i32, i8 or u8", found)),
        }
        let takes_scales = (1, true, "it has one source");
        Ok(Self { takes_scales, ..Self::of_any_layer(operation) })
    }
}

impl Operation {
    pub(crate) fn is_integer_product(&self) -> bool {
        let is_product = match &self.kind {
            Kind::Layer(LayerKind::Matmul(_)) => true,
            Kind::Layer(LayerKind::Convolution(family)) => family.is_forward(),
            _ => false,
        };
        is_product && matches!(self.operand(Src(0)).desc.data_type(), U8 | I8)
    }

    fn is_matmul(&self) -> bool {
        matches!(self.kind, Kind::Layer(LayerKind::Matmul(_)))
    }

    pub(super) fn has_dst_zero_point(&self) -> bool {
        self.attributes.integer.dst_zero_point
    }

    /// Whether oneDNN corrects its sums: for a zero point of a factor, or for a signed source, which it shifts by 128.
    pub(super) fn compensates(&self) -> bool {
        let IntegerAttributes { src_zero_point, weights_zero_point, .. } = self.attributes.integer;
        src_zero_point || weights_zero_point || self.operand(Src(0)).desc.data_type() == I8
    }

    pub(in crate::primitive::operation) fn check_integer_attributes(&self) -> Result<()> {
        for role in self.attributes.integer.roles() {
            let instead = match role {
                _ if !self.is_integer_product() => "only a matmul or convolution of bytes takes it",
                Role::WeightsZeroPoint if !self.is_matmul() => {
                    "the operator `Convolution` takes it"
                }
                _ => continue,
            };
            let what = format_args!("{} with {role}", self.family().name());
            return Err(Error::unsupported(what, instead));
        }
        Ok(())
    }

    pub(super) fn refuse_overflowing_sums(&self, terms: usize) -> Result<()> {
        // Less its zero point, a weight reaches 255.
        let most = MAX_INTEGER_TERMS >> u32::from(self.attributes.integer.weights_zero_point);
        if terms > most {
            let name = self.family().name();
            let what = format_args!("{name} over {terms} terms, whose sum could overflow an i32,");
            return Err(Error::unsupported(what, format_args!("take up to {most} at a time")));
        }
        let types = [Src(0), Dst].map(|role| self.operand(role).desc.data_type());
        if types == [I8, I32] && terms > MAX_SIGNED_TERMS {
            let name = self.family().name();
            let what = format_args!(
                "{name} of i8 to i32 over {terms} terms, whose sum oneDNN rounds to f32,"
            );
            return Err(Error::unsupported(
                what,
                format_args!("take u8, or up to {MAX_SIGNED_TERMS} at a time"),
            ));
        }
        Ok(())
    }

    /// The axes of the weights along which their scales differ, as a bit for each, and the number of the scales.
    fn weights_scales(&self) -> (c_int, usize) {
        let (weights, dst) = (self.operand(Weights).dims(), self.operand(Dst).dims());
        match self.attributes.integer.weights_scale {
            None | Some(Granularity::PerTensor) => (0, 1),
            _ if self.is_matmul() => (1 << (dst.len() - 1), dst[dst.len() - 1]),
            _ if weights.len() > dst.len() => (0b11, dst[1]),
            _ => (0b1, dst[1]),
        }
    }

    /// The scales of the weights and the zero points, of a valid operation.
    pub(crate) fn integer_operands(&self) -> Result<Vec<Operand>> {
        let operand = |role| {
            let (len, data_type) = match role {
                Role::WeightsScale => (self.weights_scales().1, F32),
                _ => (1, I32),
            };
            Ok(Operand::input(role, &MemoryDesc::new(&[len], data_type, FormatTag::A)?))
        };
        self.attributes.integer.roles().map(operand).collect()
    }

    /// Tells oneDNN of those, and returns the status of each call.
    ///
    /// # Safety
    ///
    /// `attr` is alive, and nothing else uses it, until the iterator ends.
    pub(crate) unsafe fn set_integer_attributes(
        &self,
        attr: *mut dnnl_primitive_attr,
    ) -> impl Iterator<Item = dnnl_status_t> {
        // SAFETY: the caller vouches for the attributes.
        self.attributes.integer.roles().map(move |role| unsafe {
            let code = match role {
                Role::WeightsScale => {
                    let (code, mask) = (sys::DNNL_ARG_WEIGHTS, self.weights_scales().0);
                    return sys::dnnl_rs_primitive_attr_set_scales_mask(attr, code, mask);
                }
                Role::SrcZeroPoint => sys::DNNL_ARG_SRC,
                Role::WeightsZeroPoint => sys::DNNL_ARG_WEIGHTS,
                _ => sys::DNNL_ARG_DST,
            };
            sys::dnnl_rs_primitive_attr_set_zero_points_mask(attr, code, 0)
        })
    }
}
