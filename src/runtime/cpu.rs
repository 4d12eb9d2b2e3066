//! The instruction set that our kernels and the rules of choice follow.
#![allow(unsafe_code)]

use std::num::NonZero;

use once_cell::race::OnceNonZeroUsize;
#[cfg(any(target_arch = "x86_64", feature = "layers"))]
use onednn_sys::dnnl_cpu_isa_t as Isa;

/// oneDNN has other kernels on Arm, with faults of their own.
pub(crate) const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// The instruction sets, from the oldest. A CPU counts as the newest set that it includes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InstructionSet {
    /// SSE2 on x86, and NEON on Arm.
    Baseline,
    /// AVX2 together with FMA and F16C.
    Avx2,
    /// The subsets F, BW, DQ and VL.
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

    /// Follows `ONEDNN_MAX_CPU_ISA`, so that it caps our kernels as it does oneDNN's.
    #[cfg(target_arch = "x86_64")]
    fn detect() -> Self {
        use std::arch::is_x86_feature_detected as has;

        let has_avx2 = has!("avx2") && has!("fma") && has!("f16c");
        let has_avx512 =
            has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        match has_avx2 {
            true if has_avx512 && cap_allows(Isa::dnnl_cpu_isa_avx512_core) => Self::Avx512,
            true if cap_allows(Isa::dnnl_cpu_isa_avx2) => Self::Avx2,
            _ => Self::Baseline,
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn detect() -> Self {
        Self::Baseline
    }
}

/// The widest instructions that add four products of bytes exactly, and that the cap allows.
#[cfg(feature = "layers")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(dead_code, reason = "only x86 has them")]
pub(crate) enum Vnni {
    None,
    /// AVX-VNNI, on vectors of 256 bits. `InstructionSet::current()` is then at least `Avx2`.
    Avx2,
    /// `InstructionSet::current()` is then `Avx512`.
    Avx512,
}

#[cfg(feature = "layers")]
#[allow(dead_code, reason = "only x86 has them")]
impl Vnni {
    #[inline]
    pub(crate) fn current() -> Self {
        static RANK: OnceNonZeroUsize = OnceNonZeroUsize::new();
        let rank =
            RANK.get_or_init(|| NonZero::<usize>::MIN.saturating_add(Self::detect() as usize));
        [Self::None, Self::Avx2, Self::Avx512][rank.get() - 1]
    }

    fn detect() -> Self {
        match InstructionSet::current() {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512
                if is_x86_feature_detected!("avx512vnni")
                    && cap_allows(Isa::dnnl_cpu_isa_avx512_core_vnni) =>
            {
                Self::Avx512
            }
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 | InstructionSet::Avx512
                if is_x86_feature_detected!("avxvnni")
                    && cap_allows(Isa::dnnl_cpu_isa_avx2_vnni) =>
            {
                Self::Avx2
            }
            _ => Self::None,
        }
    }
}

/// Before oneDNN names its instruction set, it asks Linux for AMX, which only a product should do. So oneDNN is
/// consulted only if a cap is set.
#[cfg(target_arch = "x86_64")]
fn cap_allows(set: Isa) -> bool {
    let is_set = |name| std::env::var_os(name).is_some();
    !(is_set("ONEDNN_MAX_CPU_ISA") || is_set("DNNL_MAX_CPU_ISA")) || onednn_may_use(set)
}

#[cfg(any(target_arch = "x86_64", feature = "layers"))]
fn onednn_may_use(set: Isa) -> bool {
    // SAFETY: the call takes no argument, and only reads CPUID and the environment.
    let isa = super::fork::without_fork(|| unsafe { onednn_sys::dnnl_get_effective_cpu_isa() });
    // Each value has the bits of the sets that it includes.
    !IS_ARM && isa.0 & set.0 == set.0
}

/// Whether products of bf16 run on AMX. Calling this makes oneDNN ask Linux for AMX.
#[cfg(feature = "layers")]
pub(crate) fn has_amx() -> bool {
    onednn_may_use(Isa::dnnl_cpu_isa_avx512_core_amx)
}

/// Whether the CPU multiplies pairs of bf16, and the cap allows that.
#[cfg(feature = "layers")]
#[inline]
pub(crate) fn has_bf16_products() -> bool {
    static IS_FOUND: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    IS_FOUND.get_or_init(|| match InstructionSet::current() {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => {
            is_x86_feature_detected!("avx512bf16") && cap_allows(Isa::dnnl_cpu_isa_avx512_core_bf16)
        }
        _ => false,
    })
}

/// Where a CPU was measured to differ from the others.
#[derive(Clone, Copy, Default)]
pub(crate) struct CacheHabits {
    /// Whether one core writes past the cache more slowly than through it.
    /// Skylake's servers do, and they alone have AVX-512 without VBMI.
    pub(crate) streams_slowly: bool,
    /// Whether the CPU reads the shared cache so well that prefetching only slows it. Zen 4 does, and only it
    /// and its successors have AVX-512 with SSE4a.
    pub(crate) prefetches_ahead: bool,
}

impl CacheHabits {
    pub(crate) fn current() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") {
            return Self {
                streams_slowly: !is_x86_feature_detected!("avx512vbmi"),
                prefetches_ahead: is_x86_feature_detected!("sse4a"),
            };
        }
        Self::default()
    }
}

/// Whether this is an Arm CPU that has the instructions for f16 arithmetic, and those for bf16.
pub(crate) fn arm_has_f16_and_bf16() -> [bool; 2] {
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        [has!("fp16"), has!("bf16")]
    }
    #[cfg(not(target_arch = "aarch64"))]
    [false; 2]
}

/// The length of the CPU's SVE vectors, or 0 if it has none.
#[cfg(feature = "layers")]
pub(crate) fn sve_bits() -> usize {
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("sve") {
        #[target_feature(enable = "sve")]
        fn read() -> usize {
            let bits;
            // SAFETY: the instruction only writes its result.
            unsafe { std::arch::asm!("rdvl {}, #8", out(reg) bits, options(nomem, nostack)) };
            bits
        }
        // SAFETY: the CPU has SVE.
        return unsafe { read() };
    }
    0
}
