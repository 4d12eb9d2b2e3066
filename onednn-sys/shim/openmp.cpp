// Lends oneDNN's OpenMP threads to Rust. src/threads.rs documents these functions.

#include <algorithm>
#include <atomic>

#include <omp.h>

#include "float_mode.h"
#include "fork.h"

namespace {

// In a forked child, libgomp waits for ever for the team that the forking thread had. So our regions
// on that thread do without one. Ending the team before the fork would cost the host its
// threadprivate data, and a lasting setting in the child would cost it its own parallelism.
thread_local bool may_have_lost_team = false;

void on_threads_lost() {
    may_have_lost_team = true;
}

// A thread's own floating-point mode, while it has its caller's.
thread_local bool has_borrowed_mode = false;
thread_local FloatMode own_mode = 0;

bool works_alone(int threads) {
    return threads <= 1 || omp_in_parallel() || may_have_lost_team;
}

int swap_count(int threads) {
    const int previous = omp_get_max_threads();
    if (threads > 0 && threads != previous) omp_set_num_threads(threads);
    return previous;
}

// A primitive asks for the count that it was made for, so only a ban on active regions stops it.
// The swap that sets the ban returns a negated count, by which the swap that lifts it is known.
int swap_count_with_ban(int threads) {
    static thread_local int allowed_levels = 0;
    if (threads < 0) {
        omp_set_max_active_levels(allowed_levels);
        return swap_count(-threads);
    }
    if (threads == 0 || omp_get_max_active_levels() == 0) return swap_count(threads);
    allowed_levels = omp_get_max_active_levels();
    omp_set_max_active_levels(0);
    return -swap_count(threads);
}

} // namespace

extern "C" {

int dnnl_rs_max_threads() {
    return omp_in_parallel() ? 1 : std::min(omp_get_max_threads(), omp_get_thread_limit());
}

int dnnl_rs_swap_max_threads(int threads) {
    return may_have_lost_team ? swap_count_with_ban(threads) : swap_count(threads);
}

int dnnl_rs_assured_threads() {
    const bool is_alone = works_alone(2) || omp_get_max_active_levels() == 0;
    return is_alone ? 1 : omp_get_thread_limit();
}

bool dnnl_rs_swap_dynamic_teams(bool are_allowed) {
    const bool were_allowed = omp_get_dynamic();
    if (were_allowed != are_allowed) omp_set_dynamic(are_allowed);
    return were_allowed;
}

void dnnl_rs_parallel(
        int threads, void (*task)(void *state, int thread, int team_size), void *state) {
    if (works_alone(threads)) return task(state, 0, 1);
    const FloatMode mode = float_mode();
#pragma omp parallel num_threads(threads)
    in_float_mode(mode, [=] { task(state, omp_get_thread_num(), omp_get_num_threads()); });
}

// It asks the team every time, since the host's own regions may have changed a thread's mode.
bool dnnl_rs_lend_float_mode(int threads) {
    if (works_alone(threads)) return false;
    const FloatMode mode = float_mode();
    std::atomic<bool> is_lent(false);
#pragma omp parallel num_threads(threads)
    if (float_mode() != mode) {
        if (!has_borrowed_mode) own_mode = float_mode();
        is_lent = has_borrowed_mode = true;
        set_float_mode(mode);
    }
    return is_lent;
}

void dnnl_rs_reclaim_float_mode(int threads) {
#pragma omp parallel num_threads(threads)
    if (has_borrowed_mode) {
        has_borrowed_mode = false;
        set_float_mode(own_mode);
    }
}

} // extern "C"
