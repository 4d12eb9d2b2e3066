//! The public methods that the layers of one family share. They are inherent, so that a user imports no trait.

/// For a layer with weights and a field `fusion`. The comment is that of its `apply`.
macro_rules! impl_weighted_layer {
    ($(#[$apply:meta])* $name:ident) => {
        const _: () = {
            use $crate::tensor::Held;
            use $crate::{Activation, Input, Output, PackedWeights, Setting, Tensor};

            impl<'a> $name<'a> {
                /// Adds a bias, which has one element for each channel of y.
                pub fn bias(mut self, bias: impl Setting<'a>) -> Self {
                    self.fusion.bias = Held::new(bias);
                    self
                }

                /// Adds a tensor with the dims of y, before the activation.
                pub fn residual(mut self, residual: impl Setting<'a>) -> Self {
                    self.fusion.residual = Held::new(residual);
                    self
                }

                /// Applies an activation last, with the same results as on its own. The backward passes
                /// refuse a layer that has one.
                pub fn activation(mut self, activation: Activation) -> Self {
                    self.fusion.activation = Some(activation);
                    self
                }

                /// Computes y from x. The weights are a tensor, or [`PackedWeights`](crate::PackedWeights).
                pub fn forward<'o>(
                    &self,
                    x: impl Input,
                    w: impl Input,
                    y: impl Into<Output<'o>>,
                ) -> Result<()> {
                    self.run(Pass::Forward, &[x.tensor()?, w.tensor()?], &mut [y.into()])
                }

                $(#[$apply])*
                pub fn apply(&self, x: impl Input, w: impl Input) -> Result<Tensor> {
                    $crate::ops::apply(self, &[x.tensor()?, w.tensor()?])
                }

                /// Packs the weights for inputs like x, and runs the layer once, so that no later call is slow.
                pub fn pack(&self, x: impl Input, w: impl Input) -> Result<PackedWeights> {
                    PackedWeights::used_by(w, |w| self.apply(x, w))
                }

                /// Computes the gradient dx from the output's gradient dy.
                pub fn backward_data<'o>(
                    &self,
                    dy: impl Input,
                    w: impl Input,
                    dx: impl Into<Output<'o>>,
                ) -> Result<()> {
                    self.run(Pass::BackwardData, &[dy.tensor()?, w.tensor()?], &mut [dx.into()])
                }

                /// Computes the gradients of the weights and of the bias. Either may be skipped, db with any dims.
                pub fn backward_weights<'o>(
                    &self,
                    x: impl Input,
                    dy: impl Input,
                    dw: impl Into<Output<'o>>,
                    db: impl Into<Output<'o>>,
                ) -> Result<()> {
                    let inputs = [x.tensor()?, dy.tensor()?];
                    self.run(Pass::BackwardWeights, &inputs, &mut [dw.into(), db.into()])
                }
            }
        };
    };
}

/// For a norm with a field `settings`, which always takes its mean and its variance from x.
macro_rules! impl_centred_norm {
    ($name:ident) => {
        const _: () = {
            use $crate::ops::arguments::one;
            use $crate::tensor::Held;
            use $crate::{Input, InputMut, Output, Setting, Tensor};

            impl<'a> $name<'a> {
                /// Multiplies the normalised x by γ.
                pub fn scale(mut self, scale: impl Setting<'a>) -> Self {
                    self.settings.scale = Held::new(scale);
                    self
                }

                /// Adds β last.
                pub fn shift(mut self, shift: impl Setting<'a>) -> Self {
                    self.settings.shift = Held::new(shift);
                    self
                }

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
                    $crate::ops::apply(self, &one(&x)?)
                }

                /// Computes y, and the mean and the variance that it was normalised by. Any may be skipped.
                pub fn forward_training<'o>(
                    &self,
                    x: impl Input,
                    y: impl Into<Output<'o>>,
                    mean: impl Into<Output<'o>>,
                    variance: impl Into<Output<'o>>,
                ) -> Result<()> {
                    self.run(
                        Pass::ForwardTraining,
                        &one(&x)?,
                        &mut [y.into(), mean.into(), variance.into()],
                    )
                }

                /// Computes the gradients of x, the scale and the shift, given the statistics of the forward pass.
                /// Any may be skipped, the last two with any dims.
                #[allow(clippy::too_many_arguments, reason = "these are the tensors of the pass")]
                pub fn backward<'o>(
                    &self,
                    x: impl Input,
                    mean: impl Input,
                    variance: impl Input,
                    dy: impl Input,
                    dx: impl Into<Output<'o>>,
                    d_scale: impl Into<Output<'o>>,
                    d_shift: impl Into<Output<'o>>,
                ) -> Result<()> {
                    self.run(
                        Pass::Backward,
                        &[x.tensor()?, mean.tensor()?, variance.tensor()?, dy.tensor()?],
                        &mut [dx.into(), d_scale.into(), d_shift.into()],
                    )
                }
            }
        };
    };
}

/// For a layer that is linear in x and has no weights, so that its gradient needs dy alone.
macro_rules! impl_linear_map {
    ($name:ident) => {
        const _: () = {
            use $crate::ops::arguments::one;
            use $crate::{Input, Output, Tensor};

            impl $name<'_> {
                /// Computes y from x.
                pub fn forward<'o>(&self, x: impl Input, y: impl Into<Output<'o>>) -> Result<()> {
                    self.run(Pass::Forward, &one(&x)?, &mut [y.into()])
                }

                /// Returns y as a new tensor, in the type and format of x.
                pub fn apply(&self, x: impl Input) -> Result<Tensor> {
                    $crate::ops::apply(self, &one(&x)?)
                }

                /// Computes the gradient dx from the output's gradient dy.
                pub fn backward<'o>(
                    &self,
                    dy: impl Input,
                    dx: impl Into<Output<'o>>,
                ) -> Result<()> {
                    self.run(Pass::Backward, &one(&dy)?, &mut [dx.into()])
                }
            }
        };
    };
}

pub(super) use {impl_centred_norm, impl_linear_map, impl_weighted_layer};
