//! What one thread reuses from one execution to the next.

use std::fmt;

use super::Engine;
use crate::Result;
use crate::tensor::buffer::Buffer;

/// Where primitives run, one at a time. An execution is over when its call returns.
///
/// A stream owns the scratchpad, which grows to the largest that a primitive has asked for and is
/// freed with the stream. Give each thread a stream of its own.
pub struct Stream {
    engine: Engine,
    pub(super) scratchpad: Buffer,
    /// The exposed address of each operand of the execution under way.
    pub(super) addresses: Vec<Option<usize>>,
}

impl Stream {
    /// A stream with an empty scratchpad.
    pub fn new(engine: Engine) -> Result<Self> {
        Ok(Self { engine, scratchpad: Buffer::EMPTY, addresses: Vec::new() })
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("engine", &self.engine)
            .field("scratchpad_size", &self.scratchpad.len())
            .finish()
    }
}
