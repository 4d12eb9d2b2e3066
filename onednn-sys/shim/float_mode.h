// A thread keeps the floating-point mode that it started with, so a region passes on its caller's.

#pragma once

#include <cstdint>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#elif defined(_M_ARM64)
#include <intrin.h>
#endif

namespace {

// The bits that control flushing, rounding and traps.
using FloatMode = uint64_t;

#if defined(__x86_64__) || defined(_M_X64)
constexpr unsigned raised_flags = 0x3f;

inline FloatMode float_mode() {
    return _mm_getcsr() & ~raised_flags;
}

inline void set_float_mode(FloatMode mode) {
    _mm_setcsr((_mm_getcsr() & raised_flags) | static_cast<unsigned>(mode));
}
#elif defined(__aarch64__)
inline FloatMode float_mode() {
    FloatMode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

inline void set_float_mode(FloatMode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#elif defined(_M_ARM64)
// MSVC has no inline assembly, and knows FPCR by this number.
constexpr int control_register = 0x5a20;

inline FloatMode float_mode() {
    return _ReadStatusReg(control_register);
}

inline void set_float_mode(FloatMode mode) {
    _WriteStatusReg(control_register, mode);
}
#else
inline FloatMode float_mode() {
    return 0;
}

inline void set_float_mode(FloatMode) {}
#endif

// The thread may be the host's, so it gets its own mode back. `work` must not throw.
template <typename Work>
void in_float_mode(FloatMode mode, Work work) {
    const FloatMode own = float_mode();
    if (own != mode) set_float_mode(mode);
    work();
    if (own != mode) set_float_mode(own);
}

} // namespace
