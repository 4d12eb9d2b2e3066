//! Batch, layer and RMS normalisation.

mod batch;
mod channels;
mod layer;
mod onednn;
mod rows;
mod tensors;

pub use batch::BatchNorm;
pub use layer::{LayerNorm, RmsNorm};

use self::tensors::NormTensors;
use super::{Layer, LayerTensors};
use crate::ops::{Call, Pass, Signature};
use crate::plan::Whole;
use crate::{Error, Output, Result, TensorRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum NormKind {
    Batch {
        is_frozen: bool,
    },
    /// Over so many last axes.
    Layer(usize),
    Rms(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct NormKey {
    kind: NormKind,
    epsilon_bits: u64,
    has_scale: bool,
    has_shift: bool,
}

/// What each of the three operators holds.
#[derive(Clone, Copy, Debug)]
struct NormSettings<'a> {
    kind: NormKind,
    epsilon: f64,
    scale: Option<TensorRef<'a>>,
    shift: Option<TensorRef<'a>>,
}

impl NormSettings<'_> {
    const fn new(kind: NormKind, epsilon: f64) -> Self {
        Self { kind, epsilon, scale: None, shift: None }
    }

    /// No gradient depends on the shift.
    fn call<R>(
        &self,
        pass: Pass,
        inputs: &[TensorRef<'_>],
        outputs: &[Output<'_>],
        work: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let held = [self.scale, self.shift.filter(|_| !pass.is_backward())];
        let [has_scale, has_shift] = held.map(|tensor| tensor.is_some());
        let key =
            NormKey { kind: self.kind, epsilon_bits: self.epsilon.to_bits(), has_scale, has_shift };
        Layer::Norm(key).call(pass, inputs, held, outputs, work)
    }
}

impl NormKey {
    pub(super) fn signatures(self) -> &'static [Signature] {
        match self.kind {
            NormKind::Batch { .. } => batch::SIGNATURES,
            NormKind::Layer(_) => layer::SIGNATURES,
            NormKind::Rms(_) => layer::RMS_SIGNATURES,
        }
    }

    pub(super) fn held_inputs(self) -> [Option<&'static str>; 2] {
        [self.has_scale.then_some("scale"), self.has_shift.then_some("shift")]
    }
}

/// The methods of a type with the fields `settings` and `context`.
macro_rules! norm_methods {
    () => {
        /// Multiplies the normalised x by γ.
        pub fn scale(mut self, scale: impl Into<TensorRef<'a>>) -> Self {
            self.settings.scale = Some(scale.into());
            self
        }

        $crate::ops::context_and_plan!();

        fn call<R>(
            &self,
            pass: Pass,
            inputs: &[TensorRef<'_>],
            outputs: &[Output<'_>],
            work: impl FnOnce(&$crate::ops::Call<'_>) -> Result<R>,
        ) -> Result<R> {
            self.settings.call(pass, inputs, outputs, work)
        }
    };
    (with_shift) => {
        norm_methods!();

        /// Adds β last.
        pub fn shift(mut self, shift: impl Into<TensorRef<'a>>) -> Self {
            self.settings.shift = Some(shift.into());
            self
        }

        /// Computes y, and the mean and the variance that it was normalised by. Any may be skipped.
        pub fn forward_training<'o>(
            &self,
            x: &TensorRef<'_>,
            y: impl Into<Output<'o>>,
            mean: impl Into<Output<'o>>,
            variance: impl Into<Output<'o>>,
        ) -> Result<()> {
            self.run(Pass::ForwardTraining, &[*x], &mut [y.into(), mean.into(), variance.into()])
        }

        /// Computes the gradients of x, the scale and the shift, given the statistics of the forward pass.
        /// Any may be skipped, the last two with any dims.
        #[allow(clippy::too_many_arguments, reason = "these are the tensors of the pass")]
        pub fn backward<'o>(
            &self,
            x: &TensorRef<'_>,
            mean: &TensorRef<'_>,
            variance: &TensorRef<'_>,
            dy: &TensorRef<'_>,
            dx: impl Into<Output<'o>>,
            d_scale: impl Into<Output<'o>>,
            d_shift: impl Into<Output<'o>>,
        ) -> Result<()> {
            self.run(
                Pass::Backward,
                &[*x, *mean, *variance, *dy],
                &mut [dx.into(), d_scale.into(), d_shift.into()],
            )
        }
    };
}

use norm_methods;

pub(super) fn lower(
    key: NormKey,
    pass: Pass,
    tensors: &LayerTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let (epsilon, x) = (f64::from_bits(key.epsilon_bits), tensors.first(&["x"]).shaped());
    if !(0.0..=f32::MAX.into()).contains(&epsilon) {
        let expected = "a finite number, 0 or more, that f32 holds";
        return Err(Error::invalid("epsilon", expected, format_args!("{epsilon:?}")));
    }
    let (statistic, parameter) = match key.kind {
        NormKind::Batch { .. } => {
            let channels = x.dims.get(1..2).ok_or_else(|| {
                Error::invalid("x", "the dims [N, C, …]", format_args!("{:?}", x.dims))
            })?;
            (channels, channels)
        }
        NormKind::Layer(axes) | NormKind::Rms(axes) if !(1..=x.rank()).contains(&axes) => {
            let expected = format_args!("1 to the rank of x, whose dims are {:?}", x.dims);
            return Err(Error::invalid("number of normalised axes", expected, axes));
        }
        NormKind::Layer(axes) | NormKind::Rms(axes) => x.dims.split_at(x.rank() - axes),
    };
    let is_batch = matches!(key.kind, NormKind::Batch { .. });
    let tensors = NormTensors {
        epsilon,
        is_batch,
        is_rms: matches!(key.kind, NormKind::Rms(_)),
        is_backward: pass.is_backward(),
        has_given_statistics: match pass.is_backward() {
            true => key.kind == NormKind::Batch { is_frozen: true },
            false => is_batch && pass != Pass::ForwardTraining,
        },
        result: tensors.checked(&["y", "dx"], &x.dims)?,
        dy: tensors.optional("dy", &x.dims)?,
        mean: tensors.optional("mean", statistic)?,
        variance: tensors
            .optional("variance", statistic)?
            .or(tensors.optional("mean_square", statistic)?),
        scale: tensors.optional("scale", parameter)?,
        shift: tensors.optional("shift", parameter)?,
        d_scale: tensors.gradient("d_scale", parameter)?,
        d_shift: tensors.gradient("d_shift", parameter)?,
        x: x.clone(),
    };
    tensors.lower(whole)
}
