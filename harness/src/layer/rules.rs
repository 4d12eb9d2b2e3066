//! Which shapes and settings a layer takes.

use std::iter::zip;

use anyhow::{Result, ensure};
use onednn_catalog::Slide;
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
        for (name, _) in self.window.given() {
            ensure!(op.takes(name), "{op} takes no {name}");
        }
        ensure!(
            self.fused == Fused::default() || op == Op::Linear || op.is_convolution(),
            "{op} takes nothing fused: only linear and the convolutions do"
        );
        ensure!(
            self.weights == Weights::Plain || op.layer().is_some_and(Layer::has_weights),
            "{op} takes no packed weights: only matmul, linear and the convolutions do"
        );
        ensure!(
            (self.weight_element, self.cache) == (None, Cache::Warm)
                || op.layer().is_some_and(Layer::has_weights),
            "{op} {} takes no weight-type or cold cache: only matmul, linear and the convolutions do",
            self.pass
        );
        ensure!(
            self.cache == Cache::Warm || self.pass == Pass::Forward,
            "{op} {} takes no cold cache: only the forward pass does",
            self.pass
        );
        ensure!(
            self.weight_format == Format::Plain
                || (op.layer().is_some_and(Layer::has_matrices) && self.weights == Weights::Plain),
            "{op} takes no weight-format: only the plain weights of matmul and linear do"
        );
        let Some(layer) = op.layer() else { return Ok(()) };
        self.validate_settings(layer)?;
        self.validate_shapes(layer)?;
        ensure!(
            self.cache == Cache::Warm || volume(self.weight_dims()) >= MIN_COLD_WEIGHTS,
            "cold weights need {MIN_COLD_WEIGHTS} elements or more, but those of {} have fewer",
            self.shapes
        );
        if layer.has_matrices() {
            self.weight_format.layout(self.weight_dims())?;
        }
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
            ![self.element, self.w_element(), self.y_element()].contains(&Type::F64),
            "{op} takes f32, bf16 or f16, but not f64"
        );
        ensure!(
            self.request != Request::InPlace || matches!(layer, Layer::Rotary | Layer::Dropout),
            "{op} cannot be timed in place"
        );
        ensure!(
            self.request != Request::Accumulate
                || !matches!(layer, Layer::TopK | Layer::ArgMax | Layer::IndexedPooling),
            "{op} cannot be timed with accumulation"
        );
        ensure!(self.values == Values::Ordinary, "{op} takes only ordinary values");
        for format in [self.format, self.y_format(), self.weight_format] {
            if format == Format::Plain {
                continue;
            }
            ensure!(layer.takes_formats(), "{op} takes only the plain format");
            ensure!(
                format.is_permuted() || !(layer.has_matrices() || op.normalises_rows()),
                "{op} has no channel axis, so it takes only the plain format or an order of axes"
            );
        }
        Ok(())
    }

    fn validate_shapes(&self, layer: Layer) -> Result<()> {
        let (Self { op, shapes, .. }, x) = (self, self.x_dims());
        let least = match layer {
            _ if *op == Op::InstanceNorm || op.is_convolution() => 3,
            Layer::Pooling | Layer::IndexedPooling | Layer::Resize | Layer::Pad => 3,
            Layer::GroupNorm => 2,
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
                    let broadcasts = zip(batch, x).all(|(&w, &x)| w == x || w.min(x) == 1);
                    terms == x[rank - 1] && (batch.is_empty() || (w.len() == rank && broadcasts))
                })),
                "…xMxK:KxN, or …xMxK:…xKxN with the same leading dims or 1s",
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
            (Layer::TransposedConvolution, rest) => (
                matches!(rest, [w, groups @ ..] if w.len() == rank
                    && w[0] == x[1]
                    && groups.concat().len() <= 1
                    && x[1].is_multiple_of(self.groups())),
                "NxCx…:Cx(OUT/groups)x…, of one rank, and then :GROUPS if C is cut into several",
            ),
            (Layer::Resize, rest) => (
                matches!(rest, [size] if size.len() == rank - 2),
                "NxCx…:SIZE, with a size for each spatial axis, as in 1x64x32x32:64x64",
            ),
            (Layer::GroupNorm, rest) => (
                matches!(rest, [groups] if groups.len() == 1 && x[1].is_multiple_of(groups[0])),
                "NxCx…:GROUPS, as in 2x64x32x32:8, where the groups divide C",
            ),
            (Layer::Select, rest) => (
                rest.len() == 2 && shapes.broadcast().is_some_and(|dims| dims == x),
                "A:B:MASK, as in 8x64:1:8x64, where B and MASK broadcast to A",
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
        ensure!(self.window.kernel.is_some() || !op.has_kernel(), "{op} needs a kernel");
        let spatial = self.x_dims().get(2..).unwrap_or_default();
        for (name, sizes) in self.window.given() {
            ensure!(
                [1, spatial.len()].contains(&sizes.0.len()),
                "the {name} {sizes} needs one number, or one for each of the {} spatial axes",
                spatial.len()
            );
            ensure!(
                name.ends_with("padding") || !sizes.0.contains(&0),
                "the {name} must be above 0, but is {sizes}"
            );
        }
        match layer {
            Layer::Pad => self.validate_padding(),
            Layer::TransposedConvolution => self.validate_transposed_slides(),
            Layer::Convolution | Layer::Pooling | Layer::IndexedPooling => self.validate_slides(),
            _ => Ok(()),
        }
    }

    fn validate_padding(&self) -> Result<()> {
        let (op, x) = (self.op, self.x_dims());
        ensure!(self.window.given().next().is_some(), "{op} needs a padding");
        for (name, sizes) in self.window.given().filter(|_| op == Op::PadReflect) {
            let fits = zip(sizes.spread(x), &x[2..]).all(|(amount, &len)| amount < len);
            ensure!(fits, "the {name} {sizes} reflects more positions than x has");
        }
        Ok(())
    }

    fn validate_transposed_slides(&self) -> Result<()> {
        let inputs = &self.x_dims()[2..];
        for (axis, slide) in self.problem().op.slides().into_iter().enumerate() {
            let extra = self.window.output_padding.as_ref().map_or(0, |sizes| sizes.along(axis));
            ensure!(
                extra < slide.stride.max(slide.dilation),
                "the output-padding {extra} must be below the stride or the dilation"
            );
            let reach = (inputs[axis] - 1) * slide.stride + slide.span() + extra;
            ensure!(slide.before + slide.after < reach, "the padding leaves nothing of y");
        }
        Ok(())
    }

    fn validate_slides(&self) -> Result<()> {
        for (axis, &input) in zip(self.problem().op.slides(), &self.x_dims()[2..]) {
            let (span, padded) = (axis.span(), axis.padded(input));
            ensure!(
                span <= padded,
                "a window spans {span} positions, but x has {padded} with its padding"
            );
            if self.op == Op::Convolution {
                continue;
            }
            // Libraries differ on a window that holds nothing but padding.
            let Slide { before, after, dilation, .. } = axis;
            ensure!(
                2 * before <= span,
                "the padding {before} is more than half of the kernel {span}"
            );
            ensure!(after < span, "the end-padding {after} holds a whole kernel of {span}");
            ensure!(dilation <= input, "the dilation {dilation} steps over all of x");
        }
        Ok(())
    }
}
