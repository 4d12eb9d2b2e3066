// Our header beside a real dlpack.h, in either order: the structs and the numbers agree.

#ifdef DLPACK_FIRST
#include <dlpack/dlpack.h>
#include <onednn_rs.h>
#else
#include <onednn_rs.h>
#include <dlpack/dlpack.h>
#endif

#include "expect.h"

#define EXPECT_SAME_FIELD(field)                                                   \
    EXPECT(offsetof(DLTensor, field) == offsetof(onednn_rs_dl_tensor, field)       \
            && sizeof theirs.field == sizeof ours.dl.field)

static void versioned_tensors_may_be_read_only(DLTensor dl) {
    DLManagedTensorVersioned managed = {{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, 0, 0, 0, dl};
    const onednn_rs_op relu = onednn_rs_op_init(ONEDNN_RS_RELU);
    onednn_rs_output y;
    y.request = ONEDNN_RS_IN_PLACE;

    managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
    EXPECT(onednn_rs_tensor_from_dlpack_versioned(&managed, &y.tensor) == ONEDNN_RS_OK);
    EXPECT(onednn_rs_run(&relu, ONEDNN_RS_FORWARD, &y.tensor, 1, &y, 1) != ONEDNN_RS_OK);
    managed.flags = DLPACK_FLAG_BITMASK_IS_COPIED;
    for (int is_rocm = 0; is_rocm < 2; ++is_rocm) {
        managed.dl_tensor.device.device_type = is_rocm ? kDLROCMHost : kDLCUDAHost;
        EXPECT(onednn_rs_tensor_from_dlpack_versioned(&managed, &y.tensor) == ONEDNN_RS_OK);
        EXPECT(onednn_rs_run(&relu, ONEDNN_RS_FORWARD, &y.tensor, 1, &y, 1) == ONEDNN_RS_OK);
    }
    EXPECT(onednn_rs_tensor_from_dlpack_versioned(NULL, &y.tensor) == ONEDNN_RS_INVALID_ARGUMENT);
}

int main(void) {
    float values[] = {9, -1, 9, 2}, result[2];
    int64_t shape[] = {2}, strides[] = {2};
    DLTensor theirs = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, strides, sizeof(float)};
    onednn_rs_tensor ours = onednn_rs_tensor_from_dlpack(&theirs);
    const onednn_rs_output output
            = {onednn_rs_tensor_init(result, kDLFloat, 32, 1, shape), ONEDNN_RS_OVERWRITE};
    const onednn_rs_op relu = onednn_rs_op_init(ONEDNN_RS_RELU);

    EXPECT(sizeof theirs == sizeof ours.dl);
    EXPECT_SAME_FIELD(data);
    EXPECT_SAME_FIELD(device.device_type);
    EXPECT_SAME_FIELD(device.device_id);
    EXPECT_SAME_FIELD(ndim);
    EXPECT_SAME_FIELD(dtype.code);
    EXPECT_SAME_FIELD(dtype.bits);
    EXPECT_SAME_FIELD(dtype.lanes);
    EXPECT_SAME_FIELD(shape);
    EXPECT_SAME_FIELD(strides);
    EXPECT_SAME_FIELD(byte_offset);
    EXPECT(kDLInt == ONEDNN_RS_DL_INT && kDLUInt == ONEDNN_RS_DL_UINT);
    EXPECT(kDLBfloat == ONEDNN_RS_DL_BFLOAT && kDLBool == ONEDNN_RS_DL_BOOL);

    EXPECT(onednn_rs_run(&relu, ONEDNN_RS_FORWARD, &ours, 1, &output, 1) == ONEDNN_RS_OK);
    EXPECT(result[0] == 0 && result[1] == 2);

    versioned_tensors_may_be_read_only(theirs);
    EXPECT(values[1] == 0);

    theirs.device.device_type = kDLCUDA;
    ours = onednn_rs_tensor_from_dlpack(&theirs);
    EXPECT(onednn_rs_run(&relu, ONEDNN_RS_FORWARD, &ours, 1, &output, 1) == ONEDNN_RS_UNSUPPORTED);
    ours = onednn_rs_tensor_from_dlpack(NULL);
    EXPECT(onednn_rs_run(&relu, ONEDNN_RS_FORWARD, &ours, 1, &output, 1) != ONEDNN_RS_OK);
    return 0;
}
