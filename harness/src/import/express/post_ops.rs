//! What a product's bias and post-ops become: a bias, a residual and an activation.

use std::iter::zip;

use anyhow::{Result, bail, ensure};

use super::Translator;
use super::operators::activation;
use crate::choices::{Op, Type};
use crate::import::call::{Memory, number, short_algorithm};
use crate::layer::Fused;

enum Step {
    /// Adds a tensor with the dims of y.
    Residual {
        is_scaled: bool,
    },
    /// Adds a number, or one for each channel.
    Shift,
    /// Multiplies by such numbers, and may add some too.
    Factor,
    /// Rounds, or clips as a conversion to bytes does anyway.
    Limit,
    Activation(Op),
}

/// The dims of y, against which the mask of another tensor is read.
struct Output<'a> {
    dims: &'a [usize],
    channel_axis: usize,
    is_of_bytes: bool,
}

impl Translator<'_> {
    /// A framework leaves some steps to post-ops that a model for this library would fold into its
    /// weights, its bias or its scales. The case lacks those, and says so.
    pub(super) fn fused(&mut self, dims: &[usize], channel_axis: usize) -> Result<Fused> {
        let call = self.call;
        let y_element = call.destination.as_ref().map(Memory::element).transpose()?;
        let writes_bytes = y_element.is_some_and(Type::is_byte);
        let y = Output { dims, channel_axis, is_of_bytes: writes_bytes };
        let mut fused = Fused::default();
        match call.bias.as_ref().map(|bias| bias.mask) {
            Some(Some(mask)) if y.is_whole(mask) && !y.is_of_channels(mask) => {
                fused.has_residual = true
            }
            Some(Some(mask)) if !y.is_of_channels(mask) => {
                bail!("no case has a bias that varies between rows")
            }
            bias => fused.has_bias = bias.is_some(),
        }
        for post_op in &call.attributes.post_ops {
            let fields = Vec::from_iter(post_op.split(':'));
            let (name, is_linear) = (short_algorithm(fields[0]), fused.activation.is_none());
            match y.step(&name, &fields[1..])? {
                Step::Shift if is_linear && !fused.has_bias => fused.has_bias = true,
                Step::Residual { is_scaled } if is_linear && !fused.has_residual => {
                    fused.has_residual = true;
                    if is_scaled && !writes_bytes {
                        self.differs("with a residual that is not scaled");
                    }
                }
                Step::Activation(op) if is_linear => fused.activation = Some(op),
                Step::Shift | Step::Factor if is_linear => {
                    self.differs(format!("without post-op {name}"))
                }
                Step::Shift | Step::Factor | Step::Limit if writes_bytes => {
                    self.differs(format!("without post-op {name}"));
                }
                Step::Limit => bail!("this library has no activation {name}"),
                _ => bail!("only a bias, a residual and an activation are fused, in that order"),
            }
        }
        Ok(fused)
    }
}

impl Output<'_> {
    fn step(&self, name: &str, arguments: &[&str]) -> Result<Step> {
        let alpha = |default| arguments.first().map_or(Ok(default), |alpha| number(name, alpha));
        Ok(match name {
            "sum" => Step::Residual { is_scaled: alpha(1.0)? != 1.0 },
            "add" | "sub" | "mul" | "div" | "min" | "max" => {
                let mask = self.mask(arguments.get(1).unwrap_or(&"0"))?;
                if !self.is_of_channels(mask) {
                    ensure!(
                        name == "add" && self.is_whole(mask),
                        "no post-op {name} with such a tensor can be fused"
                    );
                    return Ok(Step::Residual { is_scaled: false });
                }
                match name {
                    "add" | "sub" => Step::Shift,
                    "mul" | "div" => Step::Factor,
                    _ => Step::Limit,
                }
            }
            "linear" => Step::Factor,
            "clip" | "clip_v2" if self.is_of_bytes => Step::Limit,
            "round" | "round_half_to_even" | "round_half_away_from_zero" => Step::Limit,
            "dw" | "prelu" | "depthwise_scale_shift" => bail!("no post-op {name} can be fused"),
            // A log leaves out an alpha of 0, and a batch file one that is usual.
            "swish" | "soft_relu" => Step::Activation(activation(name, alpha(1.0)?)?),
            _ => Step::Activation(activation(name, alpha(0.0)?)?),
        })
    }

    /// A bit for each axis along which a tensor varies, from a number or from benchdnn's name for it.
    fn mask(&self, policy: &str) -> Result<u32> {
        Ok(match policy {
            "common" => 0,
            "per_oc" => 1 << self.channel_axis,
            "per_tensor" => u32::MAX,
            _ => match policy.strip_prefix("per_dim_") {
                Some(axes) => axes
                    .chars()
                    .filter_map(|axis| axis.to_digit(10))
                    .fold(0, |mask, axis| mask | 1 << axis),
                None => number("a mask", policy)?,
            },
        })
    }

    /// Whether a tensor varies, for each axis of y that is longer than 1.
    fn varies(&self, mask: u32) -> impl Iterator<Item = (usize, bool)> {
        let long_axes = zip(0.., self.dims).filter(|&(_, &dim)| dim > 1);
        long_axes.map(move |(axis, _)| (axis, mask >> axis & 1 == 1))
    }

    fn is_whole(&self, mask: u32) -> bool {
        self.varies(mask).all(|(_, varies)| varies)
    }

    fn is_of_channels(&self, mask: u32) -> bool {
        self.varies(mask).all(|(axis, varies)| !varies || axis == self.channel_axis)
    }
}
