//! The instruction set that oneDNN generates code for, after `ONEDNN_MAX_CPU_ISA`.
#![allow(unsafe_code)]

use onednn_sys::dnnl_cpu_isa_t as Isa;

use super::fork::without_fork;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    /// Below AVX2, or not x86.
    Older,
    Avx2,
    /// AVX-512 and its successors.
    Newer,
}

impl InstructionSet {
    pub(crate) fn current() -> Self {
        // SAFETY: the call takes no argument, and only reads CPUID and the environment.
        let isa = without_fork(|| unsafe { onednn_sys::dnnl_get_effective_cpu_isa() });
        // Each value has the bits of the sets that it includes.
        let includes = |set: Isa| cfg!(target_arch = "x86_64") && isa.0 & set.0 == set.0;
        if includes(Isa::dnnl_cpu_isa_avx512_core) {
            Self::Newer
        } else if includes(Isa::dnnl_cpu_isa_avx2) {
            Self::Avx2
        } else {
            Self::Older
        }
    }
}
