//! The instruction set that our kernels and the rules of choice follow.
#![allow(unsafe_code)]

use std::num::NonZero;

use once_cell::race::OnceNonZeroUsize;

/// In order of age. A CPU counts as the newest set that it includes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InstructionSet {
    /// SSE2 on x86, and NEON on Arm.
    Baseline,
    /// With FMA and F16C.
    Avx2,
    /// F, BW, DQ and VL.
    Avx512,
}

impl InstructionSet {
    pub(crate) const ALL: [Self; 3] = [Self::Baseline, Self::Avx2, Self::Avx512];

    #[inline]
    pub(crate) fn current() -> Self {
        static RANK: OnceNonZeroUsize = OnceNonZeroUsize::new();
        let rank =
            RANK.get_or_init(|| NonZero::<usize>::MIN.saturating_add(Self::detect() as usize));
        Self::ALL[rank.get() - 1]
    }

    /// Asks oneDNN too, so that `ONEDNN_MAX_CPU_ISA` caps our kernels as it does oneDNN's.
    #[cfg(target_arch = "x86_64")]
    fn detect() -> Self {
        use std::arch::is_x86_feature_detected as has;

        use onednn_sys::dnnl_cpu_isa_t as Isa;

        // SAFETY: the call takes no argument, and only reads CPUID and the environment.
        let isa = super::fork::without_fork(|| unsafe { onednn_sys::dnnl_get_effective_cpu_isa() });
        // Each value has the bits of the sets that it includes.
        let allows = |set: Isa| isa.0 & set.0 == set.0;
        let has_avx2 = has!("avx2") && has!("fma") && has!("f16c");
        let has_avx512 =
            has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        match has_avx2 {
            true if has_avx512 && allows(Isa::dnnl_cpu_isa_avx512_core) => Self::Avx512,
            true if allows(Isa::dnnl_cpu_isa_avx2) => Self::Avx2,
            _ => Self::Baseline,
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn detect() -> Self {
        Self::Baseline
    }
}

/// Whether one core writes past the cache more slowly than through it. Skylake's servers do, and they
/// alone have AVX-512 without VBMI.
pub(crate) fn streams_slowly() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f") && !is_x86_feature_detected!("avx512vbmi");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
