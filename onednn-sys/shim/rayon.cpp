// Puts oneDNN's threadpool runtime, and the functions of src/threads.rs, on src/rayon/.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "oneapi/dnnl/dnnl_threadpool.h"
#include "oneapi/dnnl/dnnl_threadpool_iface.hpp"

#include "fork.h"

using Task = void (*)(void *state, int thread, int team_size);

extern "C" int dnnl_rs_pool_size();
extern "C" void dnnl_rs_pool_run(int team_size, Task task, void *state);

namespace {

thread_local bool is_in_region = false;
// Whether oneDNN's concurrency for this thread is a swap's, rather than its count of the cores.
thread_local bool has_swapped_count = false;
// Any lock of rayon's may have been held during the fork, so the child keeps away from every pool.
bool may_have_lost_pools = false;

void on_threads_lost() {
    may_have_lost_pools = true;
}

bool works_alone() {
    return is_in_region || may_have_lost_pools;
}

int concurrency() {
    int threads = 1;
    dnnl_threadpool_interop_get_max_concurrency(&threads);
    return threads;
}

template <typename Member>
void run_region(int team_size, Member member) {
    const Task enter = [](void *state, int thread, int size) {
        is_in_region = true;
        (*static_cast<Member *>(state))(thread, size);
        is_in_region = false;
    };
    dnnl_rs_pool_run(team_size, enter, &member);
}

} // namespace

extern "C" {

int dnnl_rs_max_threads() {
    return works_alone() ? 1 : has_swapped_count ? concurrency() : dnnl_rs_pool_size();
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

void dnnl_rs_parallel(int threads, Task task, void *state) {
    if (threads <= 1 || works_alone()) return task(state, 0, 1);
    run_region(threads, [=](int thread, int team_size) { task(state, thread, team_size); });
}

} // extern "C"

namespace {

// It has no state: each execution goes to the pool of the thread that asks for it.
struct CallersPool final : dnnl::threadpool_interop::threadpool_iface {
    // A primitive has scratch for no more threads than the concurrency that it was created under.
    int get_num_threads() const override { return std::min(dnnl_rs_max_threads(), concurrency()); }
    bool get_in_parallel() const override { return works_alone(); }
    uint64_t get_flags() const override { return 0; }
    void wait() override {}

    void parallel_for(int parts, const std::function<void(int, int)> &run_part) override {
        if (parts == 1) return run_part(0, 1);
        // An exception must not unwind through Rust, so the first one is carried round it.
        std::atomic<bool> has_failed(false);
        std::exception_ptr failure;
        run_region(parts, [&](int part, int) {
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
