//! The CPU's floating-point mode, which C and C++ hosts may have changed.
//!
//! A call keeps its caller's flushing of denormals, and otherwise runs in the default mode: rounding
//! to the nearest, with no traps. The shim passes that mode on to the other threads of a region.
#![allow(unsafe_code)]

use super::Finally;

/// Runs `work` in the default mode, but for the caller's flushing.
#[inline(always)]
pub(crate) fn for_computing<R>(work: impl FnOnce() -> R) -> R {
    in_mode(|mode| mode & cpu::FLUSH | cpu::DEFAULT, work)
}

/// Runs `work` in the default mode, since what it makes will serve callers in any mode.
pub(crate) fn for_planning<R>(work: impl FnOnce() -> R) -> R {
    in_mode(|_| cpu::DEFAULT, work)
}

/// Runs a kernel with denormal operands and results taken as 0, on CPUs that would otherwise spend
/// over a hundred cycles on each instruction that meets one.
///
/// # Safety
///
/// `kernel` is a call that is never inlined, and takes no address or count from a float. Rust
/// defines only the default mode. LLVM uses that to fold or move arithmetic, which can then change
/// only a denormal result.
#[inline(always)]
pub(crate) unsafe fn flushing_denormals(kernel: impl FnOnce()) {
    in_mode(|mode| if cfg!(target_arch = "x86_64") { mode | cpu::FLUSH } else { mode }, kernel);
}

/// Runs `work` in a changed mode. The mode is set only if it differs, since that is slow and reading it is not.
#[inline(always)]
fn in_mode<R>(change: impl FnOnce(u32) -> u32, work: impl FnOnce() -> R) -> R {
    let found = cpu::get();
    let wanted = change(found & !cpu::RAISED_FLAGS) | found & cpu::RAISED_FLAGS;
    let _restore = (wanted != found).then(|| {
        // SAFETY: the mode comes nearer to the default, or `flushing_denormals`' caller vouches.
        unsafe { cpu::set(wanted) };
        // SAFETY: it is the mode that the caller was in.
        Finally(move || unsafe { cpu::set(found) })
    });
    work()
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::asm;

    pub(super) const DEFAULT: u32 = 0x1f80;
    /// The bits that flush denormal results and denormal operands.
    pub(super) const FLUSH: u32 = 0x8040;
    pub(super) const RAISED_FLAGS: u32 = 0x3f;

    #[inline(always)]
    pub(super) fn get() -> u32 {
        let mut mode = 0;
        // SAFETY: the instruction writes four bytes to the address.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
        mode
    }

    #[inline(always)]
    pub(super) unsafe fn set(mode: u32) {
        // SAFETY: the instruction reads four bytes, and the caller vouches for the mode.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod cpu {
    use std::arch::asm;

    pub(super) const DEFAULT: u32 = 0;
    /// The bits that flush denormals in f32 and f64, and in f16.
    pub(super) const FLUSH: u32 = 1 << 24 | 1 << 19;
    /// Arm keeps the raised flags in another register.
    pub(super) const RAISED_FLAGS: u32 = 0;

    #[inline(always)]
    pub(super) fn get() -> u32 {
        let mode: u64;
        // SAFETY: the instruction only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode as u32
    }

    #[inline(always)]
    pub(super) unsafe fn set(mode: u32) {
        // SAFETY: the caller vouches for the mode.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack)) };
    }
}
