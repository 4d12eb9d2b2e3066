# The target `onednn_rs_prelink` makes `prelinked_object`, from which both libraries are linked.

find_program(ONEDNN_RS_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin"
    DOC "Rust's build tool")
if(NOT ONEDNN_RS_CARGO)
    message(FATAL_ERROR "onednn_rs needs Rust, and `cargo` was not found. "
        "Install it with rustup, or set ONEDNN_RS_CARGO to its path.")
endif()
set(ONEDNN_RS_TARGET_DIR "${CMAKE_CURRENT_BINARY_DIR}/cargo" CACHE PATH
    "Where Cargo keeps its work; builds that share it compile the library once")

set(archive "${ONEDNN_RS_TARGET_DIR}/release/libonednn_rs.a")
set(prelinked_object "${CMAKE_CURRENT_BINARY_DIR}/onednn_rs.o")

# It always runs, since Cargo knows best what is out of date. It always optimises, since the kernels
# are of no use otherwise. The variables keep Cargo to the oneDNN that was chosen when configuring.
add_custom_target(onednn_rs_cargo
    COMMAND "${CMAKE_COMMAND}" -E env --unset=DNNLROOT "ONEDNN_ROOT=${onednn_root}"
        "CXX=${CMAKE_CXX_COMPILER}"
        "${ONEDNN_RS_CARGO}" rustc --release --locked --package onednn-capi --lib ${cargo_features}
        --crate-type staticlib --target-dir "${ONEDNN_RS_TARGET_DIR}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    BYPRODUCTS "${archive}"
    USES_TERMINAL VERBATIM)

add_custom_command(OUTPUT "${prelinked_object}"
    COMMAND "${CMAKE_COMMAND}" "-DARCHIVE=${archive}" "-DOBJECT=${prelinked_object}"
        "-DLD=${CMAKE_LINKER}" "-DNM=${CMAKE_NM}" "-DOBJCOPY=${CMAKE_OBJCOPY}"
        -P "${CMAKE_CURRENT_LIST_DIR}/prelink.cmake"
    DEPENDS "${archive}" "${CMAKE_CURRENT_LIST_DIR}/prelink.cmake"
    COMMENT "Hiding every symbol but onednn_rs_*"
    VERBATIM)
add_custom_target(onednn_rs_prelink DEPENDS "${prelinked_object}")
add_dependencies(onednn_rs_prelink onednn_rs_cargo)
