// A layer from C: settings, packed weights, the layout of its output, and a plan.

#include <onednn_rs.h>

#include "expect.h"

#define OK(call) EXPECT((call) == ONEDNN_RS_OK)

int main(void) {
    float pixels[] = {1, 2, 3, 4}, taps[] = {1, -10}, shift = 20;
    const int64_t x_shape[] = {1, 1, 4}, w_shape[] = {1, 1, 2}, one = 1, two = 2;
    const onednn_rs_tensor w = onednn_rs_tensor_init(taps, ONEDNN_RS_DL_FLOAT, 32, 3, w_shape);
    // x, the weights, and the bias, as a plan takes them.
    onednn_rs_tensor inputs[3];
    inputs[0] = onednn_rs_tensor_init(pixels, ONEDNN_RS_DL_FLOAT, 32, 3, x_shape);
    inputs[2] = onednn_rs_tensor_init(&shift, ONEDNN_RS_DL_FLOAT, 32, 1, &one);
    onednn_rs_weights *weights;
    OK(onednn_rs_weights_new(&w, ONEDNN_RS_UNQUANTIZED, &weights));
    OK(onednn_rs_weights_tensor(weights, &inputs[1]));

    const onednn_rs_op_setting settings[] = {
            onednn_rs_integers("stride", &two, 1),
            onednn_rs_held("bias", &inputs[2]),
            onednn_rs_integer("activation", ONEDNN_RS_LEAKY_RELU),
            onednn_rs_real("alpha", 0.5),
    };
    onednn_rs_op op = onednn_rs_op_init(ONEDNN_RS_CONVOLUTION);
    op.settings = settings;
    op.setting_count = 4;

    onednn_rs_layout layout;
    size_t count = 1;
    OK(onednn_rs_output_layouts(&op, ONEDNN_RS_FORWARD, inputs, 2, &layout, &count));
    float *values = malloc(layout.size);
    const onednn_rs_output y = {onednn_rs_tensor_with_layout(values, &layout), ONEDNN_RS_OVERWRITE};

    onednn_rs_plan *plan;
    OK(onednn_rs_plan_new(&op, ONEDNN_RS_FORWARD, inputs, 2, &y, 1, &plan));
    OK(onednn_rs_plan_run(plan, inputs, 3, &y, 1));
    EXPECT(layout.shape[2] == 2 && values[0] == 1 && values[1] == -8.5);
    onednn_rs_plan_info info = onednn_rs_plan_info_init();
    OK(onednn_rs_plan_describe(plan, &info));
    EXPECT(strlen(info.implementation) > 0 && strlen(info.reason) > 0 && info.threads == 1);

    // Without the setting `alpha`, the activation has its usual one, or else that of the field.
    op.setting_count = 3;
    OK(onednn_rs_run(&op, ONEDNN_RS_FORWARD, inputs, 2, &y, 1));
    EXPECT(values[1] == -17 * 0.01f);
    op.alpha = 0.25;
    OK(onednn_rs_run(&op, ONEDNN_RS_FORWARD, inputs, 2, &y, 1));
    EXPECT(values[1] == -4.25);

    onednn_rs_plan_free(plan);
    onednn_rs_weights_free(weights);
    free(values);
    return 0;
}
