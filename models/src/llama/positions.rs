//! The angles by which a token's position turns its queries and keys.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail};
use onednn::{Rotary, Tensor};

use crate::settings::Settings;

#[derive(Clone, Copy)]
pub(super) struct Positions {
    base: f64,
    stretch: Option<Stretch>,
}

/// Llama 3's way to a longer context. The pairs that turn less than `few_turns` times in the original
/// context slow down by `factor`, and those that turn more than `many_turns` times stay as they are.
#[derive(Clone, Copy)]
struct Stretch {
    factor: f64,
    few_turns: f64,
    many_turns: f64,
    original_context: f64,
}

impl Positions {
    /// Transformers 4 saved `rope_theta` beside `rope_scaling`, and 5 saves both in `rope_parameters`.
    pub(super) fn take(config: &mut Settings) -> Result<Self> {
        config.require_number("partial_rotary_factor", 1.0)?;
        let base = config.take_positive("rope_theta", Some(10_000.0))?;
        for name in ["rope_scaling", "rope_parameters"] {
            if let Some(settings) = config.take_or(name, None)? {
                return Self::read(settings, base)
                    .with_context(|| format!("cannot follow its {name}"));
            }
        }
        Ok(Self { base, stretch: None })
    }

    fn read(mut settings: Settings, outer_base: f64) -> Result<Self> {
        settings.require_number("partial_rotary_factor", 1.0)?;
        let base = settings.take_positive("rope_theta", Some(outer_base))?;
        let old_kind = settings.take_or("type", "default".to_owned())?;
        let stretch = match settings.take_or("rope_type", old_kind)?.as_str() {
            "default" => None,
            "llama3" => Some(Stretch {
                factor: settings.take_positive("factor", None)?,
                few_turns: settings.take_positive("low_freq_factor", None)?,
                many_turns: settings.take_positive("high_freq_factor", None)?,
                original_context: settings
                    .take_positive("original_max_position_embeddings", None)?,
            }),
            other => bail!("its rope_type is {other:?}, not \"default\" or \"llama3\""),
        };
        settings.finish(&[])?;
        Ok(Self { base, stretch })
    }

    /// The cosines and the sines for the first `len` positions.
    pub(super) fn tables(self, len: usize, head_width: usize) -> onednn::Result<(Tensor, Tensor)> {
        let Some(stretch) = self.stretch else {
            return Rotary::tables(0..len, head_width, self.base);
        };
        let pairs = head_width / 2;
        let usual = (0..pairs).map(|pair| self.base.powf(-(pair as f64) / pairs as f64));
        let frequencies = Vec::from_iter(usual.map(|frequency| stretch.apply(frequency)));
        let table = |function: fn(f64) -> f64| {
            let angles = (0..len).flat_map(|at| frequencies.iter().map(move |it| at as f64 * it));
            Tensor::from_vec(angles.map(|angle| function(angle) as f32).collect(), &[len, pairs])
        };
        Ok((table(f64::cos)?, table(f64::sin)?))
    }
}

impl Stretch {
    fn apply(self, frequency: f64) -> f64 {
        let turns = self.original_context * frequency / TAU;
        let kept = ((turns - self.few_turns) / (self.many_turns - self.few_turns)).clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / self.factor)
    }
}
