//! The sizes of a decoder, from its `config.json`.

use std::num::NonZeroU32;

use anyhow::{Result, bail, ensure};

use super::positions::Positions;
use crate::checkpoint::Checkpoint;
use crate::settings::Settings;

#[derive(Clone)]
pub struct Config {
    pub vocabulary: usize,
    /// The most tokens of a text, with its prompt.
    pub context: usize,
    pub(super) layers: usize,
    pub(super) width: usize,
    /// The width inside the feed-forward part of a layer.
    pub(super) wide: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) head_width: usize,
    pub(super) epsilon: f64,
    pub(super) is_tied: bool,
    pub(super) positions: Positions,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        checkpoint.json("config.json", |mut settings: Settings| {
            let usual_window = match settings.take_needed::<String>("model_type")?.as_str() {
                "llama" => None,
                "mistral" => Some(4096),
                other => bail!("its model_type is {other:?}, not \"llama\" or \"mistral\""),
            };
            settings.require("hidden_act", "silu")?;
            settings.require("is_causal", true)?;
            settings.require_off(&[
                "attention_bias",
                "auto_map",
                "layer_types",
                "mlp_bias",
                "quantization_config",
                "rope_interleaved",
            ])?;
            let config = Self::take(&mut settings)?;
            let window: Option<usize> = settings.take_or("sliding_window", usual_window)?;
            if let Some(window) = window.filter(|&window| window < config.context) {
                bail!("its sliding_window is {window}, which is not supported");
            }
            Ok(config)
        })
    }

    /// The defaults are those of transformers.
    fn take(settings: &mut Settings) -> Result<Self> {
        let widen = |size: NonZeroU32| size.get() as usize;
        let key_heads = settings.take_or("num_key_value_heads", None)?.map(widen);
        let head_width = settings.take_or("head_dim", None)?.map(widen);
        let mut size = |name| settings.take_needed(name).map(widen);
        let (width, heads) = (size("hidden_size")?, size("num_attention_heads")?);
        let (key_heads, head_width) =
            (key_heads.unwrap_or(heads), head_width.unwrap_or(width / heads));
        ensure!(
            heads.is_multiple_of(key_heads),
            "its num_key_value_heads is {key_heads}, which does not divide its {heads} heads"
        );
        ensure!(
            head_width > 0 && head_width.is_multiple_of(2),
            "its head_dim is {head_width}, and rotary embeddings need pairs"
        );
        Ok(Self {
            vocabulary: size("vocab_size")?,
            context: size("max_position_embeddings")?,
            layers: size("num_hidden_layers")?,
            width,
            wide: size("intermediate_size")?,
            heads,
            key_heads,
            head_width,
            epsilon: settings.take_positive("rms_norm_eps", Some(1e-6))?,
            is_tied: settings.take_or("tie_word_embeddings", false)?,
            positions: Positions::take(settings)?,
        })
    }
}
