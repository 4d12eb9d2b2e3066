// What the headers say of the library, for src/version.rs to compare with the one that is loaded.

#include "oneapi/dnnl/dnnl.h"

extern "C" const dnnl_version_t *dnnl_rs_header_version() {
    static const dnnl_version_t version = {DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR,
            DNNL_VERSION_PATCH, nullptr, DNNL_CPU_RUNTIME, DNNL_GPU_RUNTIME};
    return &version;
}
