// Views a memory object of your own oneDNN 3 as a tensor, for C99 and C++.
//
// This code is compiled into your program and asks your oneDNN. So it does not matter which oneDNN
// libonednn_rs uses: no handle passes between the two.

#ifndef ONEDNN_RS_DNNL_H
#define ONEDNN_RS_DNNL_H

#include <oneapi/dnnl/dnnl.h>

#include "onednn_rs.h"

// Internal. An unknown type gives 0 bits.
static inline onednn_rs_dl_data_type onednn_rs_dnnl_data_type_(dnnl_data_type_t type) {
    static const struct {
        dnnl_data_type_t theirs;
        onednn_rs_dl_data_type ours;
    } types[] = {
            {dnnl_f32, {ONEDNN_RS_DL_FLOAT, 32, 1}},
            {dnnl_f64, {ONEDNN_RS_DL_FLOAT, 64, 1}},
            {dnnl_f16, {ONEDNN_RS_DL_FLOAT, 16, 1}},
            {dnnl_bf16, {ONEDNN_RS_DL_BFLOAT, 16, 1}},
            {dnnl_s8, {ONEDNN_RS_DL_INT, 8, 1}},
            {dnnl_s32, {ONEDNN_RS_DL_INT, 32, 1}},
            {dnnl_u8, {ONEDNN_RS_DL_UINT, 8, 1}},
    };
    const onednn_rs_dl_data_type unknown = {0, 0, 0};
    for (size_t i = 0; i < sizeof types / sizeof types[0]; ++i) {
        if (types[i].theirs == type) return types[i].ours;
    }
    return unknown;
}

// Internal. The array lies inside the descriptor. It is null if the query fails.
static inline const int64_t *onednn_rs_dnnl_array_(
        const_dnnl_memory_desc_t desc, dnnl_query_t what) {
    dnnl_dims_t *array = NULL;
    return dnnl_memory_desc_query(desc, what, &array) == dnnl_success && array ? *array : NULL;
}

// Internal. Fills in all but the address, or returns what it has no description for.
static inline const char *onednn_rs_dnnl_describe_(
        const_dnnl_memory_desc_t desc, onednn_rs_tensor *tensor) {
    dnnl_format_kind_t format = dnnl_format_kind_undef;
    dnnl_data_type_t type = dnnl_data_type_undef;
    int32_t blockings = 0;
    dnnl_dim_t offset = 0;
    const int64_t *padded_dims = onednn_rs_dnnl_array_(desc, dnnl_query_padded_dims);
    const int64_t *padded_offsets = onednn_rs_dnnl_array_(desc, dnnl_query_padded_offsets);
    tensor->dl.shape = onednn_rs_dnnl_array_(desc, dnnl_query_dims);
    tensor->dl.strides = onednn_rs_dnnl_array_(desc, dnnl_query_strides);
    if (dnnl_memory_desc_query(desc, dnnl_query_format_kind, &format) || format != dnnl_blocked
            || dnnl_memory_desc_query(desc, dnnl_query_ndims_s32, &tensor->dl.ndim)
            || dnnl_memory_desc_query(desc, dnnl_query_data_type, &type)
            || dnnl_memory_desc_query(desc, dnnl_query_inner_nblks_s32, &blockings)
            || dnnl_memory_desc_query(desc, dnnl_query_submemory_offset_s64, &offset)
            || !tensor->dl.shape || !tensor->dl.strides || !padded_dims || !padded_offsets) {
        return "the memory's format is undefined, opaque or sparse; reorder it into a plain one";
    }

    tensor->dl.dtype = onednn_rs_dnnl_data_type_(type);
    if (!tensor->dl.dtype.bits) {
        return "the memory's type is not f32, f64, bf16, f16, s8, u8 or s32";
    }
    tensor->dl.byte_offset = (uint64_t)offset * (tensor->dl.dtype.bits / 8u);

    if (blockings > 1) return "the memory is blocked more than once, as weights are; reorder it";
    if (blockings == 1) {
        tensor->block_axis = (int32_t)onednn_rs_dnnl_array_(desc, dnnl_query_inner_idxs)[0];
        tensor->block_size = (int32_t)onednn_rs_dnnl_array_(desc, dnnl_query_inner_blks)[0];
    }
    for (int32_t axis = 0; axis < tensor->dl.ndim; ++axis) {
        const int64_t block = blockings == 1 && axis == tensor->block_axis ? tensor->block_size : 1;
        if (padded_offsets[axis] != 0 || padded_dims[axis] - tensor->dl.shape[axis] >= block) {
            return "the memory has padding beyond that of its last block; reorder it";
        }
    }
    return NULL;
}

// Sets `*tensor` to a view of the memory's present buffer, with no copy. The view points at the
// memory's dims and strides, so it lasts as long as the memory object.
//
// A failure leaves `*tensor` alone, and sets `*message`, unless that is null, to a static string.
static inline onednn_rs_status onednn_rs_tensor_from_dnnl(
        const_dnnl_memory_t memory, onednn_rs_tensor *tensor, const char **message) {
    onednn_rs_tensor view = onednn_rs_tensor_init(NULL, 0, 0, 0, NULL);
    const_dnnl_memory_desc_t desc = NULL;
    dnnl_engine_t engine = NULL;
    dnnl_engine_kind_t kind = dnnl_any_engine;
    onednn_rs_status status = ONEDNN_RS_UNSUPPORTED;
    const char *problem;
    if (!memory || !tensor || dnnl_memory_get_memory_desc(memory, &desc)
            || dnnl_memory_get_engine(memory, &engine) || dnnl_engine_get_kind(engine, &kind)
            || dnnl_memory_get_data_handle(memory, &view.dl.data)) {
        status = ONEDNN_RS_INVALID_ARGUMENT;
        problem = "the memory or the tensor is null, or oneDNN cannot describe the memory";
    } else if (kind != dnnl_cpu) {
        problem = "the memory is not on the CPU";
    } else {
        problem = onednn_rs_dnnl_describe_(desc, &view);
    }
    if (problem) {
        if (message) *message = problem;
        return status;
    }
    *tensor = view;
    return ONEDNN_RS_OK;
}

#if defined(__cplusplus) && __cplusplus >= 201703L
#include "onednn_rs.hpp"

namespace onednn_rs {

// Of a `dnnl::memory`, pass `memory.get()`. Only the buffer must outlive the tensor.
inline Tensor from_dnnl(const_dnnl_memory_t memory) {
    onednn_rs_tensor tensor;
    const char *message = "";
    const onednn_rs_status status = onednn_rs_tensor_from_dnnl(memory, &tensor, &message);
    if (status != ONEDNN_RS_OK) throw Error(status, message);
    return Tensor(tensor);
}

} // namespace onednn_rs
#endif

#endif // ONEDNN_RS_DNNL_H
