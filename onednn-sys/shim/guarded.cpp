// oneDNN lets C++ exceptions out through its C API, and they must not unwind into Rust.

#include <new>
#include <type_traits>

#include "bindings.h"

#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_THREADPOOL
// A stream that is given no pool would have one thread.
decltype(dnnl_stream_create) create_pooled_stream;
#define dnnl_stream_create create_pooled_stream
#endif

#define GUARDED(name, parameters, arguments)                                                 \
    static_assert(std::is_same<decltype(dnnl_rs_##name), decltype(dnnl_##name)>::value,      \
            "dnnl_rs_" #name " must have the signature of dnnl_" #name);                     \
    dnnl_status_t dnnl_rs_##name parameters {                                                \
        try {                                                                                \
            return dnnl_##name arguments;                                                    \
        } catch (const std::bad_alloc &) {                                                   \
            return dnnl_out_of_memory;                                                       \
        } catch (...) {                                                                      \
            return dnnl_runtime_error;                                                       \
        }                                                                                    \
    }
#include "guarded.def"
