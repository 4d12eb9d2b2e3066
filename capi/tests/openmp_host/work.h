// Parallel work of the host's and of the library's, each with its check.

#ifndef WORK_H
#define WORK_H

#include <omp.h>
#include <onednn_rs.h>

#include "../cpp/expect.h"

enum { TEAM = 2, TERMS = 1000, ROWS = 512, COLUMNS = 1024 };

// The sum is wrong if one runtime runs the region while another numbers its threads.
static void expect_right_sum(void) {
    int sums[TEAM] = {0};
#pragma omp parallel num_threads(TEAM)
    {
        const int thread = omp_get_thread_num();
        int sum = 0;
#pragma omp for schedule(static)
        for (int term = 1; term <= TERMS; ++term) sum += term;
        sums[thread] = sum;
    }
    EXPECT(sums[0] > 0 && sums[1] > 0 && sums[0] + sums[1] == TERMS * (TERMS + 1) / 2);
}

typedef onednn_rs_status Run(const onednn_rs_op *, onednn_rs_pass, const onednn_rs_tensor *, size_t,
        const onednn_rs_output *, size_t);

// The tensor is large enough to be shared out among threads.
static void expect_right_softmax(Run *run) {
    static float values[ROWS * COLUMNS];
    for (int at = 0; at < ROWS * COLUMNS; ++at) values[at] = 3;
    const int64_t shape[] = {ROWS, COLUMNS};
    const onednn_rs_tensor x = onednn_rs_tensor_init(values, ONEDNN_RS_DL_FLOAT, 32, 2, shape);
    const onednn_rs_output y = {x, ONEDNN_RS_IN_PLACE};
    const onednn_rs_op op = onednn_rs_op_init(ONEDNN_RS_SOFTMAX);
    EXPECT(run(&op, ONEDNN_RS_FORWARD, &x, 1, &y, 1) == ONEDNN_RS_OK);
    for (int at = 0; at < ROWS * COLUMNS; ++at) {
        EXPECT(values[at] * COLUMNS > 0.9999f && values[at] * COLUMNS < 1.0001f);
    }
}

#endif
