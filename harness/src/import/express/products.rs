//! The cases of convolution, inner product and matmul.

use anyhow::{Context as _, Result, ensure};
use onednn_catalog::array::volume;

use super::Translator;
use crate::case::Case;
use crate::choices::{Format, Op, Pass, Request, Weights};
use crate::import::call::{Direction, Memory};
use crate::layer::Fused;
use crate::shapes::Shapes;

impl<'a> Translator<'a> {
    pub(super) fn convolution(&mut self) -> Result<Case> {
        let is_transposed = self.call.primitive == "deconvolution";
        let op = if is_transposed { Op::TransposedConvolution } else { Op::Convolution };
        let mut case = self.stored(self.described(op)?, Format::ChannelsLast)?;
        case.fused = self.fused(&case.dims(), 1)?;
        self.with_weights(case, Format::Plain)
    }

    /// The channels and the positions of x are all terms of one sum, in whichever order they lie.
    pub(super) fn inner_product(&mut self) -> Result<Case> {
        let mut case = self.typed(self.described(Op::Linear)?)?;
        let is_transposed = |memory: Option<&Memory>| {
            let tag = memory.and_then(|memory| memory.tag.as_deref());
            tag.is_some_and(|tag| {
                tag.len() > 1 && tag.ends_with(['a', 'n', 'o']) && !tag.contains(char::is_numeric)
            })
        };
        let format = |memory| if is_transposed(memory) { transposed() } else { Format::Plain };
        case.format = format(Some(self.source));
        case.to_format =
            Some(format(self.call.destination.as_ref())).filter(|&it| it != case.format);
        case.fused = self.fused(&case.dims(), 1)?;
        self.with_weights(case, format(self.call.weights.as_ref()))
    }

    /// It is a linear layer if all rows share their weights, and those are transposed or compressed, or
    /// anything is fused.
    pub(super) fn matmul(&mut self) -> Result<Case> {
        let parts = self.all_dims()?;
        let [x, w] = parts.first_chunk().context("matmul takes the dims of 2 tensors")?;
        let mut case = self.case(Op::Matmul, &[x, w], -1)?;
        let (y, (batch, matrix)) = (case.dims(), w.split_at(w.len() - 2));
        let fused = self.fused(&y, y.len() - 1)?;
        let tag = self.tag(self.weights()?, w.len())?;
        let format = tag.and_then(|tag| tag.permutation(w)).unwrap_or(Format::Plain);

        let is_bare = fused == Fused::default() && self.compression(&case)?.is_none();
        if volume(batch) == 1 && !(is_bare && format == Format::Plain) {
            case = Case {
                op: Op::Linear,
                shapes: Shapes::new(&[x, &[matrix[1], matrix[0]]])?,
                fused,
                ..case
            };
            let is_turned = format == Format::Plain && !matrix.contains(&1);
            return self.with_weights(case, if is_turned { transposed() } else { Format::Plain });
        }
        if fused != Fused::default() {
            let only_adds = fused == Fused { has_residual: true, ..Fused::default() };
            let is_sum = self.call.attributes.post_ops.iter().any(|it| it.starts_with("sum"));
            ensure!(
                only_adds && is_sum,
                "nothing can be fused with a matmul whose weights have a batch"
            );
            case.request = Request::Accumulate;
        }
        self.with_weights(case, format)
    }

    fn weights(&self) -> Result<&'a Memory> {
        self.call.weights.as_ref().context("the call names no weights")
    }

    fn compression(&self, case: &Case) -> Result<Option<Weights>> {
        Ok(self.weights()?.compression().filter(|_| !case.element.is_byte()))
    }

    /// Weights in a layout of oneDNN's are packed. `format` is that of any others.
    fn with_weights(&mut self, mut case: Case, format: Format) -> Result<Case> {
        let weights = self.weights()?;
        case.pass = match self.call.direction {
            Direction::BackwardWeights => Pass::BackwardWeights,
            _ => self.pass(Pass::BackwardData),
        };
        case.fused.has_bias &= case.pass != Pass::BackwardData;
        if let Some(weights) = self.compression(&case)? {
            return Ok(Case { weights, ..case });
        }
        case.weight_element = Some(weights.element()?).filter(|&it| it != case.w_element());

        let tag = weights.tag.as_deref().unwrap_or("");
        let is_packed = weights.is_chosen || tag.contains(char::is_numeric);
        let is_plain = tag.bytes().is_sorted()
            || ["oiw", "oihw", "oidhw"].contains(&tag.trim_start_matches('g'));
        match is_packed {
            true if case.pass == Pass::BackwardWeights => self.differs("with a plain gradient"),
            true => case.weights = Weights::Packed,
            false if case.op == Op::Convolution && !is_plain => self.differs("with plain weights"),
            false if case.op == Op::TransposedConvolution => {
                self.differs("with plain weights in PyTorch's order of channels");
            }
            false => case.weight_format = format,
        }
        Ok(case)
    }
}

fn transposed() -> Format {
    Format::permuted(&[1, 0]).expect("it has each axis once")
}
