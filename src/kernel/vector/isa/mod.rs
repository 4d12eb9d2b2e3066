//! The instruction sets, and the choice among them.
//!
//! A vector type's methods are safe because only [`with_vector`] names the types, after it has asked
//! the CPU.

#[cfg(target_arch = "x86_64")]
pub(in crate::kernel) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(in crate::kernel) mod avx512;
#[cfg_attr(target_arch = "x86_64", path = "sse2.rs")]
#[cfg_attr(target_arch = "aarch64", path = "neon.rs")]
pub(in crate::kernel) mod baseline;
#[cfg(feature = "layers")]
pub(in crate::kernel) mod bytes;
#[cfg(feature = "layers")]
pub(in crate::kernel) mod multiplier;
mod portable;
mod register;
#[cfg(feature = "layers")]
pub(super) mod wide;

pub(in crate::kernel) use baseline::{finish_streaming, prefetch};
pub(in crate::kernel) use register::{MAX_WIDTH, Vector, opaque, prefetch_quad};

/// Evaluates `$body` with `$V` as the vector of an instruction set, or of this CPU's if that is older.
macro_rules! with_vector {
    ($set:expr, $V:ident => $body:expr) => {{
        use $crate::runtime::cpu::InstructionSet;
        use $crate::kernel::vector::isa;
        match InstructionSet::current().min($set) {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => {
                type $V = isa::avx512::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => {
                type $V = isa::avx2::Avx2;
                $body
            }
            _ => {
                type $V = isa::baseline::Baseline;
                $body
            }
        }
    }};
    ($V:ident => $body:expr) => {
        $crate::kernel::vector::with_vector!($crate::runtime::cpu::InstructionSet::Avx512, $V => $body)
    };
}

pub(in crate::kernel) use with_vector;

/// Methods whose bodies are intrinsics. An argument named after `where` is converted into a vector.
macro_rules! intrinsics {
    ($($($kind:ident)+ ($($arguments:tt)*) $(-> $result:ty)? $(where $($into:ident),+)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some intrinsics need nothing beyond the target's baseline")]
        $($kind)+ ($($arguments)*) $(-> $result)? {
            $($(let $into = $into.into().0;)+)?
            // SAFETY: `with_vector` found the instruction set, and an unsafe method's caller
            // vouches for the memory.
            unsafe { $body }
        }
    )*};
}

/// A vector's operators, and its conversion from an f32.
macro_rules! operators {
    ($vector:ident, $splat:ident, $($operator:ident::$method:ident = $intrinsic:ident),*) => {
        impl From<f32> for $vector {
            intrinsics! { fn from(value: f32) -> Self { Self($splat(value)) } }
        }
        $(impl<R: Into<Self>> std::ops::$operator<R> for $vector {
            type Output = Self;

            intrinsics! {
                fn $method(self, other: R) -> Self where other { Self($intrinsic(self.0, other)) }
            }
        })*
    };
}

use {intrinsics, operators};
