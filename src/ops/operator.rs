//! The one way from an operator and a pass to code.

use std::fmt::Debug;

use super::call::HeldSlots;
use super::{Call, OperatorKey, Pass, Plan, Signature};
use crate::plan::{Few, Scalars};
use crate::tensor::{Held, Spec};
use crate::{Context, DataType, Layout, Output, Result, Tensor, TensorRef};

/// Any operator, for code that chooses one at run time, such as an interpreter of graphs. The trait is sealed.
///
/// A [`Pass`] names one of the operator's methods, and says how that method's arguments become the
/// lists of inputs and outputs.
///
/// ```
/// use onednn::{Activation, Operator, Pass, Softmax, Tensor};
///
/// let steps: [&dyn Operator; 2] = [&Activation::Relu, &Softmax::new(-1)];
/// let mut x = Tensor::from_vec(vec![-1.0_f32, -2.0], &[2])?;
/// for step in steps {
///     let (layout, data_type) = step.output_layouts(Pass::Forward, &[x.view()])?[0];
///     let mut y = Tensor::zeros(layout, data_type)?;
///     step.run(Pass::Forward, &[x.view()], &mut [y.overwrite()])?;
///     x = y;
/// }
/// assert_eq!(x.as_slice::<f32>()?, [0.5, 0.5]);
/// # Ok::<(), onednn::Error>(())
/// ```
pub trait Operator: sealed::Sealed + Debug + Send + Sync {
    /// The passes that the operator has, with the names of their tensors.
    fn signatures(&self) -> &'static [Signature];

    /// The signature of one pass. A pass in place shares that of its ordinary form.
    #[inline]
    fn signature(&self, pass: Pass) -> Result<&'static Signature> {
        Signature::find(self.signatures(), pass)
    }

    /// A layout and a type for each output of a pass. Those of the forward pass are what `apply` returns.
    ///
    /// Whichever pass is asked about, this takes the inputs of the **forward** pass, since a
    /// gradient is laid out like the tensor that it belongs to. `run` takes any other layout too.
    fn output_layouts(
        &self,
        pass: Pass,
        forward_inputs: &[TensorRef<'_>],
    ) -> Result<Vec<(Layout, DataType)>>;

    /// Runs one pass, as the method that the pass names does.
    fn run(&self, pass: Pass, inputs: &[TensorRef<'_>], outputs: &mut [Output<'_>]) -> Result<()>;

    /// A reusable [`Plan`] of one pass, for tensors laid out like these.
    fn plan(&self, pass: Pass, inputs: &[TensorRef<'_>], outputs: &[Output<'_>]) -> Result<Plan>;

    /// The tensors among the settings that a pass reads, in the order in which [`Plan::run`] takes them.
    fn held_tensors(&self, pass: Pass) -> Result<Vec<HeldTensor<'_>>>;
}

/// A tensor among an operator's settings, such as a bias.
#[derive(Clone, Copy, Debug)]
pub struct HeldTensor<'a> {
    /// The name that errors use.
    pub name: &'static str,
    /// The view that the operator holds.
    pub tensor: TensorRef<'a>,
}

pub(super) mod sealed {
    pub trait Sealed {}
}

/// What each operator states in its own file. Everything in [`Operator`] follows from it.
pub(super) trait Definition: Operator {
    /// The settings that a plan depends on.
    fn key(&self, inputs: &[TensorRef<'_>]) -> OperatorKey;

    /// Checks the settings that a plan takes anew in each run.
    #[inline(always)]
    fn scalars(&self) -> Result<Scalars> {
        Ok(Scalars::default())
    }

    /// The tensors among the settings, in the order of [`Signature::holding`], if the pass reads them.
    #[inline(always)]
    fn held(&self, _pass: Pass) -> impl AsRef<[&Held<'_>]> {
        []
    }

    /// The output of the forward pass, whose inputs have been counted.
    #[inline(always)]
    fn result(&self, inputs: &[TensorRef<'_>]) -> Result<Spec> {
        inputs[0].spec().compact()
    }

    /// All outputs of the forward pass.
    fn forward_results(&self, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        Ok(vec![self.result(inputs)?])
    }

    /// The outputs of any other pass, given the forward inputs.
    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        gradients(signature, inputs)
    }
}

/// The gradients of as many inputs as the pass has outputs.
pub(super) fn gradients(signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
    let count = signature.outputs.count().unwrap_or(inputs.len());
    inputs[..count].iter().map(|input| input.spec().compact()).collect()
}

/// Runs the forward pass into a new tensor.
#[inline]
pub(super) fn apply(operator: &impl Definition, inputs: &[TensorRef<'_>]) -> Result<Tensor> {
    // Only a list can have the wrong length here, and only by being empty.
    if inputs.is_empty() {
        operator.signature(Pass::Forward)?.inputs.check_count("inputs", 0)?;
    }
    Tensor::produce(&operator.result(inputs)?, |y| operator.run(Pass::Forward, inputs, &mut [y]))
}

pub(super) fn output_layouts(
    operator: &impl Definition,
    pass: Pass,
    inputs: &[TensorRef<'_>],
) -> Result<Vec<(Layout, DataType)>> {
    let signature = operator.signature(pass)?;
    operator.signature(Pass::Forward)?.inputs.check_count("forward inputs", inputs.len())?;
    let specs = match signature.pass {
        Pass::Forward => operator.forward_results(inputs)?,
        _ => operator.other_results(signature, inputs)?,
    };
    Ok(specs.into_iter().map(|spec| (spec.layout, spec.data_type)).collect())
}

pub(super) fn held_tensors<'a>(
    signature: &Signature,
    held: &[&Held<'a>],
) -> Result<Vec<HeldTensor<'a>>> {
    let mut tensors = Vec::new();
    for (&name, slot) in signature.held.iter().zip(held) {
        tensors.extend(slot.view()?.map(|&tensor| HeldTensor { name, tensor }));
    }
    Ok(tensors)
}

/// Lends `work` the call, whose inputs are followed by the tensors that the operator holds.
#[inline(always)]
pub(super) fn with_call<R>(
    operator: &impl Definition,
    pass: Pass,
    inputs: &[TensorRef<'_>],
    outputs: &[Output<'_>],
    work: impl FnOnce(&Call<'_>) -> Result<R>,
) -> Result<R> {
    let (held, mut all) = (operator.held(pass), Few::<_, 6>::new());
    let (operator, scalars) = (operator.key(inputs), operator.scalars()?);
    let mut call = Call { operator, pass, held: HeldSlots::default(), inputs, outputs, scalars };
    if held.as_ref().iter().any(|tensor| tensor.is_set()) {
        all.extend_from_slice(inputs);
        for (slot, tensor) in held.as_ref().iter().enumerate() {
            if let Some(view) = tensor.view()? {
                all.push(*view);
                call.held.insert(slot);
            }
        }
        call.inputs = &all;
    }
    work(&call)
}

#[inline]
pub(super) fn or_global(context: Option<&Context>) -> Result<&Context> {
    match context {
        Some(context) => Ok(context),
        None => Context::global(),
    }
}

/// Gives a type with a [`Definition`] and the field `context` the two methods that all operators
/// share, and implements [`Operator`] for it.
macro_rules! impl_operator {
    ($name:ident) => {
        impl<'a> $name<'a> {
            /// Runs on this context rather than the global one.
            #[inline]
            pub fn context(mut self, context: &'a $crate::Context) -> Self {
                self.context = Some(context);
                self
            }

            /// A reusable [`Plan`](crate::Plan) of one pass, for tensors laid out like these.
            pub fn plan(
                &self,
                pass: Pass,
                inputs: &[TensorRef<'_>],
                outputs: &[Output<'_>],
            ) -> Result<$crate::Plan> {
                $crate::ops::operator::with_call(self, pass, inputs, outputs, |call| {
                    call.plan($crate::ops::operator::or_global(self.context)?)
                })
            }
        }

        impl $crate::ops::operator::sealed::Sealed for $name<'_> {}

        impl Operator for $name<'_> {
            #[inline]
            fn signatures(&self) -> &'static [$crate::Signature] {
                self.key(&[]).signatures()
            }

            fn output_layouts(
                &self,
                pass: Pass,
                forward_inputs: &[TensorRef<'_>],
            ) -> Result<Vec<($crate::Layout, $crate::DataType)>> {
                $crate::ops::operator::output_layouts(self, pass, forward_inputs)
            }

            #[inline]
            fn run(
                &self,
                pass: Pass,
                inputs: &[TensorRef<'_>],
                outputs: &mut [Output<'_>],
            ) -> Result<()> {
                $crate::ops::operator::with_call(self, pass, inputs, outputs, |call| {
                    call.run($crate::ops::operator::or_global(self.context)?)
                })
            }

            fn plan(
                &self,
                pass: Pass,
                inputs: &[TensorRef<'_>],
                outputs: &[Output<'_>],
            ) -> Result<$crate::Plan> {
                Self::plan(self, pass, inputs, outputs)
            }

            fn held_tensors(&self, pass: Pass) -> Result<Vec<$crate::HeldTensor<'_>>> {
                $crate::ops::operator::held_tensors(self.signature(pass)?, self.held(pass).as_ref())
            }
        }
    };
}

pub(super) use impl_operator;
