# Chooses between the bundled oneDNN and an installed one, and sets:
#   onednn_root    the installed one's prefix, or nothing
#   onednn_flags   linker flags that reach it
#   runtime_flags  the other libraries that our code needs
#   cargo_features those that choose the threads
# Cargo's build script checks the version and the thread runtime.

set(onednn_root "")
foreach(root IN ITEMS "${ONEDNN_ROOT}" "$ENV{ONEDNN_ROOT}" "$ENV{DNNLROOT}")
    if(root AND NOT onednn_root)
        set(onednn_root "${root}")
    endif()
endforeach()
set(ONEDNN_ROOT "${onednn_root}" CACHE PATH "The prefix of an installed oneDNN to link")
option(ONEDNN_RS_SYSTEM "Link the installed oneDNN that CMake finds, if ONEDNN_ROOT is empty" OFF)
option(ONEDNN_RS_WORKERS "Run the bundled oneDNN on the library's own workers, not on OpenMP" OFF)

set(cargo_features "")
set(onednn_root "${ONEDNN_ROOT}")
if(ONEDNN_RS_SYSTEM AND NOT onednn_root)
    find_path(onednn_headers oneapi/dnnl/dnnl_version.h NO_CACHE)
    if(NOT onednn_headers)
        message(FATAL_ERROR "ONEDNN_RS_SYSTEM is on, but no oneDNN was found. "
            "Set ONEDNN_ROOT to the folder that holds its `include` and `lib`.")
    endif()
    get_filename_component(onednn_root "${onednn_headers}/.." ABSOLUTE)
endif()

if(onednn_root AND ONEDNN_RS_WORKERS)
    message(FATAL_ERROR "ONEDNN_RS_WORKERS is on, but the oneDNN in ${onednn_root} keeps its own "
        "threads. Turn the option off, or set ONEDNN_ROOT to nothing for the bundled one.")
elseif(onednn_root)
    find_file(onednn_library libdnnl.so NO_CACHE NO_DEFAULT_PATH PATHS "${onednn_root}"
        PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}")
    if(NOT onednn_library)
        message(FATAL_ERROR "${onednn_root} has no libdnnl.so in `lib` or `lib64`. "
            "Point ONEDNN_ROOT at another oneDNN, or set it to nothing for the bundled one.")
    endif()
    message(STATUS "onednn_rs links ${onednn_library}")
    cmake_path(GET onednn_library PARENT_PATH onednn_dir)
    # A program needs the rpath too, since this oneDNN may need the libstdc++ that lies beside it.
    set(onednn_flags "-L${onednn_dir}" "-Wl,-rpath,${onednn_dir}" -ldnnl)

    # We share its threads, so we need the very OpenMP library that it loads, if it loads one.
    execute_process(COMMAND "${CMAKE_READELF}" -d "${onednn_library}"
        OUTPUT_VARIABLE dynamic_section COMMAND_ERROR_IS_FATAL ANY)
    set(runtime_flags "")
    if(dynamic_section MATCHES "\\(NEEDED\\)[^\n]*\\[(lib[gi]?omp[^]]*)\\]")
        set(runtime_flags "-l:${CMAKE_MATCH_1}")
    endif()
else()
    message(STATUS "onednn_rs contains its own oneDNN")
    set(onednn_flags "")
    set(runtime_flags "")
    if(NOT ONEDNN_RS_WORKERS)
        set(cargo_features --features openmp)
        if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
            # It may lie in a folder of Clang's own, which a plain link does not search.
            find_package(OpenMP REQUIRED COMPONENTS CXX)
            cmake_path(GET OpenMP_omp_LIBRARY PARENT_PATH openmp_dir)
            set(runtime_flags "-L${openmp_dir}" -lomp)
        else()
            set(runtime_flags -lgomp)
        endif()
    endif()
endif()
list(APPEND runtime_flags -lstdc++ -lm -ldl -lpthread)
