//! A case as the catalog describes it, and the type and format of each of its tensors.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use onednn::DataType;
use onednn_catalog::array::without;
use onednn_catalog::name::*;
use onednn_catalog::{Contents, Problem, Settings, Slide};

use crate::case::Case;
use crate::choices::{
    CLIP_BOUNDS, ELU_ALPHA, EPSILON, Family, Format, LEAKY_SLOPE, Mask, Op, PROBABILITY, Pass,
    Request,
};
use crate::layer::Layer;

impl Case {
    /// The shapes and the window must have been validated.
    pub fn problem(&self) -> Problem {
        let names = [self.op].into_iter().chain(self.fused.activation).map(Op::catalog_name);
        let name = Vec::from_iter(names).join("+");
        let dims = self.input_dims().into_iter().map(|(name, dims)| (name.to_string(), dims));
        let settings = Settings { values: self.catalog_settings(), dims: dims.collect() };
        Problem::named(&name, &settings).expect("the catalog has each operator of the harness")
    }

    /// The catalog knows every layer in any build, but some activations only with the feature `layers`.
    pub fn validate_activation(&self) -> Result<()> {
        let op = self.fused.activation.unwrap_or(self.op);
        let settings = Settings {
            values: [("a".to_owned(), vec![0.0])].into(),
            dims: [(X.to_string(), vec![])].into(),
        };
        ensure!(
            op.family() != Family::Activation
                || Problem::named(op.catalog_name(), &settings).is_some(),
            "{op} needs a build with `--features layers`"
        );
        Ok(())
    }

    /// One size of the window along each spatial axis, with the defaults filled in.
    pub fn window_sizes(&self, size: fn(&Slide) -> usize) -> Vec<usize> {
        self.problem().op.slides().iter().map(size).collect()
    }

    pub fn slope_or_alpha(&self) -> f64 {
        if self.fused.activation.unwrap_or(self.op) == Op::Elu { ELU_ALPHA } else { LEAKY_SLOPE }
    }

    /// The catalog reads only the settings that the operator has.
    fn catalog_settings(&self) -> BTreeMap<String, Vec<f64>> {
        let mut numbers = vec![
            ("axis", vec![self.axis as f64]),
            ("axes", vec![self.axis as f64]),
            ("keep_dims", vec![]),
            ("temperature", vec![self.temperature]),
            ("a", vec![self.slope_or_alpha()]),
            ("min", vec![CLIP_BOUNDS[0]]),
            ("max", vec![CLIP_BOUNDS[1]]),
            ("epsilon", vec![EPSILON]),
            ("groups", vec![self.groups() as f64]),
            ("probability", vec![PROBABILITY]),
        ];
        numbers.extend(self.cached_keys().map(|cached| ("causal", vec![cached as f64])));
        if let Some(name) = self.op.layer().and_then(Layer::setting_in_shape) {
            numbers.push((name, self.shapes.parts()[1].iter().map(|&it| it as f64).collect()));
        }
        numbers.extend((self.op == Op::GlobalAveragePool).then(|| ("stride", vec![1.0])));
        numbers.extend(self.op.catalog_flags().iter().map(|&flag| (flag, vec![])));
        numbers.extend((self.op.layer() == Some(Layer::Pad)).then(|| ("amounts", self.amounts())));
        for (name, sizes) in self.window.given() {
            numbers.push((name, sizes.spread(self.x_dims()).map(|size| size as f64).collect()));
        }
        // Of two settings with one name, the later counts.
        numbers.into_iter().map(|(name, list)| (name.replace('-', "_"), list)).collect()
    }

    /// What a padding adds before and after each spatial axis, from the last axis back.
    fn amounts(&self) -> Vec<f64> {
        let before = self.window.padding.as_ref();
        let ends = [before, self.window.end_padding.as_ref().or(before)];
        let amounts = |axis| ends.map(|sizes| sizes.map_or(0, |it| it.along(axis)) as f64);
        (0..self.x_dims().len() - 2).rev().flat_map(amounts).collect()
    }

    /// The dims of the forward inputs. Of a bias or a parameter the catalog asks only whether there is one.
    fn input_dims(&self) -> Vec<(Name, Vec<usize>)> {
        let (x, parts) = (self.x_dims(), self.shapes.parts());
        let names = match self.op.layer() {
            Some(layer) if layer.has_weights() => vec![X, W],
            Some(Layer::Attention) => vec![X, K],
            Some(Layer::Embedding) => vec![POSITIONS, X],
            Some(Layer::Select) => vec![X.nth(0), X.nth(1), MASK],
            Some(layer) if layer.setting_in_shape().is_some() => vec![X],
            _ => X.each(parts.len()).collect(),
        };
        let mut inputs = Vec::from_iter(names.into_iter().zip(parts.iter().cloned()));
        match self.op.family() {
            Family::Softmax => inputs.extend(self.held_dims()),
            Family::Layer(Layer::Attention) => {
                inputs.push((V, parts[parts.len() - 1].clone()));
                inputs.extend(self.held_dims());
            }
            Family::Layer(Layer::Rotary) => {
                inputs.push((COS, vec![x[x.len() - 2], x[x.len() - 1] / 2]));
            }
            Family::Prelu => inputs.push((SLOPE, vec![x[self.axis]])),
            Family::Loss if self.op == Op::WeightedCrossEntropy => {
                inputs.push((WEIGHTS, vec![x[self.axis]]))
            }
            Family::Layer(Layer::Norm | Layer::GroupNorm) => {
                inputs.extend([(SCALE, vec![]), (SHIFT, vec![])])
            }
            _ => {
                inputs.extend(self.fused.has_bias.then(|| (BIAS, vec![self.output_channels()])));
                inputs.extend(self.fused.has_residual.then(|| (RESIDUAL, vec![])));
            }
        }
        inputs
    }

    /// A bias is shared along the first axis of the scores, and a broadcast mask along all but that of the keys.
    fn held_dims(&self) -> impl Iterator<Item = (Name, Vec<usize>)> {
        let (x, key_axis) = (self.score_dims(), self.key_axis());
        let shared_below = |end: usize| {
            let own = |axis| if axis < end && axis != key_axis { 1 } else { x[axis] };
            Vec::from_iter((0..x.len()).map(own))
        };
        let lanes = match self.op {
            Op::Attention => vec![x[0]],
            _ => without(&x, key_axis),
        };
        let limit = match self.mask {
            Mask::None => None,
            Mask::Full => Some((MASK, x.clone())),
            Mask::Broadcast => Some((MASK, shared_below(x.len()))),
            Mask::Lengths => Some((LENGTHS, lanes.clone())),
        };
        let bias = self.attention.has_bias.then(|| (BIAS, shared_below(1)));
        let temperatures = self.attention.has_temperatures.then_some((TEMPERATURES, lanes));
        [limit, bias, temperatures].into_iter().flatten()
    }

    /// The crate's name for the pass, unless it runs in place.
    pub fn ordinary_pass(&self, pass: Pass) -> onednn::Pass {
        match pass {
            Pass::Forward => onednn::Pass::Forward,
            Pass::Backward if self.op.is_softmax() => onednn::Pass::BackwardFromOutput,
            Pass::Backward => onednn::Pass::Backward,
            Pass::BackwardFromOutput => onednn::Pass::BackwardFromOutput,
            Pass::ForwardTraining => onednn::Pass::ForwardTraining,
            Pass::BackwardData => onednn::Pass::BackwardData,
            Pass::BackwardWeights => onednn::Pass::BackwardWeights,
        }
    }

    /// The pass that is timed.
    pub fn timed_pass(&self) -> onednn::Pass {
        let pass = self.ordinary_pass(self.pass);
        if self.request == Request::InPlace { pass.in_place() } else { pass }
    }

    /// A norm's parameters and statistics are f32 in every case, as in training with mixed types.
    /// So are the tables of a rotary embedding, and the bias of a product of bytes.
    pub fn type_of(&self, name: Name, contents: Contents) -> DataType {
        contents.types().first().copied().unwrap_or(match name.primal().kind() {
            Y | RESIDUAL => self.y_element().into(),
            W => self.w_element().into(),
            BIAS if self.element.is_byte() => DataType::F32,
            TEMPERATURES | SCALE | SHIFT | MEAN | VARIANCE | MEAN_SQUARE | COS | SIN => {
                DataType::F32
            }
            _ => self.element.into(),
        })
    }

    /// Only the data takes the case's format, and not a scalar or an operand that broadcasts.
    pub fn format_of(&self, name: Name, dims: &[usize]) -> Format {
        match name.primal().kind() {
            _ if dims.is_empty() => Format::Plain,
            X if self.op.is_arithmetic() && dims != self.dims() => Format::Plain,
            X | MASK if self.op == Op::Select => {
                if dims == self.x_dims() {
                    self.format
                } else {
                    Format::Plain
                }
            }
            POSITIONS if self.op == Op::MaxPoolWithIndices => self.format,
            X => self.format,
            W => self.weight_format,
            Y | RESIDUAL => self.y_format(),
            _ => Format::Plain,
        }
    }
}
