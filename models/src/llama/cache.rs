//! What a decoder keeps of the text so far.

use anyhow::{Context, Result};
use onednn::{DataType, Tensor};

use super::Config;

/// The keys and values of one text. All of its memory is taken at the start.
pub struct Cache {
    /// Each layer's heads of keys and then of values, as `[1, 2 * key_heads, capacity, head_width]`.
    pub(super) layers: Vec<Tensor>,
    /// The rotary tables have a row for each position.
    pub(super) cos: Tensor,
    pub(super) sin: Tensor,
    pub(super) len: usize,
}

impl Cache {
    pub(super) fn new(config: &Config, capacity: usize, data_type: DataType) -> Result<Self> {
        let dims = [1, 2 * config.key_heads, capacity, config.head_width];
        let layers = (0..config.layers).map(|_| Tensor::zeros(&dims, data_type));
        let layers = layers.collect::<Result<_, _>>();
        let layers = layers.with_context(|| format!("cannot make a cache of {capacity} tokens"))?;
        let (cos, sin) = config.positions.tables(capacity, config.head_width)?;
        Ok(Self { layers, cos, sin, len: 0 })
    }

    /// The number of tokens that still fit.
    pub fn room(&self) -> usize {
        self.cos.dims()[0] - self.len
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}
