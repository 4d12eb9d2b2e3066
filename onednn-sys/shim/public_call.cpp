// The functions of src/call.rs over oneDNN's public API, which binds the arguments anew on each
// execution. The slim library brings a faster version of its own.

#include <new>
#include <vector>

#include "bindings.h"

struct dnnl_rs_call {
    const_dnnl_primitive_t primitive;
    dnnl_stream_t stream;
    std::vector<dnnl_exec_arg_t> arguments;
};

extern "C" {

dnnl_status_t dnnl_rs_call_create(dnnl_rs_call **call, const_dnnl_primitive_t primitive,
        dnnl_stream_t stream, int count, const dnnl_exec_arg_t *arguments) {
    if (count < 0) return dnnl_invalid_arguments;
    try {
        *call = new dnnl_rs_call {primitive, stream, {arguments, arguments + count}};
        return dnnl_success;
    } catch (const std::bad_alloc &) {
        return dnnl_out_of_memory;
    }
}

dnnl_status_t dnnl_rs_call_execute(dnnl_rs_call *call) {
    const int count = static_cast<int>(call->arguments.size());
    return dnnl_rs_primitive_execute(call->primitive, call->stream, count, call->arguments.data());
}

dnnl_status_t dnnl_rs_call_destroy(dnnl_rs_call *call) {
    delete call;
    return dnnl_success;
}

} // extern "C"
