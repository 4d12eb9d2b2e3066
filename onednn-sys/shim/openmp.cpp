// Lends oneDNN's OpenMP threads to Rust. src/threads.rs documents these functions.

#include <algorithm>

#include <omp.h>

extern "C" {

int dnnl_rs_max_threads() {
    return omp_in_parallel() ? 1 : std::min(omp_get_max_threads(), omp_get_thread_limit());
}

int dnnl_rs_swap_max_threads(int threads) {
    const int previous = omp_get_max_threads();
    if (threads > 0 && threads != previous) omp_set_num_threads(threads);
    return previous;
}

void dnnl_rs_parallel(
        int threads, void (*task)(void *state, int thread, int team_size), void *state) {
    if (threads <= 1 || omp_in_parallel()) {
        task(state, 0, 1);
        return;
    }
#pragma omp parallel num_threads(threads)
    task(state, omp_get_thread_num(), omp_get_num_threads());
}

} // extern "C"
