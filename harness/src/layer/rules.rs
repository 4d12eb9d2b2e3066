//! Which shapes and settings a layer takes.

use std::iter::zip;

use anyhow::{Result, ensure};
use onednn_catalog::array::volume;

use super::{Fused, Layer};
use crate::case::Case;
use crate::choices::{Cache, Format, Op, Pass, Request, Type, Values, Weights};
use crate::shapes::is_too_large;

/// The most that oneDNN's convolutions, poolings and norms take.
const MAX_RANK: usize = 5;

/// Cold weights of fewer elements would need too many copies.
const MIN_COLD_WEIGHTS: usize = 1 << 16;

impl Case {
    /// Refuses a layer that cannot run, and a layer's settings on any other operator.
    pub fn validate_layer(&self) -> Result<()> {
        let op = self.op;
        let window_settings = match op {
            Op::Convolution => &["stride", "padding", "dilation"][..],
            Op::MaxPool | Op::AveragePool => &["kernel", "stride", "padding"],
            _ => &[],
        };
        for (name, _) in self.window.given() {
            ensure!(window_settings.contains(&name), "{op} takes no {name}");
        }
        ensure!(
            self.fused == Fused::default() || matches!(op, Op::Linear | Op::Convolution),
            "{op} takes nothing fused: only linear and convolution do"
        );
        ensure!(
            self.weights == Weights::Plain || op.layer().is_some_and(Layer::has_weights),
            "{op} takes no packed weights: only matmul, linear and convolution do"
        );
        ensure!(
            (self.weight_element, self.cache) == (None, Cache::Warm)
                || (op.layer().is_some_and(Layer::has_weights) && self.pass == Pass::Forward),
            "{op} {} takes no weight-type or cold cache: only the forward pass of matmul, linear \
             and convolution does",
            self.pass
        );
        let Some(layer) = op.layer() else { return Ok(()) };
        self.validate_settings(layer)?;
        self.validate_shapes(layer)?;
        ensure!(
            self.cache == Cache::Warm || volume(self.weight_dims()) >= MIN_COLD_WEIGHTS,
            "cold weights need {MIN_COLD_WEIGHTS} elements or more, but those of {} have fewer",
            self.shapes
        );
        self.validate_window(layer)?;
        ensure!(!is_too_large(&self.dims()), "the result of {op} {} is too large", self.shapes);
        Ok(())
    }

    fn validate_settings(&self, layer: Layer) -> Result<()> {
        let Self { op, pass, fused, .. } = *self;
        ensure!(
            pass == Pass::Forward || (!fused.has_residual && fused.activation.is_none()),
            "{op} {pass} takes nothing fused but a bias"
        );
        ensure!(
            self.element != Type::F64 && self.weight_element != Some(Type::F64),
            "{op} takes f32, bf16 or f16, but not f64"
        );
        ensure!(
            self.request != Request::InPlace || matches!(layer, Layer::Rotary | Layer::Dropout),
            "{op} cannot be timed in place"
        );
        ensure!(
            self.request != Request::Accumulate || !matches!(layer, Layer::TopK | Layer::ArgMax),
            "{op} cannot be timed with accumulation"
        );
        ensure!(self.values == Values::Ordinary, "{op} takes only ordinary values");
        ensure!(
            self.format == Format::Plain || (layer.takes_formats() && !op.normalises_rows()),
            "{op} has no channel axis, so it takes only the plain format"
        );
        Ok(())
    }

    fn validate_shapes(&self, layer: Layer) -> Result<()> {
        let (Self { op, shapes, .. }, x) = (self, self.x_dims());
        let least = match layer {
            Layer::Convolution | Layer::Pooling => 3,
            Layer::Matmul | Layer::Linear | Layer::Norm | Layer::Rotary => 2,
            _ => 1,
        };
        let rank = x.len();
        ensure!(
            (least..=MAX_RANK).contains(&rank),
            "{op} takes an x of rank {least} to {MAX_RANK}, but that of {shapes} has rank {rank}"
        );
        let (fits, expected) = match (layer, &shapes.parts()[1..]) {
            (Layer::Matmul, rest) => (
                matches!(rest, [w] if w.split_last_chunk().is_some_and(|(batch, &[terms, _])| {
                    terms == x[rank - 1] && (batch.is_empty() || *batch == x[..rank - 2])
                })),
                "…xMxK:KxN, or …xMxK:…xKxN with the same leading dims",
            ),
            (Layer::Linear, rest) => {
                (matches!(rest, [w] if w[1..] == x[rank - 1..]), "…xIN:OUTxIN")
            }
            (Layer::Convolution, rest) => (
                matches!(rest, [w] if w.len() == rank
                    && x[1].is_multiple_of(w[1])
                    && w[0].is_multiple_of(self.groups())),
                "NxCx…:OUTx(C/groups)x…, of one rank, where the groups divide C and OUT",
            ),
            (Layer::Attention, rest) => (
                matches!(rest.len(), 1 | 2)
                    && shapes.parts().iter().all(|dims| dims.len() == 4 && dims[0] == x[0])
                    && rest.iter().all(|dims| dims[..3] == rest[0][..3])
                    && rest[0][3] == x[3]
                    && x[1].is_multiple_of(rest[0][1]),
                "NxHxLQxD:NxHKVxLKxD, where HKV divides H, and then :NxHKVxLKxDV if v differs",
            ),
            (Layer::Rotary, _) => (x[rank - 1].is_multiple_of(2), "…xLxD, with an even D"),
            (Layer::Embedding, rest) => (
                matches!(rest, [table] if table.len() == 2),
                "INDICES:ROWSxD, as in 8x128:30522x768",
            ),
            (Layer::TopK, rest) => (
                matches!(rest, [k] if k.len() == 1 && k[0] <= x[self.axis]),
                "X:K, as in 8x1000:5, where the axis has K elements or more",
            ),
            _ => return Ok(()),
        };
        let what =
            if layer.has_weights() { "the shapes of x and the weights" } else { "its shape" };
        ensure!(fits, "{op} takes {what} as {expected}, but found {shapes}");
        Ok(())
    }

    fn validate_window(&self, layer: Layer) -> Result<()> {
        let op = self.op;
        ensure!(
            self.window.kernel.is_some() || !matches!(op, Op::MaxPool | Op::AveragePool),
            "{op} needs a kernel"
        );
        let axes = self.problem().op.slides();
        for (name, sizes) in self.window.given() {
            ensure!(
                [1, axes.len()].contains(&sizes.0.len()),
                "the {name} {sizes} needs one number, or one for each of the {} spatial axes",
                axes.len()
            );
            ensure!(
                name == "padding" || !sizes.0.contains(&0),
                "the {name} must be above 0, but is {sizes}"
            );
        }
        for (axis, &input) in zip(axes, self.x_dims().iter().skip(2)) {
            let (span, padded) = (axis.span(), axis.padded(input));
            ensure!(
                span <= padded,
                "a window spans {span} positions, but x has {padded} with its padding"
            );
            ensure!(
                layer != Layer::Pooling || 2 * axis.before <= axis.kernel,
                "the padding {} is more than half of the kernel {}",
                axis.before,
                axis.kernel
            );
        }
        Ok(())
    }
}
