# Code of ours that runs on OpenMP takes the runtime of the program that links it, through -fopenmp.

# The function keeps these policies, whichever the host has set.
cmake_policy(VERSION 3.21)

# Sets `result` to nothing if this project's compilers link a runtime that has the function `entry`,
# and otherwise to a message with the cure.
function(onednn_rs_check_openmp entry result)
    set(${result} "" PARENT_SCOPE)
    get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
    set(probe_dir "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/onednn_rs_openmp")
    # A project that has C++ links our library with that compiler.
    if("CXX" IN_LIST languages)
        set(compiler "${CMAKE_CXX_COMPILER}")
        set(probe "${probe_dir}/probe.cpp")
    elseif("C" IN_LIST languages)
        set(compiler "${CMAKE_C_COMPILER}")
        set(probe "${probe_dir}/probe.c")
    else()
        return()
    endif()
    file(WRITE "${probe}" "#ifdef __cplusplus\nextern \"C\"\n#endif\nvoid ${entry}(void);\n"
        "int main(void) { ${entry}(); return 0; }\n")
    try_compile(onednn_rs_links_openmp "${probe_dir}" "${probe}" LINK_LIBRARIES -fopenmp)
    if(NOT onednn_rs_links_openmp)
        string(CONCAT problem
            "onednn_rs is set to run on OpenMP, but `${compiler} -fopenmp` links no runtime that "
            "has ${entry}. With Clang, install its runtime (`apt install libomp-dev`, "
            "`dnf install libomp-devel`). If Clang built onednn_rs, link with Clang too, or build "
            "onednn_rs with GCC, whose code runs on every runtime. To need no OpenMP, build "
            "onednn_rs without ONEDNN_RS_OPENMP and without an installed oneDNN.")
        set(${result} "${problem}" PARENT_SCOPE)
    endif()
endfunction()
