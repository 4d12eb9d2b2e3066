//! What batch, group, layer and RMS normalisation share: their settings, and the checks of their tensors.

mod batch;
mod channels;
mod group;
mod group_images;
mod group_rows;
mod groups;
mod layer;
mod onednn;
mod rms;
mod rows;
mod tensors;

pub use batch::BatchNorm;
pub use group::GroupNorm;
pub use layer::LayerNorm;
pub use rms::RmsNorm;

use self::tensors::{Grouping, NormTensors};
use super::{LayerKey, checked_gradient, checked_if_any};
use crate::ops::named::NamedTensors;
use crate::ops::{Definition, Operator, OperatorKey, Pass, Signature};
use crate::plan::Whole;
use crate::tensor::{Held, Spec};
use crate::{DataType, Error, Result, TensorRef};

const HELD: &[&str] = &["scale", "shift"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum NormKind {
    /// A batch norm, in which each channel has its own statistics. The gradient takes frozen ones for
    /// constants.
    Batch { is_frozen: bool },
    /// A group norm. Without a count, each channel is a group.
    Groups { count: Option<usize> },
    /// A layer norm over this many last axes.
    Centred { axes: usize },
    /// An RMS norm, which is the same with no mean.
    Uncentred { axes: usize },
}

/// The dims of a norm's smaller tensors.
struct SmallDims<'x> {
    statistic: Vec<usize>,
    parameter: &'x [usize],
}

impl NormKind {
    /// Checks that x has the axes to normalise.
    fn small_dims(self, x: &[usize]) -> Result<SmallDims<'_>> {
        let (statistic, parameter) = match self {
            Self::Batch { .. } | Self::Groups { .. } if x.len() < 2 => {
                return Err(Error::invalid("x", "the dims [N, C, …]", format_args!("{x:?}")));
            }
            Self::Batch { .. } => (&x[1..2], &x[1..2]),
            Self::Groups { count: Some(count) } if count == 0 || !x[1].is_multiple_of(count) => {
                let expected = format_args!("a divisor of the {} channels", x[1]);
                return Err(Error::invalid("group count", expected, count));
            }
            Self::Groups { count } => {
                return Ok(SmallDims {
                    statistic: vec![x[0], count.unwrap_or(x[1])],
                    parameter: &x[1..2],
                });
            }
            Self::Centred { axes } | Self::Uncentred { axes } => {
                if !(1..=x.len()).contains(&axes) {
                    let expected = format_args!("1 to the rank of x, whose dims are {x:?}");
                    return Err(Error::invalid("number of normalised axes", expected, axes));
                }
                x.split_at(x.len() - axes)
            }
        };
        Ok(SmallDims { statistic: statistic.to_vec(), parameter })
    }
}

#[derive(Clone, Copy, Debug)]
struct NormSettings<'a> {
    kind: NormKind,
    epsilon: f64,
    scale: Held<'a>,
    shift: Held<'a>,
}

impl NormSettings<'_> {
    const fn new(kind: NormKind, epsilon: f64) -> Self {
        Self { kind, epsilon, scale: Held::Unset, shift: Held::Unset }
    }
}

/// The norms are one operator with different settings.
trait Norm: Operator {
    fn settings(&self) -> &NormSettings<'_>;
}

impl<N: Norm> Definition for N {
    fn key(&self, _: &[TensorRef<'_>]) -> OperatorKey {
        let NormSettings { kind, epsilon, .. } = *self.settings();
        OperatorKey::Layer(LayerKey::Norm(NormKey { kind, epsilon_bits: epsilon.to_bits() }))
    }

    /// No gradient depends on the shift.
    fn held(&self, pass: Pass) -> impl AsRef<[&Held<'_>]> {
        let NormSettings { scale, shift, .. } = self.settings();
        [scale, if pass.is_backward() { &Held::Unset } else { shift }]
    }

    /// The first output is like x. It is followed by the statistics, which are f32, or by the
    /// gradients of the parameters, in the type of the scale.
    fn other_results(&self, signature: &Signature, inputs: &[TensorRef<'_>]) -> Result<Vec<Spec>> {
        let (NormSettings { kind, scale, .. }, x) = (self.settings(), &inputs[0]);
        let dims = kind.small_dims(x.dims())?;
        let small = match signature.pass {
            Pass::Backward => Spec::plain(dims.parameter, scale.view()?.unwrap_or(x).data_type())?,
            _ => Spec::plain(&dims.statistic, DataType::F32)?,
        };
        let mut results = vec![x.spec().compact()?];
        results.resize(signature.outputs.count().unwrap_or(1), small);
        Ok(results)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct NormKey {
    kind: NormKind,
    epsilon_bits: u64,
}

impl NormKey {
    pub(super) fn signatures(self) -> &'static [Signature] {
        match self.kind {
            NormKind::Batch { .. } => batch::SIGNATURES,
            NormKind::Groups { .. } | NormKind::Centred { .. } => layer::SIGNATURES,
            NormKind::Uncentred { .. } => rms::SIGNATURES,
        }
    }
}

pub(super) fn lower(
    NormKey { kind, epsilon_bits }: NormKey,
    pass: Pass,
    NamedTensors { inputs, held: [scale, shift, ..], outputs }: &NamedTensors<'_>,
    whole: &mut Whole<'_, '_>,
) -> Result<()> {
    let epsilon = f64::from_bits(epsilon_bits);
    if !(0.0..=f32::MAX.into()).contains(&epsilon) {
        let expected = "a finite number, 0 or more, that f32 holds";
        return Err(Error::invalid("epsilon", expected, format_args!("{epsilon:?}")));
    }
    // The statistics are the mean, if the norm has one, and then the variance.
    let (x, result, statistics, dy, gradients) = match (pass, &inputs[..], &outputs[..]) {
        (Pass::Backward, [x, statistics @ .., dy], [dx, gradients @ ..]) => {
            (x, dx, statistics, Some(dy), gradients)
        }
        (Pass::ForwardTraining, [x], [y, statistics @ ..]) | (_, [x, statistics @ ..], [y]) => {
            (x, y, statistics, None, &[][..])
        }
        _ => unreachable!("the tensors fit the signature"),
    };
    let SmallDims { statistic, parameter } = &kind.small_dims(x.dims())?;
    let is_batch = matches!(kind, NormKind::Batch { .. });
    let tensors = NormTensors {
        epsilon,
        grouping: match kind {
            NormKind::Batch { .. } => Grouping::Channels,
            NormKind::Groups { .. } => Grouping::Groups(statistic[1]),
            _ => Grouping::Rows,
        },
        is_centred: !matches!(kind, NormKind::Uncentred { .. }),
        has_given_statistics: match pass {
            Pass::Backward => kind == NormKind::Batch { is_frozen: true },
            _ => is_batch && pass != Pass::ForwardTraining,
        },
        x: x.shaped(),
        result: result.checked(x.dims())?,
        dy: checked_if_any(dy, x.dims())?,
        mean: checked_if_any(statistics.iter().nth_back(1), statistic)?,
        variance: checked_if_any(statistics.last(), statistic)?,
        scale: checked_if_any(scale.as_ref(), parameter)?,
        shift: checked_if_any(shift.as_ref(), parameter)?,
        d_scale: checked_gradient(gradients.first(), parameter)?,
        d_shift: checked_gradient(gradients.get(1), parameter)?,
    };
    tensors.lower(whole)
}
