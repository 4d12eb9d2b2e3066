//! Scaled dot-product attention.

mod checks;
mod routine;

pub(super) use checks::{check_lengths, check_tensors};
pub(super) use routine::lower;

use super::LayerKey;
use crate::kernel::layers::attention::TileShape;
use crate::ops::Names::These;
use crate::ops::operator::gradients;
use crate::ops::{Call, Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::plan::Scalars;
use crate::tensor::{Held, Spec};
use crate::{Context, Error, Input, Output, Result, Setting, Tensor, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["q", "k", "v"]), These(&["y"])).holding(HELD),
    Signature::new(Pass::Backward, These(&["q", "k", "v", "dy"]), These(&["dq", "dk", "dv"]))
        .holding(HELD),
    Signature::new(Pass::BackwardWeights, These(&["q", "k", "v", "dy"]), These(&["d_bias"]))
        .holding(HELD),
];

const HELD: &[&str] = &["bias", "mask", "lengths"];
const BIAS_SLOT: usize = 0;
const MASK_SLOT: usize = 1;
const LENGTHS_SLOT: usize = 2;

/// The indices among a call's scalars of the scale as an f64, which is NaN for the default, and of the number of
/// cached keys, which is `u64::MAX` unless the attention is causal.
const SCALE: usize = 0;
const CACHED: usize = 1;

/// This number of cached keys stands for Lk − Lq. No tensor has as many.
const ALL_BUT_THE_QUERIES: u64 = u64::MAX - 1;

/// y = softmax(q·kᵀ·scale + bias)·v, for each head, without ever holding all the scores.
///
/// | tensor | dims |
/// | --- | --- |
/// | q | `[N, H, Lq, D]` |
/// | k | `[N, Hkv, Lk, D]`, where Hkv divides H, and head h takes the keys of head h / (H / Hkv) |
/// | v | `[N, Hkv, Lk, Dv]` |
/// | y | `[N, H, Lq, Dv]` |
///
/// Each may be f32, bf16 or f16, and any view, such as the columns of one projection or the start of a cache. A new
/// number of keys needs no new plan.
///
/// All settings combine. A key that a query does not keep is ignored, even if it or its value is NaN. A query that
/// keeps no key gives 0.
///
/// ```
/// use onednn::{Attention, TensorRef};
///
/// let scores_alike = TensorRef::new(&[0.0_f32; 3], &[1, 1, 3, 1])?;
/// let v = TensorRef::new(&[2.0_f32, 4.0, f32::NAN], &[1, 1, 3, 1])?;
/// let y = Attention::new().causal(0).lengths(&[2]).apply(scores_alike, scores_alike, v)?;
/// assert_eq!(y.as_slice::<f32>()?, [2.0, 3.0, 3.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention<'a> {
    scale: Option<f64>,
    cached: Option<usize>,
    bias: Held<'a>,
    mask: Held<'a>,
    lengths: Held<'a>,
    context: Option<&'a Context>,
}

impl<'a> Attention<'a> {
    /// Attention of every query to every key, with a scale of 1/√D, on the global context.
    pub const fn new() -> Self {
        Self {
            scale: None,
            cached: None,
            bias: Held::Unset,
            mask: Held::Unset,
            lengths: Held::Unset,
            context: None,
        }
    }

    /// Sets the factor of q·kᵀ, which must be finite as an f32. A new scale needs no new plan.
    pub const fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Masks out the future: query i keeps the keys up to i + `cached`, the number of keys that come before the
    /// first query's own. A new number reuses the cached plan.
    ///
    /// A [`Plan`](crate::Plan) that was made with `cached` = Lk − Lq, as in decoding, takes that difference anew in each
    /// run. Any other keeps its number.
    pub const fn causal(self, cached: usize) -> Self {
        Self { cached: Some(cached), ..self }
    }

    /// Keeps only the first keys of each of the N items. The lengths are i32, u32 or i64, from 0 to Lk, with the
    /// dims `[N]` or `[1]`.
    pub fn lengths(mut self, lengths: impl Setting<'a>) -> Self {
        self.lengths = Held::new(lengths);
        self
    }

    /// Keeps only the places where a tensor of bool or u8 is true, or not 0. Each of its dims is that of
    /// `[N, H, Lq, Lk]`, or 1.
    pub fn mask(mut self, mask: impl Setting<'a>) -> Self {
        self.mask = Held::new(mask);
        self
    }

    /// Adds a bias to the scaled scores. Each of its dims is that of `[N, H, Lq, Lk]`, or 1.
    ///
    /// A bias of -inf gives a weight of 0, but unlike a mask it hides no NaN, and a query with nothing else is NaN.
    pub fn bias(mut self, bias: impl Setting<'a>) -> Self {
        self.bias = Held::new(bias);
        self
    }

    /// Computes y from the queries, keys and values.
    pub fn forward<'o>(
        &self,
        q: impl Input,
        k: impl Input,
        v: impl Input,
        y: impl Into<Output<'o>>,
    ) -> Result<()> {
        self.run(Pass::Forward, &[q.tensor()?, k.tensor()?, v.tensor()?], &mut [y.into()])
    }

    /// Returns y as a new plain tensor, in the type of q.
    pub fn apply(&self, q: impl Input, k: impl Input, v: impl Input) -> Result<Tensor> {
        apply(self, &[q.tensor()?, k.tensor()?, v.tensor()?])
    }

    /// Computes the gradients of q, k and v from the output's gradient dy. Any of them may be skipped.
    #[allow(clippy::too_many_arguments, reason = "each is a tensor of the pass")]
    pub fn backward<'o>(
        &self,
        q: impl Input,
        k: impl Input,
        v: impl Input,
        dy: impl Input,
        dq: impl Into<Output<'o>>,
        dk: impl Into<Output<'o>>,
        dv: impl Into<Output<'o>>,
    ) -> Result<()> {
        let inputs = [q.tensor()?, k.tensor()?, v.tensor()?, dy.tensor()?];
        self.run(Pass::Backward, &inputs, &mut [dq.into(), dk.into(), dv.into()])
    }

    /// Computes the gradient of the bias, in its dims. This is [`Pass::BackwardWeights`].
    pub fn backward_bias<'o>(
        &self,
        q: impl Input,
        k: impl Input,
        v: impl Input,
        dy: impl Input,
        d_bias: impl Into<Output<'o>>,
    ) -> Result<()> {
        let inputs = [q.tensor()?, k.tensor()?, v.tensor()?, dy.tensor()?];
        self.run(Pass::BackwardWeights, &inputs, &mut [d_bias.into()])
    }
}

impl Definition for Attention<'_> {
    fn key(&self, inputs: &[TensorRef<'_>]) -> OperatorKey {
        // Tensors of another rank are refused before the key is used.
        let dim = |input: usize, axis: usize| {
            inputs.get(input).and_then(|it| it.dims().get(axis)).map_or(0, |&dim| dim)
        };
        let height = TileShape::height_for(dim(0, 1) / dim(1, 1).max(1) * dim(0, 2));
        OperatorKey::Layer(LayerKey::Attention(TileShape {
            height,
            depth: dim(0, 3),
            value_depth: dim(2, 3),
        }))
    }

    fn scalars(&self) -> Result<Scalars> {
        if let Some(scale) =
            self.scale.filter(|scale| !scale.is_finite() || scale.abs() > f32::MAX.into())
        {
            return Err(Error::invalid("scale", "a finite number within the range of f32", scale));
        }
        let cached =
            self.cached.map_or(u64::MAX, |cached| (cached as u64).min(ALL_BUT_THE_QUERIES - 1));
        Ok(Scalars::default()
            .with(SCALE, self.scale.unwrap_or(f64::NAN).to_bits())
            .with(CACHED, cached))
    }

    fn held(&self, _: Pass) -> impl AsRef<[&Held<'_>]> {
        [&self.bias, &self.mask, &self.lengths]
    }

    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        Spec::plain(&checks::output_dims(inputs)?, inputs[0].data_type())
    }

    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        match signature.pass {
            Pass::BackwardWeights => {
                Ok(vec![self.bias.view()?.ok_or_else(checks::lacks_bias)?.spec().compact()?])
            }
            _ => gradients(signature, inputs),
        }
    }
}

impl_operator!(Attention);

pub(in crate::ops) fn scalars_to_keep(call: &Call<'_>) -> Scalars {
    let [queries, keys] = [0, 1].map(|input| call.inputs[input].dims()[2] as u64);
    match keys.checked_sub(queries) == Some(call.scalars.bits(CACHED)) {
        true => call.scalars.with(CACHED, ALL_BUT_THE_QUERIES),
        false => call.scalars,
    }
}
