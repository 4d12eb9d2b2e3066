//! The activations with constant parameters.

#[cfg(feature = "layers")]
mod elementary;
mod formulas;
mod steps;

use std::mem;

pub(super) use formulas::rectify;

use super::Names::These;
use super::arguments::one;
use super::named::{NamedTensors, float_nest};
use super::operator::sealed::Sealed;
use super::{Definition, Operator, OperatorKey, Pass, Signature, apply, impl_operator};
use crate::by_key::compared_by_key;
use crate::plan::{Builder, Nest, Objection, Rules, Runner};
use crate::{
    Context, DataType, Error, Input, InputMut, Layout, Output, Plan, Result, Tensor, TensorRef,
};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x"]), These(&["y"])).replacing(0),
    Signature::new(Pass::Backward, These(&["x", "dy"]), These(&["dx"])).replacing(1),
    Signature::new(Pass::BackwardFromOutput, These(&["y", "dy"]), These(&["dx"])).replacing(1),
];

/// An element-wise activation. Each tensor may be f32, f64, bf16 or f16, in a layout of its own.
///
/// ```
/// use onednn::{Activation, TensorMut, TensorRef};
///
/// let x = TensorRef::new(&[-4.0_f32, 3.0], &[2])?;
/// assert_eq!(Activation::LeakyRelu(0.25).apply(&x)?.as_slice::<f32>()?, [-1.0, 3.0]);
///
/// let dy = TensorRef::new(&[1.0_f32, 1.0], &[2])?;
/// let mut dx = [10.0_f32, 10.0];
/// Activation::Relu.backward(&x, &dy, TensorMut::new(&mut dx, &[2])?.accumulate())?;
/// assert_eq!(dx, [10.0, 11.0]);
/// # Ok::<(), onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// x if x > 0, else 0. NaN stays NaN.
    Relu,
    /// x if x > 0, else a·x, for any finite a. A slope of 0 is `Relu`.
    LeakyRelu(f64),
    /// x if x > 0, else a·(eˣ − 1), for any finite a.
    Elu(f64),
    /// 1.0507… times the `Elu` with a = 1.6732….
    Selu,
    /// x·Φ(x), where Φ is the normal distribution function.
    Gelu,
    /// `Gelu`, with Φ approximated by tanh.
    GeluTanh,
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// ln sigmoid(x).
    LogSigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// ln(1 + eˣ).
    Softplus,
    /// x·tanh(softplus(x)).
    Mish,
    /// x·sigmoid(x).
    Silu,
    /// (x + 3) / 6, clipped to 0 and 1. This and the following need the feature `layers`.
    #[cfg(feature = "layers")]
    Hardsigmoid,
    /// x·hardsigmoid(x).
    #[cfg(feature = "layers")]
    Hardswish,
    /// x, but at least a minimum and at most a maximum, which may be infinite. Relu6 is `Clip(0.0, 6.0)`.
    #[cfg(feature = "layers")]
    Clip(f64, f64),
    /// eˣ.
    #[cfg(feature = "layers")]
    Exp,
    /// The natural logarithm.
    #[cfg(feature = "layers")]
    Log,
    /// The square root.
    #[cfg(feature = "layers")]
    Sqrt,
    /// The absolute value.
    #[cfg(feature = "layers")]
    Abs,
}

/// An [`Activation`] on a context of your choice, from [`Activation::context`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ActivationIn<'a> {
    activation: Activation,
    context: Option<&'a Context>,
}

/// An activation has these methods with a context of its own and without.
macro_rules! passes {
    () => {
        /// Computes y from x.
        pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
            self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
        }

        /// Replaces x by y.
        pub fn forward_in_place(&self, x: &mut (impl InputMut + ?Sized)) -> Result<()> {
            self.run(Pass::ForwardInPlace, &[], &mut [x.into()])
        }

        /// Returns y as a new tensor, in the type and format of x.
        pub fn apply(&self, x: impl Input) -> Result<Tensor> {
            apply(&ActivationIn::from(*self), &one(&x)?)
        }

        /// Computes the gradient dx from the forward input x and the output's gradient dy.
        pub fn backward<'o>(
            &self,
            x: impl Input,
            dy: impl Input,
            dx: impl Into<Output<'o>>,
        ) -> Result<()> {
            self.run(Pass::Backward, &[x.tensor()?, dy.tensor()?], &mut [dx.into()])
        }

        /// Replaces dy by dx, given the forward input x.
        pub fn backward_in_place(
            &self,
            x: impl Input,
            dy: &mut (impl InputMut + ?Sized),
        ) -> Result<()> {
            self.run(Pass::BackwardInPlace, &one(&x)?, &mut [dy.into()])
        }

        /// Computes dx from the forward output y, which is all that an in-place forward leaves.
        ///
        /// That works for relu, for leaky relu and elu with a ≥ 0, for sigmoid, tanh, exp and sqrt. For the
        /// others it is an error.
        pub fn backward_from_output<'o>(
            &self,
            y: impl Input,
            dy: impl Input,
            dx: impl Into<Output<'o>>,
        ) -> Result<()> {
            self.run(Pass::BackwardFromOutput, &[y.tensor()?, dy.tensor()?], &mut [dx.into()])
        }

        /// Replaces dy by dx, given the forward output y.
        pub fn backward_from_output_in_place(
            &self,
            y: impl Input,
            dy: &mut (impl InputMut + ?Sized),
        ) -> Result<()> {
            self.run(Pass::BackwardFromOutputInPlace, &one(&y)?, &mut [dy.into()])
        }
    };
}

impl Activation {
    /// Runs on this context rather than the global one.
    pub fn context(self, context: &Context) -> ActivationIn<'_> {
        ActivationIn::from(self).context(context)
    }

    /// A reusable [`Plan`] of one pass, for tensors laid out like these.
    pub fn plan(
        &self,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
    ) -> Result<Plan> {
        ActivationIn::from(*self).plan(pass, inputs, outputs)
    }

    passes!();

    /// The slope or the scale of the negative branch.
    fn factor(self) -> Option<f64> {
        match self {
            Self::LeakyRelu(a) | Self::Elu(a) => Some(a),
            _ => None,
        }
    }

    #[inline]
    fn parameters(self) -> [f64; 2] {
        match self {
            #[cfg(feature = "layers")]
            Self::Clip(min, max) => [min, max],
            _ => [self.factor().unwrap_or(0.0), 0.0],
        }
    }

    pub(super) fn checked(self) -> Result<Self> {
        let expected = match self {
            Self::LeakyRelu(a) | Self::Elu(a) if !a.is_finite() => "a finite slope or scale",
            #[cfg(feature = "layers")]
            Self::Clip(min, max) if (min..=max).is_empty() => {
                "a minimum that is at most the maximum"
            }
            _ => return Ok(self),
        };
        Err(Error::invalid("activation", expected, format_args!("{self:?}")))
    }

    fn needs_f64(self) -> bool {
        self.factor().is_some_and(|factor| factor != 0.0 && !(factor as f32).is_normal())
    }

    /// The slope of the negative branch, for the relu family.
    fn slope(self) -> Option<f64> {
        match self {
            Self::Relu => Some(0.0),
            Self::LeakyRelu(slope) => Some(slope),
            _ => None,
        }
    }

    fn output_gives_gradient(self) -> bool {
        #[cfg(feature = "layers")]
        if let Some(function) = self.elementary() {
            return function.from_output.is_some();
        }
        matches!(self, Self::Relu | Self::Sigmoid | Self::Tanh)
            || self.factor().is_some_and(|a| a >= 0.0)
    }
}

impl ActivationIn<'_> {
    passes!();
}

/// The activation, on the global context.
impl From<Activation> for ActivationIn<'_> {
    #[inline]
    fn from(activation: Activation) -> Self {
        Self { activation, context: None }
    }
}

impl Definition for ActivationIn<'_> {
    #[inline]
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        OperatorKey::Activation(ActivationKey(self.activation))
    }
}

impl_operator!(ActivationIn);

impl Sealed for Activation {}

impl Operator for Activation {
    fn signatures(&self) -> &'static [Signature] {
        SIGNATURES
    }

    fn output_layouts(
        &self,
        pass: Pass,
        forward_inputs: &[TensorRef<'_>],
    ) -> Result<Vec<(Layout, DataType)>> {
        ActivationIn::from(*self).output_layouts(pass, forward_inputs)
    }

    #[inline]
    fn run(&self, pass: Pass, inputs: &[TensorRef<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        ActivationIn::from(*self).run(pass, inputs, outputs)
    }

    fn plan(&self, pass: Pass, inputs: &[TensorRef<'_>], outputs: &[Output<'_>]) -> Result<Plan> {
        Self::plan(self, pass, inputs, outputs)
    }

    fn held_tensors(&self, pass: Pass) -> Result<Vec<crate::HeldTensor<'_>>> {
        self.signature(pass).map(|_| Vec::new())
    }
}

/// An activation that compares by the bits of its parameters.
#[derive(Clone, Copy, Debug)]
pub(super) struct ActivationKey(pub(super) Activation);

impl ActivationKey {
    #[inline]
    fn key(self) -> (mem::Discriminant<Activation>, u64, u64) {
        let [first, second] = self.0.parameters();
        (mem::discriminant(&self.0), first.to_bits(), second.to_bits())
    }
}

compared_by_key!(ActivationKey);

pub(super) fn lower(
    ActivationKey(activation): ActivationKey,
    pass: Pass,
    NamedTensors { inputs, outputs, .. }: NamedTensors<'_>,
    builder: &mut Builder<'_>,
) -> Result<()> {
    activation.checked()?;
    if pass.is_from_output() && !activation.output_gives_gradient() {
        return Err(Error::unsupported(
            format_args!("the gradient of {activation:?} from its output"),
            "use `backward`, which takes the forward input",
        ));
    }
    let nest = float_nest(&outputs[0], &inputs)?;
    if outputs[0].is_skipped || nest.volume() == 0 {
        return Ok(());
    }

    let mut rules = rules(activation, pass, &nest);
    rules.needs_f64 |= activation.needs_f64();
    match builder.choose(&nest, &rules)? {
        Runner::OneDnn => steps::on_onednn(builder, nest, activation, pass),
        Runner::Vector => steps::on_vectors(builder, nest, activation, pass),
        Runner::Exact => builder.formula(nest, activation.formula(pass)),
    }
}

pub(super) const MISHANDLES_SPECIAL_VALUES: Objection =
    Objection::Wrong("oneDNN mishandles NaN and infinity");

fn rules(activation: Activation, pass: Pass, nest: &Nest) -> Rules {
    match activation.slope() {
        None => Rules::of_heavy(&nest.places, Some(MISHANDLES_SPECIAL_VALUES)),
        Some(_) if pass.is_backward() => {
            Rules::of_light(&nest.places, Some(MISHANDLES_SPECIAL_VALUES))
        }
        Some(_) => {
            let overhead = Objection::to_overhead(nest.volume(), nest.boxes_suit_onednn());
            Rules::of_light(
                &nest.places,
                overhead.or(Some(Objection::Slower("our rectifier is faster"))),
            )
        }
    }
}
