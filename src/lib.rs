//! Neural-network operators for the CPU, forward and backward, on [oneDNN](https://uxlfoundation.github.io/oneDNN/).
//!
//! ```
//! use onednn::{Softmax, Tensor};
//!
//! let logits = Tensor::from_vec(vec![1.0_f32; 8], &[2, 4])?;
//! let probabilities = Softmax::new(-1).apply(&logits)?;
//! assert_eq!(probabilities.as_slice::<f32>()?, [0.25; 8]);
//! # Ok::<(), onednn::Error>(())
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | describe data | [`TensorRef`], [`TensorMut`], [`Tensor`], [`Layout`], [`Recycler`] |
//! | pass it to an operator | [`Input`], [`InputMut`], [`Setting`] |
//! | compute | [`Softmax`], [`Activation`], [`Prelu`], [`Arithmetic`], [`CrossEntropy`], [`Concat`], [`Split`], [`Sum`], [`Reorder`] |
//! | run a network's other layers | [the feature `layers`](#the-feature-layers) |
//! | overwrite, accumulate or skip a result | [`Output`] |
//! | choose the backend, the threads and the cache | [`Context`] |
//! | choose an operator at run time | [`Operator`] |
//! | prepare a call, or ask what it runs | [`Plan`] |
//! | use oneDNN's primitives directly | [`primitive`] |
//!
//! Every check comes before the first write, so a call that returns an [`Error`] has left its
//! outputs as they were. The exception is [`Error::Library`], a failure inside oneDNN.
//!
//! Unoptimised, this crate's vector kernels are hundreds of times slower. For debug builds, add to
//! your `Cargo.toml`:
//!
//! ```toml
//! [profile.dev.package.onednn]
//! opt-level = 2
//! debug = false # without these three, it takes minutes longer to compile
//! debug-assertions = false
//! incremental = false
//! ```
//!
//! # The feature `layers`
//!
//! It adds the layers below, seven more activations, and oneDNN's primitives for layers. They are
//! fastest on channels-last images and `PackedWeights`.
//!
//! | for | layers |
//! | --- | --- |
//! | any network | `Matmul`, `Linear`, `Convolution`, `Pooling`, `BatchNorm`, `LayerNorm`, `RmsNorm`, `Reduce`, `Select` |
//! | images | `TransposedConvolution`, `GroupNorm`, `Resize`, `Pad` |
//! | transformers | `Attention`, `Rotary`, `Embedding`, `TopK`, `ArgMax`, `Dropout` |
//! | int8 and int4 | `Quantization`, `Scale`, `Quantize`, `Dequantize` |
//!
//! # The feature `ndarray`
//!
//! [`TensorRef`] and [`TensorMut`] convert to and from the views of `ndarray` 0.17 with
//! [`TryFrom`], and copy nothing. A [`Tensor`] converts into an `Array`. The feature will always
//! mean 0.17: a later version of `ndarray` gets a feature of its own.
//!
//! # Threads, and the features `rayon` and `openmp`
//!
//! Calls share workers of the crate's own, which sleep when there is nothing to do. With `rayon` they
//! run on the pool that the caller runs in, the global one, or that of `ContextBuilder::pool`. With
//! `openmp`, or an installed oneDNN, they run on OpenMP's threads. On each, a call may be made from
//! inside `par_iter`.
//!
//! # The feature `tracing`
//!
//! Each miss and each eviction in [`CacheStats`] is an event, `plan built` or `plan evicted`, at the
//! level `DEBUG` and with the target `onednn::cache`. A hit emits nothing.
//!
//! | field | holds |
//! | --- | --- |
//! | `key` | the operator, the pass, the tensors and the thread count, for people to read |
//! | `implementation` | [`Plan::implementation`] |
//! | `reason` | [`Plan::reason`] |
//! | `cause`, of an eviction | `capacity`; `memory`, if the plans are too large together; or `replaced`, as when two threads build one plan |
//!
//! No lock is held during an event, so a subscriber may call this crate.
//!
//! ```
//! use onednn::{Softmax, TensorRef};
//!
//! tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).init();
//! Softmax::new(-1).apply(&TensorRef::new(&[0.0_f32; 20], &[2, 10])?)?; // prints "plan built"
//! # Ok::<(), onednn::Error>(())
//! ```
#![deny(unsafe_code)]

mod by_key;
mod context;
mod error;
mod kernel;
mod ops;
mod plan;
pub mod primitive;
mod runtime;
mod tensor;

/// Runs the snippets of the manual as doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/operators.md")]
#[doc = include_str!("../docs/memory-formats.md")]
#[doc = include_str!("../docs/contexts.md")]
#[cfg_attr(feature = "layers", doc = include_str!("../docs/layers.md"))]
#[cfg_attr(feature = "layers", doc = include_str!("../docs/images.md"))]
#[cfg_attr(feature = "layers", doc = include_str!("../docs/transformers.md"))]
#[cfg_attr(feature = "layers", doc = include_str!("../docs/low-precision.md"))]
#[cfg_attr(feature = "layers", doc = include_str!("../docs/tutorial.md"))]
#[cfg_attr(feature = "ndarray", doc = include_str!("../docs/ndarray.md"))]
#[cfg_attr(all(feature = "rayon", not(onednn_installed)), doc = include_str!("../docs/threads.md"))]
struct Manual;

pub use context::{CacheStats, Context, ContextBuilder};
pub use error::{Error, Result};
pub use half::{bf16, f16};
#[cfg(feature = "layers")]
pub use ops::layers::*;
pub use ops::{
    Activation, ActivationIn, Arithmetic, Concat, CrossEntropy, HeldTensor, Names, Operator, Pass,
    Plan, Prelu, Reorder, Signature, Softmax, Split, Sum,
};
pub use plan::Backend;
pub use tensor::{
    Block, DataType, Element, Format, Input, InputMut, IntoLayout, Layout, MAX_RANK, Output,
    Position, Recycler, Setting, Tensor, TensorMut, TensorRef,
};
