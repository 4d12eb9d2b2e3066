//! The instruction sets that oneDNN uses here, which `ONEDNN_MAX_CPU_ISA` may cap.

use onednn::primitive::Operation;
use onednn_sys::dnnl_cpu_isa_t as Isa;

use crate::primitive::{describe, is_generated, tagged};

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

pub fn has_avx2() -> bool {
    has(Isa::dnnl_cpu_isa_avx2)
}

pub fn has_avx512() -> bool {
    has(Isa::dnnl_cpu_isa_avx512_core)
}

pub fn has_avx512_bf16() -> bool {
    has(Isa::dnnl_cpu_isa_avx512_core_bf16)
}

/// With vectors of 512 bits, on x86 and on Arm, oneDNN's gelu is a table of polynomials.
pub fn has_512_bit_vectors() -> bool {
    // oneDNN's public header names no set of Arm's.
    const SVE_512: Isa = Isa(0x27);
    if IS_ARM { effective() == SVE_512 } else { has_avx512() }
}

/// False with NEON alone and below AVX2, where oneDNN has only reference code for a matmul.
pub fn has_tuned_products() -> bool {
    const NEON: Isa = Isa(1);
    if IS_ARM { effective() != NEON } else { has_avx2() }
}

fn has(set: Isa) -> bool {
    // On Arm the same bits name other sets.
    !IS_ARM && effective().0 & set.0 == set.0
}

fn effective() -> Isa {
    // SAFETY: the call takes no argument, and only reads the CPU's features and the environment.
    unsafe { onednn_sys::dnnl_get_effective_cpu_isa() }
}

/// False on x86 below AVX2, where the slim oneDNN has only reference code.
pub fn generates_code() -> bool {
    let (rows, columns) = (tagged(&[8, 8], "ab"), tagged(&[8, 8], "ba"));
    let transpose = describe(&Operation::reorder(&rows, &columns)).unwrap();
    // Or a library that had lost its generated code would pass for an old CPU.
    assert!(is_generated(&transpose) || !(has_avx2() || IS_ARM), "{transpose:?}");
    is_generated(&transpose)
}
