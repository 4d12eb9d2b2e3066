// Views of the host's memory objects put each element where the host's oneDNN puts it.

#include <onednn_rs_dnnl.h>

#include "expect.h"

#define OK(call) EXPECT((call) == 0)

enum { RANK = 4, LEN = 2 * 20 * 3 * 2 };
static const dnnl_dims_t dims = {2, 20, 3, 2};
static dnnl_engine_t engine;
static dnnl_stream_t stream;

static dnnl_memory_desc_t describe(
        const dnnl_dims_t of, dnnl_data_type_t type, dnnl_format_tag_t tag) {
    dnnl_memory_desc_t desc;
    OK(dnnl_memory_desc_create_with_tag(&desc, RANK, of, type, tag));
    return desc;
}

// It frees the descriptor, which a view must not depend on.
static dnnl_memory_t memory_of(dnnl_memory_desc_t desc, void *buffer) {
    dnnl_memory_t memory;
    OK(dnnl_memory_create(&memory, desc, engine, buffer));
    OK(dnnl_memory_desc_destroy(desc));
    return memory;
}

static void host_reorder(dnnl_memory_t from, dnnl_memory_t to) {
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
    const_dnnl_memory_desc_t source, destination;
    dnnl_primitive_desc_t desc;
    dnnl_primitive_t reorder;
    OK(dnnl_memory_get_memory_desc(from, &source));
    OK(dnnl_memory_get_memory_desc(to, &destination));
    OK(dnnl_reorder_primitive_desc_create(&desc, source, engine, destination, engine, NULL));
    OK(dnnl_primitive_create(&reorder, desc));
    OK(dnnl_primitive_execute(reorder, stream, 2, arguments));
    OK(dnnl_stream_wait(stream));
    OK(dnnl_primitive_destroy(reorder));
    OK(dnnl_primitive_desc_destroy(desc));
}

// The host writes the memory, and we read it back. Without `is_signed`, values reach above 127.
static void expect_round_trip(dnnl_memory_desc_t desc, int is_signed) {
    static float buffer[16 * LEN];
    float values[LEN], read[LEN];
    dnnl_memory_t plain = memory_of(describe(dims, dnnl_f32, dnnl_nchw), values);
    dnnl_memory_t memory = memory_of(desc, buffer);
    const onednn_rs_op reorder = onednn_rs_op_init(ONEDNN_RS_REORDER);
    const onednn_rs_output output = {
            onednn_rs_tensor_init(read, ONEDNN_RS_DL_FLOAT, 32, RANK, dims), ONEDNN_RS_OVERWRITE};
    onednn_rs_tensor view;

    for (int at = 0; at < LEN; ++at) values[at] = (float)(is_signed ? at - LEN / 2 : at);
    host_reorder(plain, memory);
    OK(onednn_rs_tensor_from_dnnl(memory, &view, NULL));
    EXPECT(view.dl.data == buffer);
    OK(onednn_rs_run(&reorder, ONEDNN_RS_FORWARD, &view, 1, &output, 1));
    for (int at = 0; at < LEN; ++at) EXPECT(read[at] == values[at]);
    OK(dnnl_memory_destroy(memory));
    OK(dnnl_memory_destroy(plain));
}

static void expect_refusal(dnnl_memory_t memory, onednn_rs_status status, const char *words) {
    onednn_rs_tensor view = onednn_rs_tensor_from_dlpack(NULL);
    const char *message = "";
    EXPECT(onednn_rs_tensor_from_dnnl(memory, &view, &message) == status);
    EXPECT(strstr(message, words) && view.dl.ndim == -1);
    OK(dnnl_memory_destroy(memory));
}

int main(void) {
    const dnnl_format_tag_t tags[] = {dnnl_nchw, dnnl_nhwc, dnnl_nChw8c, dnnl_nChw16c, dnnl_Acdb8a};
    const dnnl_data_type_t types[] = {dnnl_f32, dnnl_bf16, dnnl_f16, dnnl_s32, dnnl_s8, dnnl_u8};
    const dnnl_dims_t larger = {3, 28, 4, 3}, corner = {1, 8, 1, 1};
    dnnl_memory_desc_t whole, part;
    OK(dnnl_engine_create(&engine, dnnl_cpu, 0));
    OK(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));

    for (size_t tag = 0; tag < sizeof tags / sizeof tags[0]; ++tag) {
        for (size_t type = 0; type < sizeof types / sizeof types[0]; ++type) {
            expect_round_trip(describe(dims, types[type], tags[tag]), types[type] != dnnl_u8);
        }
    }
    whole = describe(larger, dnnl_f32, dnnl_nChw8c);
    OK(dnnl_memory_desc_create_submemory(&part, whole, dims, corner));
    expect_round_trip(part, 1);
    OK(dnnl_memory_desc_destroy(whole));

    expect_refusal(NULL, ONEDNN_RS_INVALID_ARGUMENT, "null");
    expect_refusal(memory_of(describe(dims, dnnl_f32, dnnl_OIhw8i8o), DNNL_MEMORY_ALLOCATE),
            ONEDNN_RS_UNSUPPORTED, "blocked more than once");
    expect_refusal(memory_of(describe(dims, dnnl_f8_e5m2, dnnl_nchw), DNNL_MEMORY_ALLOCATE),
            ONEDNN_RS_UNSUPPORTED, "type");
    OK(dnnl_memory_desc_create_with_tag(&whole, 0, NULL, dnnl_f32, dnnl_format_tag_undef));
    expect_refusal(memory_of(whole, NULL), ONEDNN_RS_UNSUPPORTED, "undefined");

    OK(dnnl_stream_destroy(stream));
    OK(dnnl_engine_destroy(engine));
    return 0;
}
