//! A BERT encoder that gives a vector for each token. Heads are views, so nothing is copied to transpose it.

use std::iter::zip;

use anyhow::{Context, Result, ensure};
use onednn::{
    Activation, Arithmetic, Attention, Concat, DataType, Embedding, LayerNorm, Linear, Recycler,
    Tensor, TensorRef,
};
use serde::Deserialize;

use crate::checkpoint::{Checkpoint, Published};
use crate::precision::{Matrix, Precision};
use crate::profile::lap;
use crate::settings::Settings;
use crate::weights::Weights;

pub const PUBLISHED: Published = Published {
    name: "sentence-transformers/all-MiniLM-L6-v2",
    optional_files: &[
        "modules.json",
        "config_sentence_transformers.json",
        "sentence_bert_config.json",
        "tokenizer_config.json",
    ],
};

#[derive(Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
    type_vocab_size: usize,
    pub hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    layer_norm_eps: f64,
    pub tokenizer_class: Option<String>,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        checkpoint.json("config.json", |mut settings: Settings| {
            settings.require("model_type", "bert")?;
            settings.require("hidden_act", "gelu")?;
            settings.require("position_embedding_type", "absolute")?;
            settings.require_off(&[
                "add_cross_attention",
                "auto_map",
                "is_causal",
                "is_decoder",
                "pruned_heads",
                "quantization_config",
            ])?;
            settings.into_struct()
        })
    }
}

pub struct MiniLm {
    heads: usize,
    wide: usize,
    /// The type of the residual stream.
    state_type: DataType,
    words: Tensor,
    /// The embedding of the first token type has been added to those of the positions.
    positions: Tensor,
    norm: Norm,
    layers: Vec<Layer>,
    recycler: Recycler,
}

struct Layer {
    query_key_value: Dense,
    mixing: Dense,
    attention_norm: Norm,
    widening: Dense,
    narrowing: Dense,
    output_norm: Norm,
}

/// What the layers of one batch share. Each has the dims `[sentences, tokens, …]`.
struct Buffers {
    states: Tensor,
    /// The states between the two halves of a layer.
    mixed: Tensor,
    query_key_value: Tensor,
    attended: Tensor,
    wide: Tensor,
}

struct Dense {
    weights: Matrix,
    bias: Tensor,
}

struct Norm {
    epsilon: f64,
    scale: Tensor,
    shift: Tensor,
}

impl MiniLm {
    pub fn load(config: &Config, weights: &Weights, precision: Precision) -> Result<Self> {
        let (width, heads) = (config.hidden_size, config.num_attention_heads);
        ensure!(
            width > 0 && width.is_multiple_of(heads),
            "{heads} heads cannot share {width} features"
        );
        let loader = Loader { config, weights, precision, staging: Recycler::new() };
        let table = |name, rows, data_type| {
            loader.tensor(&format!("embeddings.{name}.weight"), &[rows, width], data_type)
        };
        let positions =
            table("position_embeddings", config.max_position_embeddings, DataType::F32)?;
        let types = table("token_type_embeddings", config.type_vocab_size, DataType::F32)?;
        let layers = (0..config.num_hidden_layers).map(|index| loader.layer(index));
        Ok(Self {
            heads,
            wide: config.intermediate_size,
            // Only a product of bf16 needs its input in bf16, and the norms are faster in f32.
            state_type: precision.weight_type(),
            words: table("word_embeddings", config.vocab_size, precision.data_type())?,
            positions: Arithmetic::add().apply(positions, types.select(0, 0)?)?,
            norm: loader.norm("embeddings")?,
            layers: layers.collect::<Result<_>>()?,
            recycler: Recycler::new(),
        })
    }

    /// Runs the sentences as one batch, padded to `len` tokens. `pool` gets the vectors of each
    /// sentence's own tokens, one after another, and makes its result from them.
    pub fn encode<T>(
        &self,
        sentences: &[Vec<u32>],
        len: usize,
        pool: impl Fn(&[f32]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let width = self.words.dims()[1];
        ensure!(sentences.iter().all(|tokens| tokens.len() <= len), "a sentence is too long");
        self.recycler.run(|| {
            let states = self.forward(sentences, len)?;
            let padded = zip(sentences, states.as_slice::<f32>()?.chunks(len * width));
            padded.map(|(tokens, states)| pool(&states[..tokens.len() * width])).collect()
        })
    }

    fn forward(&self, sentences: &[Vec<u32>], len: usize) -> Result<Tensor> {
        let count = sentences.len();
        let mut padded = vec![0; count * len];
        for (index, tokens) in sentences.iter().enumerate() {
            padded[index * len..][..tokens.len()].copy_from_slice(tokens);
        }
        let mut buffers = self.buffers(count, len)?;
        let x = &mut buffers.states;
        Embedding::new()
            .forward(TensorRef::new(&padded, &[count, len])?, &self.words, &mut *x)
            .context("the model lacks one of the tokenizer's tokens")?;
        let positions = self.positions.narrow(0, 0, len).context("a sentence is too long")?;
        Arithmetic::add().forward_in_place(x, positions)?;
        self.norm.operator().forward_in_place(x)?;
        lap("embeddings");

        let lengths = Vec::from_iter(sentences.iter().map(|tokens| tokens.len() as u32));
        for layer in &self.layers {
            layer.attend(&mut buffers, &lengths, self.heads)?;
            layer.feed_forward(&mut buffers)?;
        }
        let x = buffers.states;
        Ok(if x.data_type() == DataType::F32 { x } else { x.to_type(DataType::F32)? })
    }

    fn buffers(&self, count: usize, len: usize) -> onednn::Result<Buffers> {
        let (width, inner_type) = (self.words.dims()[1], self.words.data_type());
        let tokens_of = |width, data_type| Tensor::zeros(&[count, len, width], data_type);
        Ok(Buffers {
            states: tokens_of(width, self.state_type)?,
            mixed: tokens_of(width, self.state_type)?,
            query_key_value: tokens_of(3 * width, inner_type)?,
            attended: tokens_of(width, inner_type)?,
            wide: tokens_of(self.wide, inner_type)?,
        })
    }
}

impl Layer {
    fn attend(&self, buffers: &mut Buffers, lengths: &[u32], heads: usize) -> onednn::Result<()> {
        let Buffers { states, mixed, query_key_value: joined, attended, .. } = buffers;
        let (count, len, head_width) =
            (states.dims()[0], states.dims()[1], states.dims()[2] / heads);
        let Self { query_key_value, mixing, .. } = self;
        query_key_value.operator().forward(&*states, &query_key_value.weights, &mut *joined)?;
        let joined = joined.reshape(&[count, len, 3, heads, head_width])?;
        // Each of these views has the dims `[count, heads, len, head_width]`.
        let part = |index| joined.select(2, index)?.transpose(1, 2);
        let (query, key, value) = (part(0)?, part(1)?, part(2)?);
        lap("query, key, value");

        let by_head = attended.view_mut().reshape(&[count, len, heads, head_width])?;
        Attention::new().lengths(lengths).forward(query, key, value, by_head.transpose(1, 2)?)?;
        lap("attention");
        mixing.operator().residual(&*states).forward(&*attended, &mixing.weights, &mut *mixed)?;
        lap("mixing, residual");
        self.attention_norm.operator().forward_in_place(mixed)?;
        lap("layer norm");
        Ok(())
    }

    fn feed_forward(
        &self,
        Buffers { states, mixed, wide, .. }: &mut Buffers,
    ) -> onednn::Result<()> {
        let Self { widening, narrowing, .. } = self;
        widening.operator().activation(Activation::Gelu).forward(
            &*mixed,
            &widening.weights,
            &mut *wide,
        )?;
        lap("widening, gelu");
        narrowing.operator().residual(&*mixed).forward(&*wide, &narrowing.weights, &mut *states)?;
        lap("narrowing, residual");
        self.output_norm.operator().forward_in_place(states)?;
        lap("layer norm");
        Ok(())
    }
}

impl Dense {
    fn operator(&self) -> Linear<'_> {
        Linear::new().bias(&self.bias)
    }
}

impl Norm {
    fn operator(&self) -> LayerNorm<'_> {
        LayerNorm::new(self.epsilon).scale(&self.scale).shift(&self.shift)
    }
}

/// Makes layers of a checkpoint's tensors.
struct Loader<'a> {
    config: &'a Config,
    weights: &'a Weights,
    precision: Precision,
    staging: Recycler,
}

impl Loader<'_> {
    fn layer(&self, index: usize) -> Result<Layer> {
        let (width, wide) = (self.config.hidden_size, self.config.intermediate_size);
        let name = |part: &str| format!("encoder.layer.{index}.{part}");
        let attention = ["query", "key", "value"].map(|part| name("attention.self.") + part);
        Ok(Layer {
            query_key_value: self.dense(&attention, width, width)?,
            mixing: self.dense(&[name("attention.output.dense")], width, width)?,
            attention_norm: self.norm(&name("attention.output"))?,
            widening: self.dense(&[name("intermediate.dense")], width, wide)?,
            narrowing: self.dense(&[name("output.dense")], wide, width)?,
            output_norm: self.norm(&name("output"))?,
        })
    }

    /// Joins linear layers that read the same input into one.
    fn dense(&self, names: &[String], inputs: usize, outputs: usize) -> Result<Dense> {
        let joined = |part: &str, dims: &[usize], data_type| {
            let parts =
                names.iter().map(|name| self.tensor(&format!("{name}.{part}"), dims, data_type));
            anyhow::Ok(Concat::new(0).apply(&parts.collect::<Result<Vec<_>>>()?)?)
        };
        let read = || joined("weight", &[outputs, inputs], self.precision.weight_type());
        let weights = Matrix::packed(read, self.precision.quantization(), &self.staging)?;
        Ok(Dense { weights, bias: joined("bias", &[outputs], DataType::F32)? })
    }

    fn norm(&self, name: &str) -> Result<Norm> {
        let get = |part| {
            self.tensor(
                &format!("{name}.LayerNorm.{part}"),
                &[self.config.hidden_size],
                DataType::F32,
            )
        };
        Ok(Norm { epsilon: self.config.layer_norm_eps, scale: get("weight")?, shift: get("bias")? })
    }

    fn tensor(&self, name: &str, dims: &[usize], data_type: DataType) -> Result<Tensor> {
        let has = |name: &str| self.weights.dims(name).is_some();
        // A checkpoint that was saved with a head, such as BERT's own, has the encoder under `bert`.
        let prefix = if has("bert.embeddings.word_embeddings.weight") { "bert." } else { "" };
        let name = format!("{prefix}{name}");
        // Checkpoints that came from TensorFlow call a norm's weight gamma, and its bias beta.
        let old_name = name.replace(".weight", ".gamma").replace(".bias", ".beta");
        self.weights.get_as(if has(&old_name) { &old_name } else { &name }, dims, data_type)
    }
}
