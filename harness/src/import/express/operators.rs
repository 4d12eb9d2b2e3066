//! The cases of softmax, eltwise, prelu, binary, concat and sum.

use anyhow::{Result, bail, ensure};

use super::Translator;
use crate::case::Case;
use crate::choices::{Op, Pass};

/// The activation that an algorithm of eltwise computes. Neither a slope nor a bound changes its work.
pub fn activation(algorithm: &str, alpha: f64) -> Result<Op> {
    Ok(match (algorithm, alpha) {
        ("relu", 0.0) => Op::Relu,
        ("relu", _) => Op::LeakyRelu,
        ("elu", _) => Op::Elu,
        ("gelu_erf", _) => Op::Gelu,
        ("gelu_tanh", _) => Op::GeluTanh,
        ("logistic", _) => Op::Sigmoid,
        ("tanh", _) => Op::Tanh,
        ("mish", _) => Op::Mish,
        ("hardswish", _) => Op::Hardswish,
        ("hardsigmoid", _) => Op::Hardsigmoid,
        ("clip" | "clip_v2", _) => Op::Clip,
        ("exp", _) => Op::Exp,
        ("log", _) => Op::Log,
        ("sqrt", _) => Op::Sqrt,
        ("abs", _) => Op::Abs,
        ("soft_relu", 1.0) => Op::Softplus,
        ("soft_relu", -1.0) => Op::LogSigmoid,
        ("swish", 1.0) => Op::Silu,
        ("soft_relu" | "swish", _) => bail!("this library has no {algorithm} with alpha {alpha}"),
        _ => bail!("this library has no activation {algorithm}"),
    })
}

impl Translator<'_> {
    /// `backward` is the pass of any direction that is.
    pub(super) fn pass(&self, backward: Pass) -> Pass {
        if self.call.direction.is_backward() { backward } else { Pass::Forward }
    }

    pub(super) fn softmax(&mut self) -> Result<Case> {
        let op = match self.call.algorithm.as_str() {
            "softmax"
            | "softmax_accurate"
            | "softmax_accurate_inf_as_zero"
            | "softmax_inf_as_zero" => Op::Softmax,
            "logsoftmax" | "softmax_log" => Op::LogSoftmax,
            other => bail!("this library has no softmax {other}"),
        };
        let [x] = self.dims()?;
        Ok(Case { pass: self.pass(Pass::Backward), ..self.case(op, &[&x], self.call.axis)? })
    }

    pub(super) fn activation(&mut self) -> Result<Case> {
        let algorithm = &self.call.algorithm;
        let from_output =
            ["_use_dst_for_bwd", "_dst"].iter().find_map(|end| algorithm.strip_suffix(end));
        let op = activation(from_output.unwrap_or(algorithm), self.call.alpha)?;
        // A clip's gradient does the same work on x as on y.
        let from_output = from_output.filter(|_| op != Op::Clip);
        let pass = self.pass(from_output.map_or(Pass::Backward, |_| Pass::BackwardFromOutput));
        let [x] = self.dims()?;
        Ok(Case { pass, ..self.case(op, &[&x], -1)? })
    }

    pub(super) fn prelu(&mut self) -> Result<Case> {
        let [x, slopes] = self.dims()?;
        let of_channels = |(axis, &dim): (usize, &usize)| if axis == 1 { dim } else { 1 };
        ensure!(
            x.iter().enumerate().map(of_channels).eq(slopes),
            "a case of prelu has one slope for each channel"
        );
        Ok(Case { pass: self.pass(Pass::Backward), ..self.case(Op::Prelu, &[&x], -1)? })
    }

    pub(super) fn arithmetic(&mut self) -> Result<Case> {
        let op = match self.call.algorithm.as_str() {
            "add" => Op::Add,
            "sub" => Op::Subtract,
            "mul" => Op::Multiply,
            "div" => Op::Divide,
            "min" => Op::Min,
            "max" => Op::Max,
            other => bail!("this library has no binary {other}"),
        };
        let [a, mut b] = self.dims()?;
        // benchdnn fills the second operand up with trailing dims, where NumPy would add leading ones.
        b.resize(a.len().max(b.len()), 1);
        self.case(op, &[&a, &b], -1)
    }

    pub(super) fn concat(&mut self) -> Result<Case> {
        let parts = self.all_dims()?;
        self.case(Op::Concat, &Vec::from_iter(parts.iter().map(Vec::as_slice)), self.call.axis)
    }

    pub(super) fn sum(&mut self) -> Result<Case> {
        let [x] = self.dims()?;
        self.case(Op::Sum, &vec![&x[..]; self.call.sources.len()], -1)
    }
}
