//! Finds the case that does the work of one of oneDNN's calls. An error is the reason why there is none.

mod layers;
mod operators;
mod post_ops;
mod products;
mod reorder;

use std::collections::BTreeSet;
use std::iter::zip;

use anyhow::{Context as _, Result, bail, ensure};

use super::call::{Call, Memory, Quantity};
use super::descriptor;
use super::tag::Tag;
use crate::case::Case;
use crate::choices::{Format, Op, Request, Weights, ZeroPoints};
use crate::operators::Formats;
use crate::shapes::Shapes;

pub struct Expressed {
    pub case: Case,
    /// What the call was, where the case's name does not show it.
    pub remark: Option<String>,
    /// How the work of the case differs from that of the call.
    pub differences: BTreeSet<String>,
}

struct Translator<'a> {
    call: &'a Call,
    source: &'a Memory,
    remark: Option<String>,
    differences: BTreeSet<String>,
}

pub fn express(call: &Call) -> Result<Expressed> {
    let translate = match call.primitive.as_str() {
        "convolution" | "deconvolution" => Translator::convolution,
        "inner_product" => Translator::inner_product,
        "matmul" | "gemm_api" => Translator::matmul,
        "pooling" => Translator::pooling,
        "batch_normalization" | "group_normalization" | "layer_normalization" => Translator::norm,
        "resampling" => Translator::resampling,
        "reduction" => Translator::reduction,
        "softmax" | "softmax_v2" => Translator::softmax,
        "eltwise" => Translator::activation,
        "prelu" => Translator::prelu,
        "binary" => Translator::arithmetic,
        "concat" => Translator::concat,
        "sum" => Translator::sum,
        "reorder" => Translator::reorder,
        other => bail!("this library has no {other}"),
    };
    let source = call.sources.first().context("the call names no source")?;
    let mut translator = Translator { call, source, remark: None, differences: BTreeSet::new() };
    let mut case = translate(&mut translator)?;
    translator.add_attributes(&mut case)?;
    Ok(Expressed { case, remark: translator.remark, differences: translator.differences })
}

impl Translator<'_> {
    fn differs(&mut self, how: impl Into<String>) {
        self.differences.insert(how.into());
    }

    /// The problem's dims, which must be those of `N` tensors.
    fn dims<const N: usize>(&self) -> Result<[Vec<usize>; N]> {
        let parts = self.all_dims()?.try_into().ok();
        parts.with_context(|| format!("{} takes the dims of {N} tensors", self.call.primitive))
    }

    fn all_dims(&self) -> Result<Vec<Vec<usize>>> {
        let mut parts = descriptor::dims(&self.call.problem)?;
        if let Some(batch_size) = self.call.batch_size {
            parts[0][0] = batch_size;
        }
        // Nothing that is computed from dims within the limits of a shape can overflow.
        Shapes::new(&Vec::from_iter(parts.iter().map(Vec::as_slice)))?;
        Ok(parts)
    }

    fn described(&self, op: Op) -> Result<Case> {
        self.call.problem.parse::<descriptor::Descriptor>()?.case(op, self.call.batch_size)
    }

    /// A forward case whose x and y have one rank, and are stored as the call's are.
    fn case(&mut self, op: Op, parts: &[&[usize]], axis: isize) -> Result<Case> {
        self.stored(Case::new(op, Shapes::new(parts)?, axis)?, Format::Plain)
    }

    /// Gives x and y their types and formats. `usual` is the format of an x that has none yet.
    fn stored(&mut self, case: Case, usual: Format) -> Result<Case> {
        // The result's dims can be asked only of a valid case.
        case.validate()?;
        let (op, y_dims) = (case.op, case.dims());
        let mut case = self.typed(case)?;
        let mut formats = Vec::new();
        for (memory, dims) in zip(&self.call.sources, case.shapes.parts()) {
            // An operand that broadcasts is plain whatever the format, and its layout costs little.
            if !op.row().broadcasts || *dims == y_dims {
                formats.extend(self.format(op, memory, dims)?);
            }
        }
        let destination = self.call.destination.as_ref();
        let y_format = destination.map(|it| self.format(op, it, &y_dims)).transpose()?.flatten();
        case.format = formats.first().copied().unwrap_or(usual);
        case.to_format = y_format.filter(|format| !format.is_like(case.format, &y_dims));
        if formats.iter().any(|&format| format != case.format) {
            self.differs("with all inputs in the layout of the first");
        }
        Ok(case)
    }

    fn typed(&mut self, mut case: Case) -> Result<Case> {
        case.element = self.source.element()?;
        for other in &self.call.sources[1..] {
            if other.element()? != case.element {
                self.differs("with all inputs in the type of the first");
            }
        }
        let result = self.call.destination.as_ref().map(Memory::element).transpose()?;
        case.to_element = result.filter(|&element| element != case.element);
        Ok(case)
    }

    /// Returns `None` for a tensor whose layout is left open.
    fn format(&mut self, op: Op, memory: &Memory, dims: &[usize]) -> Result<Option<Format>> {
        let Some(tag) = self.tag(memory, dims.len())? else { return Ok(None) };
        let has_channels = op.row().formats == Formats::Any;
        let format = if has_channels { tag.format(dims) } else { tag.permutation(dims) };
        format.map(Some).with_context(|| format!("no case of {op} has the layout {}", tag.text))
    }

    fn tag(&mut self, memory: &Memory, rank: usize) -> Result<Option<Tag>> {
        if memory.has_strides {
            self.differs("on tensors without gaps");
        }
        memory.tag.as_ref().map(|tag| Tag::read(tag, rank)).transpose()
    }

    /// Adds what the operators have in common. Only a product has dealt with its post-ops by now.
    fn add_attributes(&mut self, case: &mut Case) -> Result<()> {
        let (attributes, op) = (&self.call.attributes, case.op);
        let is_product = op.has_weights();
        match &attributes.post_ops[..] {
            _ if is_product => {}
            [] => {}
            [sum] if sum == "sum" && !self.call.is_in_place => case.request = Request::Accumulate,
            _ => bail!("nothing can be fused with {op}"),
        }
        for hint in &attributes.hints {
            self.differs(format!("without {hint}"));
        }
        if self.call.is_in_place {
            case.request = Request::InPlace;
        }

        // Compressed weights take the same time here, whatever scales and zero points they came with.
        let are_compressed = case.weights.are_compressed();
        let counts = |quantity: &&Quantity| !(are_compressed && quantity.tensor == "wei");
        if case.weights == Weights::Int8 && attributes.scales.iter().any(|it| it.has_groups) {
            self.differs("with one scale for each output");
        }
        for scales in attributes.scales.iter().filter(counts) {
            ensure!(!scales.has_groups, "no case has scales for groups");
            // PyTorch packs its int8 weights with a scale of 1.
            let reorders_bytes = op == Op::Reorder && case.has_bytes();
            ensure!(is_product || reorders_bytes, "{op} takes no scales");
            if !case.is_quantized() {
                self.differs("without scales");
            } else if !scales.is_single && scales.tensor != "wei" {
                self.differs(format!("with one scale for all of {}", scales.tensor));
            }
        }
        for zero_point in attributes.zero_points.iter().filter(counts) {
            ensure!(zero_point.is_single, "no case has more than one zero point for a tensor");
            case.zero_points = match (zero_point.tensor.as_str(), case.zero_points) {
                ("src", ZeroPoints::None) => ZeroPoints::X,
                ("dst", ZeroPoints::None) => ZeroPoints::Y,
                ("src" | "dst", _) => ZeroPoints::Both,
                (other, _) => bail!("no case has a zero point for {other}"),
            };
        }
        Ok(())
    }
}
