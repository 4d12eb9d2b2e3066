//! A decoder of Llama's shape, which gives the logits of the next token.

mod cache;
mod config;
mod positions;

use std::iter::zip;

use anyhow::{Result, ensure};
use onednn::{
    Activation, Arithmetic, Attention, DataType, Embedding, Format, Linear, Quantization, Recycler,
    Reorder, RmsNorm, Rotary, Tensor, TensorMut, TensorRef,
};

pub use self::cache::Cache;
pub use self::config::Config;
use crate::checkpoint::Published;
use crate::precision::{Matrix, Precision};
use crate::profile::lap;
use crate::weights::Weights;

pub const PUBLISHED: Published = Published {
    name: "HuggingFaceTB/SmolLM2-135M-Instruct",
    optional_files: &["generation_config.json", "special_tokens_map.json", "tokenizer_config.json"],
};

/// The most tokens that run together. A longer prompt therefore needs no larger buffers.
pub const CHUNK: usize = 512;

pub struct Llama {
    config: Config,
    precision: Precision,
    words: Matrix,
    layers: Vec<Layer>,
    norm: Tensor,
    /// A model without a head of its own uses `words` for it.
    head: Option<Matrix>,
    recycler: Recycler,
}

struct Layer {
    attention_norm: Tensor,
    query_key_value: Matrix,
    mixing: Matrix,
    feed_forward_norm: Tensor,
    gate_up: Matrix,
    down: Matrix,
}

/// What all layers work in, with a row for each token.
struct Buffers {
    /// Each layer adds to these. They are in f32 at any precision, or small terms would be lost.
    states: Tensor,
    normed: Tensor,
    query_key_value: Tensor,
    attended: Tensor,
    gate_up: Tensor,
    gated: Tensor,
}

impl Llama {
    pub fn load(config: &Config, weights: &Weights, precision: Precision) -> Result<Self> {
        let dims = [config.vocabulary, config.width];
        // The head keeps 8 bits beside layers of 4, since its errors reach the logits undiluted.
        let quantization = precision.quantization().and(Some(Quantization::Int8));
        let table = |name| {
            let read = || weights.get_as(name, &dims, precision.data_type());
            match quantization {
                // An embedding reads rows of floats only from a plain table.
                None => Ok(Matrix::Plain(read()?.into())),
                Some(_) => Matrix::packed(read, quantization, &Recycler::new()),
            }
        };
        let has_head = !config.is_tied || weights.dims("lm_head.weight").is_some();
        let head = has_head.then(|| table("lm_head.weight"));
        let staging = Recycler::new();
        let layers = (0..config.layers)
            .map(|index| Layer::load(index, config, weights, precision, &staging));
        Ok(Self {
            config: config.clone(),
            precision,
            head: head.transpose()?,
            words: table("model.embed_tokens.weight")?,
            layers: layers.collect::<Result<_>>()?,
            norm: weights.get("model.norm.weight", &[config.width])?,
            recycler: Recycler::new(),
        })
    }

    /// An empty cache for a text of up to `capacity` tokens.
    pub fn cache(&self, capacity: usize) -> Result<Cache> {
        Cache::new(&self.config, capacity, self.precision.data_type())
    }

    /// The bytes of the matrices that are read for each token.
    pub fn bytes_per_token(&self) -> usize {
        let matrices = self
            .layers
            .iter()
            .flat_map(|it| [&it.query_key_value, &it.mixing, &it.gate_up, &it.down]);
        matrices.chain([self.head()]).map(Matrix::size).sum()
    }

    /// Appends the tokens to the text in the cache, and returns the f32 logits of the one to follow.
    pub fn logits(&self, tokens: &[u32], cache: &mut Cache) -> Result<Tensor> {
        let (count, room) = (tokens.len(), cache.room());
        ensure!(count > 0, "there is no token to run");
        ensure!(count <= room, "the cache has room for {room} tokens, not {count}");
        // The logits are made outside the recycler, or they would leave with one of its buffers.
        let mut logits = Tensor::zeros(&[self.config.vocabulary], DataType::F32)?;
        self.recycler.run(|| {
            let (earlier, last) = tokens.split_at((count - 1) / CHUNK * CHUNK);
            for chunk in earlier.chunks(CHUNK) {
                self.last_state(chunk, cache)?;
            }
            let mut state = self.last_state(last, cache)?;
            RmsNorm::new(self.config.epsilon).scale(&self.norm).forward_in_place(&mut state)?;
            Linear::new().forward(state.select(0, 0)?, self.head(), &mut logits)
        })?;
        lap("head");
        Ok(logits)
    }

    fn head(&self) -> &Matrix {
        self.head.as_ref().unwrap_or(&self.words)
    }

    fn last_state(&self, tokens: &[u32], cache: &mut Cache) -> onednn::Result<Tensor> {
        let (config, start, len) = (&self.config, cache.len, tokens.len());
        let mut buffers = Buffers::new(config, len, self.precision.data_type())?;
        Embedding::new().forward(tokens, &self.words, &mut buffers.states)?;
        lap("embedding");
        let (cos, sin) = (cache.cos.narrow(0, start, len)?, cache.sin.narrow(0, start, len)?);
        for (number, (layer, cached)) in zip(1.., zip(&self.layers, &mut cache.layers)) {
            layer.project(
                config,
                cos,
                sin,
                cached.view_mut().narrow(2, start, len)?,
                &mut buffers,
            )?;
            // Once the last layer has the keys and values of the other tokens, nothing needs them.
            if number == self.layers.len() && len > 1 {
                buffers = buffers.of_last_token(config)?;
            }
            layer.attend(config, cached.narrow(2, 0, start + len)?, &mut buffers)?;
            layer.feed_forward(config, &mut buffers)?;
        }
        cache.len += len;
        Ok(buffers.states)
    }
}

impl Layer {
    fn load(
        index: usize,
        config: &Config,
        weights: &Weights,
        precision: Precision,
        staging: &Recycler,
    ) -> Result<Self> {
        let &Config { width, wide, heads, key_heads, head_width, .. } = config;
        let (queries, keys) = (heads * head_width, key_heads * head_width);
        let name = |part: &str| format!("model.layers.{index}.{part}.weight");
        // Linear layers that read the same input are joined into one.
        let linear = |parts: &[(&str, usize)], inputs| {
            let parts = Vec::from_iter(parts.iter().map(|&(part, outputs)| (name(part), outputs)));
            let read = || weights.stacked(&parts, inputs, precision.weight_type());
            Matrix::packed(read, precision.quantization(), staging)
        };
        let query_key_value =
            [("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)];
        Ok(Self {
            attention_norm: weights.get(&name("input_layernorm"), &[width])?,
            query_key_value: linear(&query_key_value, width)?,
            mixing: linear(&[("self_attn.o_proj", width)], queries)?,
            feed_forward_norm: weights.get(&name("post_attention_layernorm"), &[width])?,
            gate_up: linear(&[("mlp.gate_proj", wide), ("mlp.up_proj", wide)], width)?,
            down: linear(&[("mlp.down_proj", width)], wide)?,
        })
    }

    /// Computes the queries, and writes the keys and the values to their place in the cache.
    fn project(
        &self,
        &Config { heads, key_heads, head_width, epsilon, .. }: &Config,
        cos: TensorRef,
        sin: TensorRef,
        place: TensorMut,
        Buffers { states, normed, query_key_value, .. }: &mut Buffers,
    ) -> onednn::Result<()> {
        RmsNorm::new(epsilon).scale(&self.attention_norm).forward(&*states, &mut *normed)?;
        lap("rms norm");
        Linear::new().forward(&*normed, &self.query_key_value, &mut *query_key_value)?;
        lap("query, key, value");
        let mut all = by_head(query_key_value, head_width)?;
        let mut queries_keys = all.view_mut().narrow(1, 0, heads + key_heads)?;
        Rotary::halves().forward_in_place(&mut queries_keys, cos, sin)?;
        lap("rotary");
        Reorder::new().forward(all.narrow(1, heads, 2 * key_heads)?, place)?;
        lap("cache");
        Ok(())
    }

    /// The queries are those of the last tokens in `cached`.
    fn attend(
        &self,
        &Config { heads, key_heads, head_width, .. }: &Config,
        cached: TensorRef,
        Buffers { states, query_key_value, attended, .. }: &mut Buffers,
    ) -> onednn::Result<()> {
        let queries = by_head(query_key_value, head_width)?.narrow(1, 0, heads)?;
        let keys = cached.narrow(1, 0, key_heads)?;
        let values = cached.narrow(1, key_heads, key_heads)?;
        let attention = Attention::new().causal(keys.dims()[2] - queries.dims()[2]);
        attention.forward(queries, keys, values, by_head(attended, head_width)?)?;
        lap("attention");
        Linear::new().forward(&*attended, &self.mixing, states.accumulate())?;
        lap("mixing, residual");
        Ok(())
    }

    fn feed_forward(
        &self,
        &Config { wide, epsilon, .. }: &Config,
        Buffers { states, normed, gate_up, gated, .. }: &mut Buffers,
    ) -> onednn::Result<()> {
        RmsNorm::new(epsilon).scale(&self.feed_forward_norm).forward(&*states, &mut *normed)?;
        lap("rms norm");
        Linear::new().forward(&*normed, &self.gate_up, &mut *gate_up)?;
        lap("gate, up");
        Activation::Silu.forward(gate_up.narrow(1, 0, wide)?, &mut *gated)?;
        Arithmetic::multiply().forward_in_place(gated, gate_up.narrow(1, wide, wide)?)?;
        lap("silu, product");
        Linear::new().forward(&*gated, &self.down, states.accumulate())?;
        lap("down, residual");
        Ok(())
    }
}

impl Buffers {
    fn new(config: &Config, len: usize, data_type: DataType) -> onednn::Result<Self> {
        let &Config { width, wide, heads, key_heads, head_width, .. } = config;
        let rows_of = |columns| Tensor::zeros(&[len, columns], data_type);
        Ok(Self {
            states: Tensor::zeros(&[len, width], DataType::F32)?,
            normed: rows_of(width)?,
            query_key_value: rows_of((heads + 2 * key_heads) * head_width)?,
            attended: rows_of(heads * head_width)?,
            gate_up: rows_of(2 * wide)?,
            gated: rows_of(wide)?,
        })
    }

    fn of_last_token(&self, config: &Config) -> onednn::Result<Self> {
        let last = |rows: &Tensor| rows.narrow(0, rows.dims()[0] - 1, 1)?.to_format(Format::Plain);
        Ok(Self {
            states: last(&self.states)?,
            query_key_value: last(&self.query_key_value)?,
            ..Self::new(config, 1, self.normed.data_type())?
        })
    }
}

/// Views rows of heads as `[1, heads, len, head_width]`, so nothing is copied to transpose them.
fn by_head(rows: &mut Tensor, head_width: usize) -> onednn::Result<TensorMut<'_>> {
    let dims = [1, rows.dims()[0], rows.dims()[1] / head_width, head_width];
    rows.view_mut().reshape(&dims)?.transpose(1, 2)
}
