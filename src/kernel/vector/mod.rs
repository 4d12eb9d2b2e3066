//! What the vector kernels share: dispatch, and a unit of work of four vectors.
//!
//! Every function and closure that touches a vector must be `#[inline(always)]`. One that is not
//! is compiled without the instruction set, and runs some twenty times slower. The largest stay calls
//! in an unoptimised build, where each inlined copy would get stack of its own.

mod instructions;
pub(super) mod math;
mod plane;
mod port;

use fearless_simd::{Level, Simd, SimdBase, f32x8};

pub(super) use instructions::{permute, prefetch, transpose};
pub(super) use plane::Plane;
pub(super) use port::{Fill, LINE, Port, Source};

use super::{Addresses, Kernel};
use crate::context::cpu::InstructionSet;

/// The elements in a vector.
pub(super) const WIDTH: usize = 8;
/// The elements in a [`Quad`].
pub(super) const QUAD: usize = 4 * WIDTH;

/// Four independent vectors: enough to hide the latency of arithmetic, and the cost of choosing the
/// element type at run time.
pub(super) type Quad<S> = [f32x8<S>; 4];

/// `[body; 4]` with the index bound. `array::from_fn` cannot be forced inline.
macro_rules! quad {
    (|$index:pat_param| $body:expr) => {
        [
            {
                let $index = 0;
                $body
            },
            {
                let $index = 1;
                $body
            },
            {
                let $index = 2;
                $body
            },
            {
                let $index = 3;
                $body
            },
        ]
    };
}

pub(super) use quad;

/// Whether a loop deserves a copy for each common kind of tensor. The copies are most of the build
/// time, and gain little on older CPUs and nothing without the optimiser.
pub(super) const fn specialises<S: Simd>() -> bool {
    <S::f32s as SimdBase<S>>::LEN >= WIDTH && !cfg!(unoptimised)
}

/// A kernel written once for every instruction set.
pub(crate) trait VectorKernel: Send + Sync {
    fn name(&self) -> &'static str;

    /// # Safety
    ///
    /// As for [`Kernel::run`].
    unsafe fn run_with<S: Simd>(&self, simd: S, at: &Addresses, temperature: f64);
}

/// Follows oneDNN's choice, so that `ONEDNN_MAX_CPU_ISA` caps our kernels too.
#[inline]
fn level() -> Level {
    static LEVEL: once_cell::race::OnceBox<Level> = once_cell::race::OnceBox::new();
    *LEVEL.get_or_init(|| match InstructionSet::current() {
        InstructionSet::Older => Box::new(Level::baseline()),
        InstructionSet::Avx2 | InstructionSet::Newer => Box::new(Level::new()),
    })
}

impl<K: VectorKernel> Kernel for K {
    fn name(&self) -> &'static str {
        VectorKernel::name(self)
    }

    unsafe fn run(&self, at: &Addresses, temperature: f64) {
        macro_rules! run_with {
            ($simd:ident) => {
                $simd.vectorize(
                    #[inline(always)]
                    || {
                        // SAFETY: the caller's promise is the one that `run_with` asks for.
                        unsafe { self.run_with($simd, at, temperature) }
                    },
                )
            };
        }
        // Two of x86's four levels: the vectors are 8 wide at every level, so the others would
        // double the code for nothing.
        #[cfg(target_arch = "x86_64")]
        match (level().as_avx2(), Level::baseline().as_sse2()) {
            (Some(avx2), _) => run_with!(avx2),
            (None, Some(sse2)) => run_with!(sse2),
            (None, None) => unreachable!("x86-64 includes SSE2"),
        }
        #[cfg(not(target_arch = "x86_64"))]
        fearless_simd::dispatch!(level(), simd => run_with!(simd));
    }
}
