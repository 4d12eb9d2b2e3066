//! Holds a case to its operator's row and to the catalog. No rule here names an operator.

use anyhow::{Context as _, Result, ensure};
use onednn_catalog::Contents;
use onednn_catalog::array::volume;

use crate::attention::Attention;
use crate::case::Case;
use crate::choices::{Cache, Dims, Format, Mask, Pass, Request, Type, Values, Weights};
use crate::layer::Fused;
use crate::operators::{Formats, Row, Takes};
use crate::shapes::is_too_large;

const MAX_CALLERS: usize = 256;
const MAX_PAUSE: f64 = 1000.0;

/// Cold weights of fewer elements would need too many copies.
const MIN_COLD_WEIGHTS: usize = 1 << 16;

impl Case {
    /// Refuses a case that cannot run.
    pub fn validate(&self) -> Result<()> {
        let op = self.op;
        self.validate_shape()?;
        self.validate_window()?;
        self.validate_scores()?;
        self.validate_fused()?;
        // The catalog knows every layer in any build, but some activations only with that feature.
        self.try_problem().with_context(|| {
            format!(
                "{} needs a build with `--features layers`",
                self.fused.activation.unwrap_or(op)
            )
        })?;
        (op.row().check)(self)?;
        ensure!(
            !op.row().is_layer || !is_too_large(&self.dims()),
            "the result of {op} {} is too large",
            self.shapes
        );
        self.validate_elements()?;
        self.validate_bytes()?;
        self.validate_weights()?;
        self.validate_formats()?;
        self.validate_pass()?;
        self.validate_request()?;
        self.validate_situation()?;
        self.context().map(drop)
    }

    fn validate_shape(&self) -> Result<()> {
        let (Self { op, shapes, .. }, rank) = (self, self.x_dims().len());
        let Row { ranks, shape, .. } = op.row();
        ensure!(
            ranks.contains(&rank),
            "{op} takes an x of rank {} to {}, but that of {shapes} has rank {rank}",
            ranks.start(),
            ranks.end()
        );
        ensure!((shape.fits)(self), "{op} takes {}, but found {shapes}", shape.form);
        Ok(())
    }

    fn validate_window(&self) -> Result<()> {
        let (op, axes) = (self.op, self.x_dims().len().saturating_sub(2));
        for (name, sizes) in self.window.given() {
            ensure!(op.row().window.contains(&name), "{op} takes no {name}");
            ensure!(
                [1, axes].contains(&sizes.0.len()),
                "the {name} {sizes} needs one number, or one for each of the {axes} spatial axes"
            );
            ensure!(
                name.ends_with("padding") || !sizes.0.contains(&0),
                "the {name} must be above 0, but is {sizes}"
            );
        }
        ensure!(self.window.kernel.is_some() || !op.has_kernel(), "{op} needs a kernel");
        Ok(())
    }

    fn validate_scores(&self) -> Result<()> {
        let (&Self { op, mask, attention, temperature, .. }, scores) = (self, self.scores());
        ensure!(mask == Mask::None || scores.is_some(), "{op} takes no mask");
        ensure!(attention == Attention::default() || scores.is_some(), "{op} takes no attention");
        ensure!(
            !attention.is_causal || scores.is_some_and(|scores| scores.key_axis > 0),
            "a causal softmax needs an axis of queries before its own"
        );
        let takes_temperature = op.takes(Takes::Temperature);
        ensure!(!attention.has_temperatures || takes_temperature, "{op} takes no temperatures");
        ensure!(temperature == 1.0 || takes_temperature, "{op} takes no temperature");
        ensure!(
            temperature.is_finite() && temperature > 0.0,
            "the temperature must be finite and above 0, but is {temperature}"
        );
        Ok(())
    }

    fn validate_fused(&self) -> Result<()> {
        let Self { op, pass, fused, .. } = *self;
        ensure!(
            fused == Fused::default() || op.takes(Takes::Fused),
            "{op} takes nothing fused: only linear and the convolutions do"
        );
        ensure!(
            pass == Pass::Forward || (!fused.has_residual && fused.activation.is_none()),
            "{op} {pass} takes nothing fused but a bias"
        );
        Ok(())
    }

    fn validate_elements(&self) -> Result<()> {
        let (op, is_layer) = (self.op, self.op.row().is_layer);
        ensure!(
            op.takes(Takes::Conversion) || (self.to_element, self.to_format) == (None, None),
            "{op} takes no to-type or to-format: its y has the type and the format of x"
        );
        ensure!(
            !is_layer || ![self.element, self.w_element(), self.y_element()].contains(&Type::F64),
            "{op} takes f32, bf16 or f16, but not f64"
        );
        let takes_any =
            || self.problem().inputs(onednn::Pass::Forward)[0].contents == Contents::Data;
        ensure!(
            self.values == Values::Ordinary || (!is_layer && takes_any()),
            "{op} takes only ordinary values"
        );
        Ok(())
    }

    fn validate_weights(&self) -> Result<()> {
        let Self { op, pass, weights, cache, .. } = *self;
        ensure!(
            weights == Weights::Plain || op.has_weights(),
            "{op} takes no packed weights: only matmul, linear and the convolutions do"
        );
        ensure!(
            (self.weight_element, cache) == (None, Cache::Warm) || op.has_weights(),
            "{op} {pass} takes no weight-type or cold cache: only matmul, linear and the convolutions do"
        );
        if cache == Cache::Cold {
            ensure!(
                pass == Pass::Forward,
                "{op} {pass} takes no cold cache: only the forward pass does"
            );
            ensure!(
                volume(self.weight_dims()) >= MIN_COLD_WEIGHTS,
                "cold weights need {MIN_COLD_WEIGHTS} elements or more, but those of {} have fewer",
                self.shapes
            );
        }
        ensure!(
            self.weight_format == Format::Plain || (op.has_matrices() && weights == Weights::Plain),
            "{op} takes no weight-format: only the plain weights of matmul and linear do"
        );
        Ok(())
    }

    fn validate_formats(&self) -> Result<()> {
        let (op, formats) = (self.op, self.op.row().formats);
        let given = [self.format, self.y_format(), self.weight_format];
        for format in given.into_iter().filter(|&format| format != Format::Plain) {
            ensure!(formats != Formats::Plain, "{op} takes only the plain format");
            ensure!(
                formats == Formats::Any || format.is_permuted(),
                "{op} has no channel axis, so it takes only the plain format or an order of axes"
            );
        }
        if op.has_weights() {
            self.weight_format.layout(self.weight_dims())?;
        }
        for format in [self.format].into_iter().chain(self.to_format) {
            format.layout(&self.dims())?;
        }
        Ok(())
    }

    fn validate_pass(&self) -> Result<()> {
        let (&Self { op, pass, .. }, passes) = (self, self.passes());
        if pass == Pass::BackwardFromOutput {
            ensure!(
                !op.row().backward_starts_from_y,
                "{op} has no {pass}: its backward already starts from y"
            );
            ensure!(
                passes.contains(&pass),
                "{op} has no {pass}: only relu, leaky_relu, elu, sigmoid, tanh, exp and sqrt do"
            );
        }
        let names = || Vec::from_iter(passes.iter().map(Pass::to_string)).join(", ");
        ensure!(passes.contains(&pass), "{op} has no {pass}: it has {}", names());
        Ok(())
    }

    fn validate_request(&self) -> Result<()> {
        let (&Self { op, pass, .. }, timed) = (self, self.timed_pass());
        if self.request == Request::Accumulate {
            let is_index =
                |contents| matches!(contents, Contents::Positions { .. } | Contents::Labels { .. });
            ensure!(
                !self.problem().outputs(timed).iter().any(|output| is_index(output.contents)),
                "{op} {pass} cannot be timed with accumulation, since it writes indices"
            );
        }
        if self.request == Request::InPlace {
            ensure!(op.row().is_timed_in_place, "{op} cannot be timed in place");
            ensure!(
                !op.row().broadcasts || self.x_dims() == self.dims(),
                "in place, only the second operand of {op} may broadcast"
            );
            ensure!(
                timed.is_in_place() && self.problem().op.passes().contains(&timed),
                "{op} {pass} cannot run in place"
            );
            ensure!(!self.converts(), "in place, y has the type and the format of x");
            ensure!(self.callers.get() == 1, "several callers cannot be timed in place");
            ensure!(
                self.runs_back_to_back(),
                "pauses, neighbours and new dims cannot be timed in place"
            );
        }
        Ok(())
    }

    fn validate_situation(&self) -> Result<()> {
        let Self { op, pause, callers, .. } = *self;
        ensure!(callers.get() <= MAX_CALLERS, "at most {MAX_CALLERS} callers can be timed");
        ensure!(
            (0.0..=MAX_PAUSE).contains(&pause),
            "the pause must be from 0 to {MAX_PAUSE} ms, but is {pause}"
        );
        if self.dims_of_calls == Dims::New {
            ensure!(
                op.takes(Takes::NewDims),
                "{op} takes no new dims: only the softmaxes and activations do"
            );
            ensure!(
                !self.has_mask_or_attention() && (self.format, callers.get()) == (Format::Plain, 1),
                "new dims need the plain format, no attention, no mask and one caller"
            );
        }
        Ok(())
    }
}
