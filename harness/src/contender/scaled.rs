//! The scales of a case on bytes, as this crate's operators take them.
#![cfg_attr(not(feature = "layers"), allow(dead_code, reason = "only the layers take scales"))]

use anyhow::Result;
use onednn::{Context, DataType, Operator};
use onednn_catalog::name::W;
use onednn_catalog::{Name, Problem, Views};

use crate::memory::Slot;
use crate::workload::Workload;

/// A tensor of bytes.
pub struct Scaled {
    name: Name,
    data_type: DataType,
    /// Weights have one for each output, as in most models. Any other tensor has just one.
    scales: Vec<f32>,
    zero_point: f64,
}

impl Scaled {
    /// There are none unless the case's operator is given scales.
    pub fn all_of(workload: &Workload) -> Vec<Self> {
        let Workload { case, inputs, outputs, .. } = workload;
        let scaled = |&Slot { name, data_type, steps, .. }: &Slot| {
            let steps = steps.filter(|_| case.is_quantized())?;
            let count = if name == W { case.output_channels() } else { 1 };
            let scales = vec![steps.scale as f32; count];
            Some(Self { name, data_type, scales, zero_point: steps.zero_point })
        };
        inputs.iter().chain(outputs).filter_map(scaled).collect()
    }
}

#[cfg(feature = "layers")]
pub fn operator<'a>(
    problem: &Problem,
    inputs: &Views<'a>,
    tensors: &'a [Scaled],
    context: &'a Context,
) -> Result<Box<dyn Operator + 'a>> {
    use anyhow::Context as _;
    use onednn::Scale;

    let scale = |tensor: &'a Scaled| match (tensor.name, tensor.data_type) {
        (W, _) => Scale::symmetric(&tensor.scales),
        (_, DataType::U8) => Scale::new(tensor.scales[0], tensor.zero_point as u8),
        _ => Scale::new(tensor.scales[0], tensor.zero_point as i8),
    };
    let scales = tensors.iter().map(|tensor| (tensor.name, scale(tensor))).collect();
    problem.quantized(inputs, &scales, context).context("the operator has no form for bytes")
}

#[cfg(not(feature = "layers"))]
pub fn operator<'a>(
    _: &Problem,
    _: &Views<'a>,
    _: &'a [Scaled],
    _: &'a Context,
) -> Result<Box<dyn Operator + 'a>> {
    anyhow::bail!("scales need the feature `layers`")
}
