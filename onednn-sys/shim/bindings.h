// Everything that the generated Rust bindings cover.

#pragma once

#include "oneapi/dnnl/dnnl.h"
#include "oneapi/dnnl/dnnl_debug.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GUARDED(name, parameters, arguments) dnnl_status_t dnnl_rs_##name parameters;
#include "guarded.def"
#undef GUARDED

#ifdef __cplusplus
}
#endif
