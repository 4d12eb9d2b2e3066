//! A case as the catalog describes it, and the type and format of each of its tensors.

use std::collections::BTreeMap;
use std::iter::zip;

use clap::ValueEnum;
use onednn::DataType;
use onednn_catalog::name::*;
use onednn_catalog::{Contents, Problem, Settings, Slide};

use crate::case::Case;
use crate::choices::{Format, Op, Pass, Request};
use crate::operators::{Input, Part, Setting};

impl Case {
    /// The case must have been validated.
    pub fn problem(&self) -> Problem {
        self.try_problem().expect("the catalog has the operator of a valid case")
    }

    /// Returns `None` if this build's catalog lacks the operator. The shape and the window must be valid.
    pub fn try_problem(&self) -> Option<Problem> {
        let name = Vec::from_iter(self.with_activation().map(Op::catalog_name)).join("+");
        let dims = self.inputs().into_iter().map(|Input { name, dims }| (name.to_string(), dims));
        Problem::named(&name, &Settings { values: self.catalog_settings(), dims: dims.collect() })
    }

    /// The operator, and then any activation that is fused with it.
    fn with_activation(&self) -> impl Iterator<Item = Op> {
        [self.op].into_iter().chain(self.fused.activation)
    }

    /// One size of the window along each spatial axis, with the defaults filled in.
    pub fn window_sizes(&self, size: fn(&Slide) -> usize) -> Vec<usize> {
        self.problem().op.slides().iter().map(size).collect()
    }

    /// The catalog reads only the settings that the operator has.
    pub fn catalog_settings(&self) -> BTreeMap<String, Vec<f64>> {
        let mut settings = vec![
            Setting::counts("axis", [self.axis]),
            Setting::real("temperature", self.temperature),
        ];
        settings.extend(self.cached_keys().map(|cached| Setting::counts("causal", [cached])));
        settings.extend(self.with_activation().flat_map(|op| (op.row().settings)(self)));
        for (part, numbers) in zip(self.op.row().shape.parts, self.parts()) {
            if let Part::Numbers(name) = part {
                settings.push(Setting::counts(name, numbers.iter().copied()));
            }
        }
        let window = self.window.given();
        settings
            .extend(window.map(|(name, sizes)| Setting::counts(name, sizes.spread(self.x_dims()))));
        settings.into_iter().map(|it| (it.name.replace('-', "_"), it.numbers)).collect()
    }

    /// The inputs of the forward pass, as far as the catalog needs their dims.
    fn inputs(&self) -> Vec<Input> {
        let (row, parts) = (self.op.row(), self.parts());
        let mut inputs = (row.further_inputs)(self);
        for (index, (part, dims)) in zip(row.shape.parts, parts).enumerate() {
            match *part {
                Part::Tensor(name) => inputs.push(Input::new(name, dims)),
                Part::Tensors(kind) => {
                    let named = zip(kind.each(parts.len() - index), &parts[index..]);
                    inputs.extend(named.map(|(name, dims)| Input::new(name, dims)));
                }
                Part::Numbers(_) => {}
            }
        }
        inputs.extend(self.inputs_of_scores());
        // The catalog reads the dims of a linear layer's bias. Of the others it asks only whether they exist.
        inputs.extend(self.fused.has_bias.then(|| Input::new(BIAS, &self.weight_dims()[..1])));
        inputs.extend(self.fused.has_residual.then(|| Input::new(RESIDUAL, &[])));
        inputs
    }

    /// The passes that the operator has, with these settings.
    pub fn passes(&self) -> Vec<Pass> {
        let known = self.problem().op.passes();
        let has = |&pass: &Pass| match pass {
            Pass::BackwardFromOutput if self.op.row().backward_starts_from_y => false,
            _ => known.contains(&self.ordinary_pass(pass)),
        };
        Pass::value_variants().iter().copied().filter(has).collect()
    }

    /// The crate's name for the pass, unless it runs in place.
    fn ordinary_pass(&self, pass: Pass) -> onednn::Pass {
        match pass {
            Pass::Forward => onednn::Pass::Forward,
            Pass::Backward if self.op.row().backward_starts_from_y => {
                onednn::Pass::BackwardFromOutput
            }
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
        let row = self.op.row();
        match name.primal().kind() {
            _ if dims.is_empty() || (row.broadcasts && dims != self.dims()) => Format::Plain,
            kind if kind == X || row.stored_like_x.contains(&kind) => self.format,
            W => self.weight_format,
            Y | RESIDUAL => self.y_format(),
            _ => Format::Plain,
        }
    }
}
