//! Steps that are oneDNN primitives.

use std::fmt::Display;

use super::builder::{Builder, TILE};
use super::nest::Nest;
use super::place::{Place, dense_strides};
use super::program::Work;
use super::stage::{Outputs, Stage};
use crate::context::{Pool, create_primitive};
use crate::primitive::{MemoryDesc, Operation, Primitive};
use crate::{DataType, Error, Result};

/// oneDNN keeps some sizes and offsets in 32-bit integers.
pub(super) const MAX_SPAN: usize = i32::MAX as usize;

/// A dense run of this many elements repays a call of its own, and is then not copied.
const MIN_RUN: usize = 1024;

/// Each primitive may hold mappings for its code, of which a process gets only so many.
const MAX_PRIMITIVES: usize = 4096;

/// The error for a combination that oneDNN lacks.
pub(crate) fn not_on_library(what: impl Display) -> Error {
    Error::unsupported(format_args!("on `Backend::OneDnn`, {what}"), "`Backend::Auto` runs it")
}

impl Place {
    /// Whether a primitive can take this place as it is.
    pub(crate) fn suits_library(&self, dims: &[usize]) -> bool {
        self.data_type == DataType::F32 && !self.accumulate && self.is_dense(dims)
    }
}

impl Nest {
    /// Whether one primitive can take the whole nest as it is.
    pub(crate) fn suits_library(&self) -> bool {
        self.places
            .iter()
            .all(|place| place.suits_library(&self.dims) && place.span(&self.dims) <= MAX_SPAN)
    }

    /// Whether primitives can take the tensors of an element-wise nest with no copy.
    pub(crate) fn boxes_suit_library(&self) -> bool {
        let mut padded = self.clone();
        padded.cover_padding();
        padded.boxes().iter().all(Self::suits_library)
    }
}

/// Describes a row-major tensor.
pub(crate) fn dense_desc(dims: &[usize], data_type: DataType) -> Result<MemoryDesc> {
    MemoryDesc::strided(dims, data_type, &dense_strides(dims))
}

impl<'a> Builder<'a> {
    /// Runs primitives that need dense f32 operands on one box: on all of it where it is that
    /// already, or else tile by tile. The first place is the output.
    pub(crate) fn on_dense(
        &mut self,
        nest: Nest,
        body: impl Fn(&mut Stage<'_, 'a>, Nest) -> Result<()>,
    ) -> Result<()> {
        if nest.suits_library() {
            return self.whole(nest, body);
        }
        let run = nest.places.iter().map(|place| place.dense_run(&nest.dims)).min().unwrap_or(0);
        let budget = if run >= MIN_RUN { run.min(TILE) } else { TILE };
        self.tiled(nest, budget, |stage, tile| {
            stage.staged(
                tile,
                Outputs::First,
                |place, dims| (!place.suits_library(dims)).then_some(DataType::F32),
                &body,
            )
        })
    }
}

impl Stage<'_, '_> {
    /// Adds a primitive, whose arguments are the nest's places in the order of the operation's own.
    pub(crate) fn primitive(&mut self, nest: &Nest, operation: Operation) -> Result<()> {
        let primitive = self.create(operation).map_err(|error| match error {
            Error::Unsupported { what, .. } => not_on_library(what),
            other => other,
        })?;
        self.name(primitive.desc().implementation().to_owned().into());
        let scratchpad_size = primitive.desc().scratchpad_size();
        let scratchpad = self.local(DataType::U8, &[scratchpad_size]);
        let sizes: Vec<_> = primitive.argument_sizes().chain([scratchpad_size]).collect();
        assert_eq!(sizes.len(), nest.places.len() + 1);
        self.push(
            Work::Primitive(primitive),
            &nest.loops,
            nest.places.iter().chain([&scratchpad]).zip(sizes),
        );
        Ok(())
    }

    /// Equal operations share a primitive, which keeps a concat of many parts cheap to plan.
    fn create(&mut self, operation: Operation) -> Result<Primitive> {
        let key = (operation, self.threads);
        if let Some(primitive) = self.builder.primitives.get(&key) {
            return Ok(primitive.clone());
        }
        if self.builder.primitives.len() == MAX_PRIMITIVES {
            let what = format_args!("a call that needs over {MAX_PRIMITIVES} different primitives");
            return Err(Error::unsupported(what, "take its tensors in groups"));
        }
        let primitive = create_primitive(&key.0, self.threads, Pool::default())?;
        self.builder.primitives.insert(key, primitive.clone());
        Ok(primitive)
    }
}
