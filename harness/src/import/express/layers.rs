//! The cases of pooling, the norms, resampling and reduction.

use std::iter::zip;

use anyhow::{Result, bail, ensure};
use onednn_catalog::array::volume;

use super::Translator;
use crate::case::Case;
use crate::choices::{Format, Op, Pass};
use crate::import::call::Direction;
use crate::layer::Window;
use crate::shapes::{Shapes, spell};

impl Translator<'_> {
    pub(super) fn pooling(&mut self) -> Result<Case> {
        let op = match self.call.algorithm.as_str() {
            "max" => Op::MaxPool,
            "avg_p" | "avg_include_padding" => Op::AveragePool,
            "avg_np" | "avg_exclude_padding" => Op::AveragePoolExcludePadding,
            other => bail!("this library has no pooling {other}"),
        };
        let mut case = self.stored(self.described(op)?, Format::Plain)?;
        let is_padded = case.window.padding.is_some() || case.window.end_padding.is_some();
        if op != Op::MaxPool && !is_padded {
            case.op = Op::AveragePool;
            if case.window_sizes(|axis| axis.kernel) == case.x_dims()[2..] {
                (case.op, case.window) = (Op::GlobalAveragePool, Window::default());
            }
        }
        // Only a maximum of floats has more to write in training.
        let finds_indices = self.call.direction == Direction::Training && op == Op::MaxPool;
        case.pass = match finds_indices && !case.has_bytes() {
            true => Pass::ForwardTraining,
            false => self.pass(Pass::Backward),
        };
        Ok(case)
    }

    pub(super) fn norm(&mut self) -> Result<Case> {
        let (call, has) = (self.call, |flag| self.call.flags.contains(flag));
        let [is_rms, has_statistics, has_scale, has_shift] = ['M', 'G', 'C', 'H'].map(has);
        ensure!(!call.flags.contains(['R', 'A']), "nothing can be fused with a norm");
        let is_batch = call.primitive == "batch_normalization";
        let case = match call.primitive.as_str() {
            "batch_normalization" => self.stored(self.described(Op::BatchNorm)?, Format::Plain)?,
            "group_normalization" => self.stored(self.described(Op::GroupNorm)?, Format::Plain)?,
            _ => {
                let [x] = self.dims()?;
                self.case(if is_rms { Op::RmsNorm } else { Op::LayerNorm }, &[&x], -1)?
            }
        };
        let pass = match call.direction {
            Direction::Inference | Direction::Training if has_statistics && is_batch => {
                Pass::Forward
            }
            _ if has_statistics => bail!("only batch_norm forward is given its statistics"),
            Direction::Inference if !is_batch => Pass::Forward,
            Direction::Inference | Direction::Training => Pass::ForwardTraining,
            _ => Pass::Backward,
        };
        if !has_scale || has_shift == is_rms {
            self.differs(if is_rms {
                "with a scale and no shift"
            } else {
                "with a scale and a shift"
            });
        }
        if call.direction == Direction::BackwardData {
            self.differs("with the parameters' gradients");
        }
        Ok(Case { pass, ..case })
    }

    pub(super) fn resampling(&mut self) -> Result<Case> {
        let op = match self.call.algorithm.as_str() {
            "nearest" => Op::ResizeNearestExact,
            "linear" => Op::ResizeLinear,
            other => bail!("this library has no resampling {other}"),
        };
        let case = self.stored(self.described(op)?, Format::Plain)?;
        Ok(Case { pass: self.pass(Pass::Backward), ..case })
    }

    /// A case reduces one axis, so neighbouring axes are merged.
    pub(super) fn reduction(&mut self) -> Result<Case> {
        let op = match self.call.algorithm.as_str() {
            "sum" => Op::ReduceSum,
            "mean" => Op::ReduceMean,
            "max" => Op::ReduceMax,
            "min" => Op::ReduceMin,
            norm if norm.starts_with("norm_lp") && self.call.power == 1.0 => Op::ReduceL1,
            "norm_lp_sum" | "norm_lp_max" if self.call.power == 2.0 => Op::ReduceL2,
            norm if norm.starts_with("norm_lp") => {
                bail!("this library has no reduction {norm} with p {}", self.call.power)
            }
            other => bail!("this library has no reduction {other}"),
        };
        let [x, y] = self.dims()?;
        let fits = x.len() == y.len() && zip(&x, &y).all(|(&x, &y)| y == x || y == 1);
        let reduced = Vec::from_iter((0..x.len()).filter(|&axis| fits && x[axis] != y[axis]));
        let (Some(&first), Some(&last)) = (reduced.first(), reduced.last()) else {
            bail!("the result's dims are no reduction of the source's");
        };
        let format = self.format(op, self.source, &x)?.unwrap_or(Format::Plain);
        let can_merge = match format {
            Format::Plain => true,
            Format::Permuted(_) => false,
            _ => first > 1,
        };
        ensure!(
            first == last || (can_merge && volume(&y[first..=last]) == 1),
            "a case reduces only axes that lie side by side"
        );
        if first < last {
            self.remark = Some(format!("{} to {}", spell(&x), spell(&y)));
        }
        let merged = [&x[..first], &[volume(&x[first..=last])], &x[last + 1..]].concat();
        let case = self.typed(Case::new(op, Shapes::new(&[&merged])?, first as isize)?)?;
        Ok(Case { format, ..case })
    }
}
