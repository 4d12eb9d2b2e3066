// The functions of src/threads.rs for a oneDNN without threads: the caller is the whole team.

extern "C" {

int dnnl_rs_max_threads() {
    return 1;
}

int dnnl_rs_swap_max_threads(int) {
    return 1;
}

int dnnl_rs_assured_threads() {
    return 1;
}

bool dnnl_rs_swap_dynamic_teams(bool) {
    return false;
}

void dnnl_rs_parallel(int, void (*task)(void *state, int thread, int team_size), void *state) {
    task(state, 0, 1);
}

bool dnnl_rs_lend_float_mode(int) {
    return false;
}

void dnnl_rs_reclaim_float_mode(int) {}

} // extern "C"
