//! What `Linear` and the convolutions share: their signatures, and a bias, a residual and an activation.

use super::checked_if_any;
use super::packed::has_packed_weights;
use crate::kernel::layers::AnyTensor;
use crate::ops::Names::These;
use crate::ops::activation::ActivationKey;
use crate::ops::named::{NamedTensor, NamedTensors};
use crate::ops::{Pass, Signature};
use crate::plan::{RoutineCall, Shaped, Whole};
use crate::primitive::{Attributes, Binary, MemoryDesc, PostOp, Role, reads_bf16_beside};
use crate::tensor::{Held, Spec};
use crate::{Activation, Backend, DataType, Error, Result, TensorRef};

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new(Pass::Forward, These(&["x", "w"]), These(&["y"])).holding(&["bias", "residual"]),
    Signature::new(Pass::BackwardData, These(&["dy", "w"]), These(&["dx"])),
    Signature::new(Pass::BackwardWeights, These(&["x", "dy"]), These(&["dw", "db"])),
];

/// The role of the residual, which is the first post-op.
pub(super) const RESIDUAL: Role = Role::PostOp(0);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fusion<'a> {
    pub(super) bias: Held<'a>,
    pub(super) residual: Held<'a>,
    pub(super) activation: Option<Activation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct FusionKey {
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

/// Which of the held tensors a routine's calls have. They follow x and the weights.
#[derive(Clone, Copy)]
pub(super) struct HeldAddends {
    has_bias: bool,
    has_residual: bool,
}

impl HeldAddends {
    pub(super) fn bias<'c>(self, call: &RoutineCall<'c>) -> Result<Option<AnyTensor<'c>>> {
        self.has_bias.then(|| call.input(2)).transpose()
    }

    pub(super) fn residual<'c>(self, call: &RoutineCall<'c>) -> Result<Option<AnyTensor<'c>>> {
        self.has_residual.then(|| call.input(2 + usize::from(self.has_bias))).transpose()
    }
}

/// The tensors of a pass, each of which may be a gradient.
pub(super) struct Factors<'t> {
    pub(super) x: &'t NamedTensor<'t>,
    pub(super) w: &'t NamedTensor<'t>,
    pub(super) y: &'t NamedTensor<'t>,
    pub(super) bias: Option<&'t NamedTensor<'t>>,
    pub(super) residual: Option<&'t NamedTensor<'t>>,
    pub(super) d_bias: Option<&'t NamedTensor<'t>>,
}

impl<'t> Factors<'t> {
    pub(super) fn of(pass: Pass, tensors: &'t NamedTensors<'t>) -> Self {
        let (x, w, y) = match (pass, &tensors.inputs[..], &tensors.outputs[..]) {
            (Pass::Forward, [x, w], [y]) => (x, w, y),
            (Pass::BackwardData, [dy, w], [dx]) => (dx, w, dy),
            (Pass::BackwardWeights, [x, dy], [dw, _]) => (x, dw, dy),
            _ => unreachable!("the tensors fit the signature"),
        };
        let [bias, residual, ..] = tensors.held.each_ref().map(Option::as_ref);
        Self { x, w, y, bias, residual, d_bias: tensors.outputs.get(1) }
    }
}

/// The outputs of a backward pass, given the forward inputs and the dims of the bias.
pub(super) fn gradients(pass: Pass, inputs: &[TensorRef<'_>], bias: &[usize]) -> Result<Vec<Spec>> {
    let (x, w) = (inputs[0].spec(), inputs[1].spec());
    Ok(match pass {
        Pass::BackwardData => vec![x.compact()?],
        _ => vec![w.compact()?, Spec::plain(bias, w.data_type)?],
    })
}

impl<'a> Fusion<'a> {
    pub(super) const NONE: Self =
        Self { bias: Held::Unset, residual: Held::Unset, activation: None };

    pub(super) fn key(&self, inputs: &[TensorRef<'_>]) -> FusionKey {
        FusionKey {
            activation: self.activation.map(ActivationKey),
            is_packed: has_packed_weights(inputs),
        }
    }

    /// The tensors that a pass reads. No gradient depends on the bias or the residual.
    pub(super) fn held(&self, pass: Pass) -> [&Held<'a>; 2] {
        if pass.is_backward() { [&Held::Unset; 2] } else { [&self.bias, &self.residual] }
    }
}

impl FusionKey {
    /// Checks the residual against the dims of y, and the bias against its own.
    pub(super) fn extras(
        self,
        pass: Pass,
        factors: &Factors<'_>,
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
            bias: checked_if_any(factors.bias, bias_dims)?,
            residual: checked_if_any(factors.residual, dims)?,
            activation: self.activation.map(|ActivationKey(it)| it.checked()).transpose()?,
            // In the gradient of the weights, the second input is dy.
            is_packed: self.is_packed && pass != Pass::BackwardWeights,
        })
    }
}

impl Extras {
    /// Lets `product` write y, and then applies the activation on our kernels, since a post-op would lose NaN
    /// and be less accurate. On `Backend::OneDnn` the activation stays in the extras.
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

    pub(super) fn held(&self) -> HeldAddends {
        HeldAddends { has_bias: self.bias.is_some(), has_residual: self.residual.is_some() }
    }

    /// Whether generated code can read the residual in the bf16 of x, beside a result with this many channels in a
    /// group. Otherwise it is widened first.
    pub(super) fn has_narrow_residual(&self, x: &Shaped, channels: usize) -> bool {
        let types = self.residual.iter().chain([x]).map(Shaped::data_type);
        types.eq([DataType::Bf16; 2]) && reads_bf16_beside(channels)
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
