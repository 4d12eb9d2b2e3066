//! A BERT encoder that gives a vector for each token. Heads are views, so nothing is transposed.

use std::iter::zip;

use anyhow::{Context, Result, ensure};
use onednn::{
    Activation, Arithmetic, Concat, LayerNorm, Linear, Matmul, PackedWeights, Recycler, Softmax,
    Tensor, TensorRef,
};
use serde::Deserialize;

use crate::checkpoint::{Checkpoint, Published};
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
    words: Tensor,
    /// With the embedding of the first token type added.
    positions: Tensor,
    norm: Norm,
    layers: Vec<Layer>,
    recycler: Recycler,
}

struct Layer {
    query_key_value: Dense,
    mixing: (Dense, Norm),
    widening: Dense,
    narrowing: (Dense, Norm),
}

struct Dense(PackedWeights, Tensor);

struct Norm(f64, Tensor, Tensor);

impl MiniLm {
    pub fn load(config: &Config, weights: &Weights) -> Result<Self> {
        let Config {
            hidden_size: width, intermediate_size: wide, num_attention_heads: heads, ..
        } = *config;
        ensure!(
            width > 0 && width.is_multiple_of(heads),
            "{heads} heads cannot share {width} features"
        );
        // A checkpoint that was saved with a head, such as BERT's own, has the encoder under `bert`.
        let has_head = weights.dims("bert.embeddings.word_embeddings.weight").is_some();
        let prefix = if has_head { "bert." } else { "" };
        // Checkpoints that came from TensorFlow call a norm's weight gamma, and its bias beta.
        let tensor = |name: &str, parts: [&str; 2], dims: &[usize]| {
            let [new, old] = parts.map(|part| format!("{prefix}{name}.{part}"));
            weights.get(if weights.dims(&old).is_some() { &old } else { &new }, dims)
        };
        let weight = |name: &str, dims: &[usize]| tensor(name, ["weight", "gamma"], dims);
        let bias = |name: &str, len| tensor(name, ["bias", "beta"], &[len]);
        let norm = |name: String| {
            let name = name + ".LayerNorm";
            anyhow::Ok(Norm(config.layer_norm_eps, weight(&name, &[width])?, bias(&name, width)?))
        };
        // Several layers on one input become one.
        let dense = |names: &[String], dims: [usize; 2]| {
            let joined = |get: &dyn Fn(&String) -> Result<Tensor>| {
                anyhow::Ok(Concat::new(0).apply(&names.iter().map(get).collect::<Result<Vec<_>>>()?)?)
            };
            let weights = PackedWeights::new(&joined(&|name| weight(name, &dims))?.view())?;
            anyhow::Ok(Dense(weights, joined(&|name| bias(name, dims[0]))?))
        };
        let layer = |index| {
            let name = |part: &str| format!("encoder.layer.{index}.{part}");
            let attention = ["query", "key", "value"].map(|part| name("attention.self.") + part);
            anyhow::Ok(Layer {
                query_key_value: dense(&attention, [width, width])?,
                mixing: (
                    dense(&[name("attention.output.dense")], [width, width])?,
                    norm(name("attention.output"))?,
                ),
                widening: dense(&[name("intermediate.dense")], [wide, width])?,
                narrowing: (dense(&[name("output.dense")], [width, wide])?, norm(name("output"))?),
            })
        };
        let table = |name, rows| weight(&format!("embeddings.{name}_embeddings"), &[rows, width]);
        let positions = table("position", config.max_position_embeddings)?;
        let types = table("token_type", config.type_vocab_size)?;
        Ok(Self {
            heads,
            words: table("word", config.vocab_size)?,
            positions: Arithmetic::add().apply(positions, types.view().narrow(0, 0, 1)?)?,
            norm: norm("embeddings".into())?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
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
        let (count, width) = (sentences.len(), self.words.dims()[1]);
        let mut x = vec![0.0; count * len * width];
        let words = self.words.as_slice::<f32>()?.chunks(width);
        for (index, tokens) in sentences.iter().enumerate() {
            for (row, &token) in (index * len..).zip(tokens) {
                let word = words.clone().nth(token as usize);
                let word = word.with_context(|| format!("the model has no token {token}"))?;
                x[row * width..][..width].copy_from_slice(word);
            }
        }
        let positions =
            self.positions.view().narrow(0, 0, len).context("a sentence is too long")?;
        let x = Arithmetic::add().apply(Tensor::from_vec(x, &[count, len, width])?, positions)?;
        let mut x = self.norm.operator().apply(x)?;
        lap("embeddings");

        let lengths = Vec::from_iter(sentences.iter().map(|tokens| tokens.len() as i64));
        let lengths = TensorRef::new(&lengths, &[count, 1, 1])?;
        for layer in &self.layers {
            x = layer.apply(&x, &lengths, self.heads)?;
        }
        Ok(x)
    }
}

impl Layer {
    fn apply(&self, x: &Tensor, lengths: &TensorRef, heads: usize) -> onednn::Result<Tensor> {
        let (count, len, width) = (x.dims()[0], x.dims()[1], x.dims()[2]);
        let (by_head, heads_first) = ([count, len, heads, width / heads], [0, 2, 1, 3]);
        let joined = self.query_key_value.operator().apply(x, &self.query_key_value.0)?;
        let part = |index| {
            joined.view().narrow(2, index * width, width)?.reshape(&by_head)?.permute(&heads_first)
        };
        lap("query, key, value");

        let mut scores = Matmul::new().apply(part(0)?, part(1)?.permute(&[0, 1, 3, 2])?)?;
        lap("attention scores");
        let softmax = Softmax::new(-1).temperature((by_head[3] as f64).sqrt());
        softmax.lengths(lengths).forward_in_place(&mut scores.view_mut())?;
        lap("softmax");
        let mut mixed = Tensor::zeros(*x.layout(), x.data_type())?;
        let heads_of_mixed = mixed.view_mut().reshape(&by_head)?.permute(&heads_first)?;
        Matmul::new().forward(&scores.view(), part(2)?, heads_of_mixed)?;
        lap("attention values");

        let x = add_and_normalise(&self.mixing, &mixed, x, "mixing, residual")?;
        let wide =
            self.widening.operator().activation(Activation::Gelu).apply(&x, &self.widening.0)?;
        lap("widening, gelu");
        add_and_normalise(&self.narrowing, &wide, &x, "narrowing, residual")
    }
}

fn add_and_normalise(
    (dense, norm): &(Dense, Norm),
    x: &Tensor,
    residual: &Tensor,
    name: &'static str,
) -> onednn::Result<Tensor> {
    let mut y = dense.operator().residual(residual).apply(x, &dense.0)?;
    lap(name);
    norm.operator().forward_in_place(&mut y.view_mut())?;
    lap("layer norm");
    Ok(y)
}

impl Dense {
    fn operator(&self) -> Linear<'_> {
        Linear::new().bias(&self.1)
    }
}

impl Norm {
    fn operator(&self) -> LayerNorm<'_> {
        LayerNorm::new(self.0).scale(&self.1).shift(&self.2)
    }
}
