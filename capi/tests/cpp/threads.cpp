// Calls from many threads, from inside an OpenMP region, as a thread ends, and in other floating-point
// modes. It is built with AddressSanitizer, which also looks for leaks.

#include <cfenv>
#include <cmath>
#include <cstring>
#include <thread>

#include <omp.h>
#include <onednn_rs.hpp>
#include <xmmintrin.h>

#include "expect.h"

namespace {

using namespace onednn_rs;

constexpr int callers = 4, rounds = 12;

Context context_for(onednn_rs_backend backend, uint32_t threads) {
    onednn_rs_settings settings = onednn_rs_settings_init();
    settings.backend = backend;
    settings.threads = threads;
    // Small, so that plans are evicted while other threads run them.
    settings.cache_capacity = 3;
    return Context(settings);
}

// Large enough to be shared out among threads. Accumulating makes oneDNN's softmax use scratch.
void expect_right_softmax(const Context &context, int64_t columns) {
    constexpr int64_t rows = 128;
    std::vector<float> x(rows * columns), y(x.size(), 1);
    for (size_t at = 0; at < x.size(); ++at) x[at] = std::log(1.0f + at % columns);
    Op(ONEDNN_RS_SOFTMAX).context(context).forward(
            Tensor(x.data(), {rows, columns}), Tensor(y.data(), {rows, columns}).accumulate());
    const double sum = columns * (columns + 1) / 2.0;
    for (size_t at = 0; at < y.size(); ++at) {
        EXPECT(std::abs(y[at] - (1 + (1 + at % columns) / sum)) < 1e-6);
    }
}

void work(const Context &context, int caller) {
    for (int round = 0; round < rounds; ++round) {
        expect_right_softmax(context, 600 + (caller + round) % 5);
        float value = 0;
        const Tensor x(&value, {1});
        const Op bad = Op(ONEDNN_RS_SOFTMAX).axis(10 + caller).context(context);
        const std::string words = "axis " + std::to_string(10 + caller);
        EXPECT(refuses(ONEDNN_RS_INVALID_ARGUMENT, words, [&] { bad.forward(x, x.in_place()); }));
    }
}

// A thread makes this before the library's own per-thread state, so it is destroyed after that.
struct LastCall {
    Context context = context_for(ONEDNN_RS_BACKEND_ONEDNN, 1);
    ~LastCall() { expect_right_softmax(context, 600); }
};

// Freed at exit, after oneDNN's own statics, with a plan in it.
const Context lasting = context_for(ONEDNN_RS_BACKEND_ONEDNN, 1);

void threads_share_a_context(onednn_rs_backend backend) {
    const Context context = context_for(backend, 2);
    std::vector<std::thread> threads;
    for (int caller = 0; caller < callers; ++caller) {
        threads.emplace_back([&context, caller] {
            thread_local const LastCall at_thread_exit;
            work(context, caller);
        });
    }
    for (std::thread &thread : threads) thread.join();
    const onednn_rs_stats stats = context.stats();
    EXPECT(stats.hits + stats.misses == callers * rounds && stats.evictions > 0);
}

void an_openmp_region_may_call(onednn_rs_backend backend, uint32_t threads) {
    const Context context = context_for(backend, threads);
#pragma omp parallel for num_threads(callers)
    for (int caller = 0; caller < callers; ++caller) {
        const int before = omp_get_max_threads();
        work(context, caller);
        EXPECT(omp_get_max_threads() == before);
    }
}

void the_thread_count_is_left_as_it_was(onednn_rs_backend backend, uint32_t threads) {
    omp_set_num_threads(3);
    work(context_for(backend, threads), 0);
    EXPECT(omp_get_max_threads() == 3);
}

constexpr unsigned flushing = 0x8040, raised_flags = 0x3f;

void set_flushing(bool is_on) {
    _mm_setcsr((_mm_getcsr() & ~flushing) | (is_on ? flushing : 0));
}

// The host's own team is given the opposite mode, and must keep it.
void every_thread_flushes_as_the_caller_does(onednn_rs_backend backend, bool flushes) {
    const Context context = context_for(backend, 2);
    constexpr int64_t len = 1 << 17;
    constexpr uint32_t sign = 1u << 31;
    std::vector<uint32_t> bits(len, sign | 77);
    std::vector<float> x(len);
    std::memcpy(x.data(), bits.data(), len * sizeof(float));
#pragma omp parallel num_threads(2)
    set_flushing(flushes == (omp_get_thread_num() == 0));

    const Tensor tensor(x.data(), {len});
    Op(ONEDNN_RS_LEAKY_RELU).alpha(2).context(context).forward(tensor, tensor.in_place());
#pragma omp parallel num_threads(2)
    {
        EXPECT(((_mm_getcsr() & flushing) != 0) == (flushes == (omp_get_thread_num() == 0)));
        set_flushing(false);
    }
    std::memcpy(bits.data(), x.data(), len * sizeof(float));
    for (const uint32_t value : bits) EXPECT((value & ~sign) == (flushes ? 0 : 2 * 77));
}

void the_rounding_mode_changes_no_bit(onednn_rs_backend backend) {
    std::vector<float> x(128 * 1000), usual(x.size()), upward(x.size());
    for (size_t at = 0; at < x.size(); ++at) x[at] = at % 251 / 17.0f;
    const auto softmax = [&](std::vector<float> &y) {
        const Context context = context_for(backend, 2);
        Op(ONEDNN_RS_SOFTMAX).context(context).forward(
                Tensor(x.data(), {128, 1000}), Tensor(y.data(), {128, 1000}).overwrite());
    };
    std::fesetround(FE_UPWARD);
    const unsigned mode = _mm_getcsr() & ~raised_flags;
    softmax(upward);
    EXPECT((_mm_getcsr() & ~raised_flags) == mode);
    std::fesetround(FE_TONEAREST);
    softmax(usual);
    EXPECT(upward == usual);
}

} // namespace

int main() {
    expect_right_softmax(lasting, 601);
    for (const onednn_rs_backend backend : {ONEDNN_RS_BACKEND_AUTO, ONEDNN_RS_BACKEND_ONEDNN}) {
        threads_share_a_context(backend);
        the_rounding_mode_changes_no_bit(backend);
        for (const bool flushes : {true, false}) {
            every_thread_flushes_as_the_caller_does(backend, flushes);
        }
        for (const uint32_t threads : {0, 1, 2}) {
            an_openmp_region_may_call(backend, threads);
            the_thread_count_is_left_as_it_was(backend, threads);
        }
    }
}
