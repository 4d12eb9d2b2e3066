//! A BERT encoder that makes one vector of each sentence. Heads are views, so nothing is transposed.

use anyhow::{Context, Result, ensure};
use onednn::{
    Activation, Arithmetic, Concat, LayerNorm, Linear, Matmul, PackedWeights, Recycler, RmsNorm,
    Softmax, Tensor, TensorRef,
};
use serde::Deserialize;

use crate::checkpoint::{Checkpoint, Weights};
use crate::profile::lap;

pub const HUB_NAME: &str = "sentence-transformers/all-MiniLM-L6-v2";

#[derive(Clone, Copy, Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    layer_norm_eps: f64,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        checkpoint.config(&[
            ("model_type", "bert"),
            ("hidden_act", "gelu"),
            ("position_embedding_type", "absolute"),
            ("is_decoder", "false"),
        ])
    }
}

pub struct MiniLm {
    config: Config,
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
    pub fn load(config: Config, weights: &Weights) -> Result<Self> {
        let Config {
            hidden_size: width, intermediate_size: wide, num_attention_heads: heads, ..
        } = config;
        ensure!(
            width > 0 && width.is_multiple_of(heads),
            "{heads} heads cannot share {width} features"
        );
        let weight = |name: &str, dims: &[usize]| weights.get(&format!("{name}.weight"), dims);
        let bias = |name: &str, len| weights.get(&format!("{name}.bias"), &[len]);
        let norm = |name: String| {
            let name = name + ".LayerNorm";
            anyhow::Ok(Norm(config.layer_norm_eps, weight(&name, &[width])?, bias(&name, width)?))
        };
        // Several layers on one input become one.
        let dense = |names: &[String], dims: [usize; 2]| {
            let joined = |get: &dyn Fn(&String) -> Result<Tensor>| {
                anyhow::Ok(Concat::new(0).of(&names.iter().map(get).collect::<Result<Vec<_>>>()?)?)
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
            config,
            words: table("word", config.vocab_size)?,
            positions: Arithmetic::add().of(positions, types.view().narrow(0, 0, 1)?)?,
            norm: norm("embeddings".into())?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            recycler: Recycler::new(),
        })
    }

    /// A row of length 1 for each list of tokens. They run as one batch, padded to the longest.
    pub fn embed(&self, sentences: &[Vec<u32>]) -> Result<Tensor> {
        self.recycler.run(|| self.forward(sentences))
    }

    fn forward(&self, sentences: &[Vec<u32>]) -> Result<Tensor> {
        let (count, width) = (sentences.len(), self.config.hidden_size);
        let longest = sentences.iter().map(Vec::len).max().unwrap_or(0);
        let (mut x, mut is_token) =
            (vec![0.0; count * longest * width], vec![0.0_f32; count * longest]);
        let words = self.words.as_slice::<f32>()?.chunks(width);
        for (index, tokens) in sentences.iter().enumerate() {
            for (row, &token) in (index * longest..).zip(tokens) {
                let word = words.clone().nth(token as usize);
                let word = word.with_context(|| format!("the model has no token {token}"))?;
                x[row * width..][..width].copy_from_slice(word);
                is_token[row] = 1.0;
            }
        }
        let positions =
            self.positions.view().narrow(0, 0, longest).context("a sentence is too long")?;
        let x = Arithmetic::add().of(Tensor::from_vec(x, &[count, longest, width])?, positions)?;
        let mut x = self.norm.operator().of(x)?;
        lap("embeddings");

        let lengths = Vec::from_iter(sentences.iter().map(|tokens| tokens.len() as i64));
        let lengths = TensorRef::new(&lengths, &[count, 1, 1])?;
        for layer in &self.layers {
            x = layer.apply(&x, &lengths, self.config.num_attention_heads)?;
        }
        // The sum has the direction of the mean, and an RMS norm leaves a length of √width.
        let sums = Matmul::new().of(Tensor::from_vec(is_token, &[count, 1, longest])?, x)?;
        let normed = RmsNorm::new(1e-24).of(sums.view().reshape(&[count, width])?)?;
        Ok(Arithmetic::divide().of(normed, (width as f32).sqrt())?)
    }
}

impl Layer {
    fn apply(&self, x: &Tensor, lengths: &TensorRef, heads: usize) -> onednn::Result<Tensor> {
        let (count, len, width) = (x.dims()[0], x.dims()[1], x.dims()[2]);
        let (by_head, heads_first) = ([count, len, heads, width / heads], [0, 2, 1, 3]);
        let joined = self.query_key_value.operator().of(x, &self.query_key_value.0)?;
        let part = |index| {
            joined.view().narrow(2, index * width, width)?.reshape(&by_head)?.permute(&heads_first)
        };
        lap("query, key, value");

        let mut scores = Matmul::new().of(part(0)?, part(1)?.permute(&[0, 1, 3, 2])?)?;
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
            self.widening.operator().activation(Activation::Gelu).of(&x, &self.widening.0)?;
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
    let mut y = dense.operator().residual(residual).of(x, &dense.0)?;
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
