//! oneDNN's own programming model, made safe.
//!
//! Use it for what the one-call API does not offer: any eltwise or binary function, fused
//! post-ops, scales, and layouts that oneDNN chooses.
//!
//! ```
//! use onednn::DataType::F32;
//! use onednn::primitive::{
//!     Argument, Engine, FormatTag, Memory, MemoryDesc, Operation, Primitive, PrimitiveDesc, Role,
//!     SoftmaxAlgorithm, Stream,
//! };
//!
//! // 1. Describe the tensors, and the operation on them.
//! let src = MemoryDesc::new(&[2, 2], F32, FormatTag::AB)?;
//! let dst = MemoryDesc::new(&[2, 2], F32, FormatTag::ANY)?;
//! let operation = Operation::softmax_forward(SoftmaxAlgorithm::Accurate, &src, &dst, 1);
//!
//! // 2. Have it checked, and its code generated. This is slow: keep the primitive.
//! let engine = Engine::cpu()?;
//! let desc = PrimitiveDesc::new(engine, &operation)?;
//! let softmax = Primitive::new(&desc)?;
//!
//! // 3. Borrow or allocate buffers, in the layouts that were chosen.
//! let logits = Memory::borrowed(&[1.0, 1.0, 0.0, f32::NEG_INFINITY], &src)?;
//! let mut probabilities = Memory::zeros(desc.desc(Role::Dst).unwrap())?;
//!
//! // 4. Execute, as often as needed.
//! let mut stream = Stream::new(engine)?;
//! softmax.execute(
//!     &mut stream,
//!     [
//!         Argument::input(Role::Src(0), &logits),
//!         Argument::output(Role::Dst, &mut probabilities),
//!     ],
//! )?;
//! assert_eq!(probabilities.as_slice::<f32>()?, [0.5, 0.5, 1.0, 0.0]);
//! # Ok::<(), onednn::Error>(())
//! ```
//!
//! oneDNN trusts its caller with sizes, types, layouts and aliasing. Here a [`Memory`] checks its
//! buffer against its descriptor, [`PrimitiveDesc::new`] refuses what oneDNN would get wrong,
//! [`Primitive::execute`] compares each argument with what the primitive expects, and the borrow
//! checker keeps outputs apart.

mod argument;
mod bound_call;
mod create;
mod engine;
mod execute;
mod ffi;
mod footprint;
mod memory;
mod operation;
mod primitive_desc;
mod stream;

pub use argument::Argument;
pub use engine::Engine;
pub use execute::Primitive;
#[cfg(feature = "layers")]
pub(crate) use memory::MemoryLayout;
pub use memory::{FormatTag, Memory, MemoryDesc};
pub(crate) use operation::CopyFault;
pub use operation::{Attributes, Binary, Eltwise, Operation, PostOp, Role, SoftmaxAlgorithm};
#[cfg(feature = "layers")]
pub use operation::{
    Granularity, Lrn, Normalization, PoolingAlgorithm, Reduction, ResamplingAlgorithm, Window,
};
#[cfg(feature = "layers")]
pub(crate) use operation::{INT_LIMIT, MAX_SUMMED_TERMS, PerAxis, WindowAxis, reads_bf16_beside};
pub use primitive_desc::PrimitiveDesc;
pub use stream::Stream;
