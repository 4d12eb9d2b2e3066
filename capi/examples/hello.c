#include <stdio.h>

#include <onednn_rs.h>

int main(void) {
    float values[] = {1, 2, 3};
    const int64_t shape[] = {1, 3};
    const onednn_rs_tensor x = onednn_rs_tensor_init(values, ONEDNN_RS_DL_FLOAT, 32, 2, shape);
    const onednn_rs_output y = {x, ONEDNN_RS_IN_PLACE};
    const onednn_rs_op op = onednn_rs_op_init(ONEDNN_RS_SOFTMAX);
    if (onednn_rs_run(&op, ONEDNN_RS_FORWARD, &x, 1, &y, 1) != ONEDNN_RS_OK) {
        fprintf(stderr, "onednn_rs %s: %s\n", onednn_rs_version(), onednn_rs_last_error());
        return 1;
    }
    printf("%.3f %.3f %.3f\n", values[0], values[1], values[2]);
    return 0;
}
