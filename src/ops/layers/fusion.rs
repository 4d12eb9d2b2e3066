//! What `Linear` and `Convolution` share: their passes, and a bias, a residual and an activation.

use super::LayerTensors;
use super::packed::has_packed_weights;
use crate::ops::Names::These;
use crate::ops::activation::ActivationKey;
use crate::ops::{Pass, Signature};
use crate::plan::{Shaped, Whole};
use crate::primitive::{Attributes, Binary, MemoryDesc, PostOp, Role};
use crate::{Activation, Backend, Error, Result, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x", "w"]), These(&["y"])),
    Signature::new(Pass::BackwardData, These(&["dy", "w"]), These(&["dx"])),
    Signature::new(Pass::BackwardWeights, These(&["x", "dy"]), These(&["dw", "db"])),
];

/// The role of the residual, which is the first post-op.
pub(super) const RESIDUAL: Role = Role::PostOp(0);

#[derive(Clone, Copy, Debug)]
pub(super) struct Fusion<'a> {
    pub(super) bias: Option<TensorRef<'a>>,
    pub(super) residual: Option<TensorRef<'a>>,
    pub(super) activation: Option<Activation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct FusionKey {
    has_bias: bool,
    has_residual: bool,
    activation: Option<ActivationKey>,
    is_packed: bool,
}

/// What a product's primitive does besides multiplying.
#[derive(Clone, Default)]
pub(super) struct Extras {
    pub(super) bias: Option<Shaped>,
    pub(super) residual: Option<Shaped>,
    pub(super) activation: Option<Activation>,
    pub(super) is_packed: bool,
}

impl<'a> Fusion<'a> {
    pub(super) const NONE: Self = Self { bias: None, residual: None, activation: None };

    /// Also gives the tensors that the pass reads. No gradient depends on the bias or the residual.
    pub(super) fn key(
        &self,
        pass: Pass,
        inputs: &[TensorRef<'_>],
    ) -> (FusionKey, [Option<TensorRef<'a>>; 2]) {
        let held = if pass.is_backward() { [None; 2] } else { [self.bias, self.residual] };
        let key = FusionKey {
            has_bias: held[0].is_some(),
            has_residual: held[1].is_some(),
            activation: self.activation.map(ActivationKey),
            is_packed: pass != Pass::BackwardWeights && has_packed_weights(inputs),
        };
        (key, held)
    }
}

impl FusionKey {
    pub(super) fn held_inputs(self) -> [Option<&'static str>; 2] {
        [self.has_bias.then_some("bias"), self.has_residual.then_some("residual")]
    }

    /// Checks them against the dims of y, and those of its bias.
    pub(super) fn extras(
        self,
        pass: Pass,
        tensors: &LayerTensors<'_>,
        dims: &[usize],
        bias_dims: &[usize],
    ) -> Result<Extras> {
        if let Some(ActivationKey(activation)) = self.activation.filter(|_| pass.is_backward()) {
            return Err(Error::unsupported(
                format_args!("the gradient of a layer with {activation:?} fused"),
                "take dy through the activation's own gradient, and give that to the layer without it",
            ));
        }
        Ok(Extras {
            bias: tensors.optional("bias", bias_dims)?,
            residual: tensors.optional("residual", dims)?,
            activation: self.activation.map(|ActivationKey(it)| it.checked()).transpose()?,
            is_packed: self.is_packed,
        })
    }
}

impl Extras {
    /// Lets `product` write y, and takes the activation from its extras unless the backend asks for
    /// oneDNN. A post-op would lose NaN, and the accuracy of the activation on its own.
    pub(super) fn around(
        mut self,
        whole: &mut Whole<'_, '_>,
        y: &Shaped,
        product: impl FnOnce(&mut Whole<'_, '_>, Shaped, Self) -> Result<()>,
    ) -> Result<()> {
        let is_ours = whole.backend() != Backend::OneDnn && y.is_wanted();
        let activation = self.activation.take_if(|_| is_ours);
        let sums = match activation {
            Some(_) if y.accumulates() => whole.scratch_like(y, &y.dims)?,
            _ => y.clone(),
        };
        whole.scoped(|whole| product(whole, sums.clone(), self))?;
        activation.map_or(Ok(()), |activation| activation.after_layer(whole, y, &sums))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bias.is_none() && self.residual.is_none() && self.activation.is_none()
    }

    pub(super) fn attributes(&self, residual: Option<&MemoryDesc>) -> Attributes {
        let add = residual.map(|desc| PostOp::Binary(Binary::Add, desc.clone()));
        let functions = self.activation.into_iter().flat_map(Activation::post_ops);
        let post_ops = add.into_iter().chain(functions.map(PostOp::Eltwise));
        post_ops.fold(Attributes::default(), Attributes::post_op)
    }
}

/// The settings and the passes of a type with the fields `fusion` and `context`, and the method `call`.
macro_rules! fused_passes {
    () => {
        /// Adds a bias, which has one element for each channel of y.
        pub fn bias(mut self, bias: impl Into<TensorRef<'a>>) -> Self {
            self.fusion.bias = Some(bias.into());
            self
        }

        /// Adds a tensor with the dims of y, before the activation.
        pub fn residual(mut self, residual: impl Into<TensorRef<'a>>) -> Self {
            self.fusion.residual = Some(residual.into());
            self
        }

        /// Applies an activation last, with the same results as on its own. The backward passes
        /// refuse a layer that has one.
        pub fn activation(mut self, activation: $crate::Activation) -> Self {
            self.fusion.activation = Some(activation);
            self
        }

        $crate::ops::context_and_plan!();

        /// Computes y from x. The weights are a view, or [`PackedWeights`](crate::PackedWeights).
        pub fn forward<'w, 'o>(
            &self,
            x: &TensorRef<'_>,
            w: impl Into<TensorRef<'w>>,
            y: impl Into<Output<'o>>,
        ) -> Result<()> {
            self.run(Pass::Forward, &[*x, w.into()], &mut [y.into()])
        }

        /// Packs the weights for inputs like x, and runs the layer once, so that no later call is slow.
        pub fn pack(&self, x: &TensorRef<'_>, w: &TensorRef<'_>) -> Result<$crate::PackedWeights> {
            $crate::PackedWeights::used_by(w, |w| self.apply(x, w))
        }

        /// Computes the gradient dx from the output's gradient dy.
        pub fn backward_data<'w, 'o>(
            &self,
            dy: &TensorRef<'_>,
            w: impl Into<TensorRef<'w>>,
            dx: impl Into<Output<'o>>,
        ) -> Result<()> {
            self.run(Pass::BackwardData, &[*dy, w.into()], &mut [dx.into()])
        }

        /// Computes the gradients of the weights and of the bias. Either may be skipped, db with any dims.
        pub fn backward_weights<'o>(
            &self,
            x: &TensorRef<'_>,
            dy: &TensorRef<'_>,
            dw: impl Into<Output<'o>>,
            db: impl Into<Output<'o>>,
        ) -> Result<()> {
            self.run(Pass::BackwardWeights, &[*x, *dy], &mut [dw.into(), db.into()])
        }
    };
}

pub(super) use fused_passes;
