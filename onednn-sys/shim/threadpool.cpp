// Puts oneDNN's threadpool runtime, and the functions of src/threads.rs, on src/pool/.

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <exception>

#include "oneapi/dnnl/dnnl_threadpool.h"
#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"

#include "float_mode.h"
#include "fork.h"

using Task = void (*)(void *state, int thread, int team_size);

extern "C" int dnnl_rs_pool_size();
extern "C" void dnnl_rs_pool_run(int team_size, int threads, Task task, void *state);
extern "C" void dnnl_rs_pool_forget();

namespace {

thread_local bool is_in_region = false;
// Whether oneDNN's concurrency for this thread is a swap's, rather than its count of the cores.
thread_local bool has_swapped_count = false;

void on_threads_lost() {
    dnnl_rs_pool_forget();
}

int concurrency() {
    int threads = 1;
    dnnl_threadpool_interop_get_max_concurrency(&threads);
    return threads;
}

template <typename Member>
void run_region(int team_size, int threads, Member member) {
    struct Region {
        Member member;
        FloatMode mode;
    } region {member, float_mode()};
    const Task enter = [](void *state, int thread, int size) {
        const Region &region = *static_cast<Region *>(state);
        is_in_region = true;
        in_float_mode(region.mode, [&] { region.member(thread, size); });
        is_in_region = false;
    };
    dnnl_rs_pool_run(team_size, threads, enter, &region);
}

} // namespace

extern "C" {

int dnnl_rs_max_threads() {
    return is_in_region ? 1 : has_swapped_count ? concurrency() : dnnl_rs_pool_size();
}

// A negated count restores the state of a thread that follows its pool.
int dnnl_rs_swap_max_threads(int threads) {
    const int previous = has_swapped_count ? concurrency() : -concurrency();
    if (threads != 0) {
        has_swapped_count = threads > 0;
        dnnl_threadpool_interop_set_max_concurrency(std::abs(threads));
    }
    return previous;
}

int dnnl_rs_assured_threads() {
    return INT_MAX;
}

bool dnnl_rs_swap_dynamic_teams(bool) {
    return false;
}

void dnnl_rs_parallel(int threads, Task task, void *state) {
    if (threads <= 1 || is_in_region) return task(state, 0, 1);
    run_region(threads, threads, [=](int thread, int size) { task(state, thread, size); });
}

bool dnnl_rs_lend_float_mode(int) {
    return false;
}

void dnnl_rs_reclaim_float_mode(int) {}

} // extern "C"

namespace {

// It has no state: each execution goes to the pool of the thread that asks for it.
struct CallersPool final : dnnl::threadpool_interop::threadpool_iface {
    // A primitive has scratch for no more threads than the concurrency that it was created under.
    int get_num_threads() const override { return std::min(dnnl_rs_max_threads(), concurrency()); }
    bool get_in_parallel() const override { return is_in_region; }
    uint64_t get_flags() const override { return 0; }
    void wait() override {}

    void parallel_for(int parts, const std::function<void(int, int)> &run_part) override {
        if (parts == 1) return run_part(0, 1);
        // An exception must not unwind through Rust, so the first one is carried round it.
        std::atomic<bool> has_failed(false);
        std::exception_ptr failure;
        run_region(parts, std::min(parts, dnnl_rs_max_threads()), [&](int part, int) {
            try {
                run_part(part, parts);
            } catch (...) {
                if (!has_failed.exchange(true)) failure = std::current_exception();
            }
        });
        if (failure) std::rethrow_exception(failure);
    }
};

} // namespace

// What `dnnl_rs_stream_create` calls. A CPU stream is in order whatever its flags say.
dnnl_status_t create_pooled_stream(dnnl_stream_t *stream, dnnl_engine_t engine, unsigned) {
    // Never destroyed, since a call may come while the process exits.
    static dnnl::threadpool_interop::threadpool_iface *const pool = new CallersPool;
    return dnnl_threadpool_interop_stream_create(stream, engine, pool);
}
