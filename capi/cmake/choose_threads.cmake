# Chooses the threads, once choose_onednn.cmake has run, and sets:
#   cargo_features  those that choose the threads
#   shared_openmp   how the shared library gets OpenMP: nothing, a library, or `host_openmp`
#   static_openmp   the same for the static library
#   openmp_entry    a function that the host's runtime must have, if either library takes that one
#   shared_takes_host_openmp  whether the shared library does
#
# Our packages never put GCC's runtime on a host's link line. It would take a Clang program's calls
# of omp_get_thread_num, while LLVM's runtime ran its regions, and every thread would be number 0.

include("${CMAKE_CURRENT_LIST_DIR}/host_openmp.cmake")
option(ONEDNN_RS_OPENMP "Run on the OpenMP of the program, not on the library's own workers" OFF)

# The compiler that links the program turns this flag into its own runtime.
set(host_openmp -fopenmp)
foreach(name IN ITEMS cargo_features shared_openmp static_openmp openmp_entry)
    set(${name} "")
endforeach()

if(onednn_root)
    execute_process(COMMAND "${CMAKE_READELF}" -d "${onednn_library}"
        OUTPUT_VARIABLE dynamic_section COMMAND_ERROR_IS_FATAL ANY)
    if(dynamic_section MATCHES "\\(NEEDED\\)[^\n]*\\[(lib[gi]?omp[^]]*)\\]")
        # We share its threads, so we need the runtime that it loads into the process in any case.
        set(shared_openmp "-l:${CMAKE_MATCH_1}")
        set(static_openmp "${shared_openmp}")
        # A oneDNN that was built for GCC's runtime runs on the host's, whichever that is. The other
        # runtimes may be named, since they serve the code of both compilers.
        if(CMAKE_MATCH_1 MATCHES "^libgomp")
            set(static_openmp "${host_openmp}")
        endif()
    elseif(ONEDNN_RS_OPENMP)
        message(FATAL_ERROR "ONEDNN_RS_OPENMP is on, but ${onednn_library} uses no OpenMP. "
            "Turn the option off, or set ONEDNN_ROOT to nothing for the bundled oneDNN.")
    endif()
elseif(ONEDNN_RS_OPENMP)
    set(cargo_features --features openmp)
    set(shared_openmp "${host_openmp}")
    set(static_openmp "${host_openmp}")
endif()

if(static_openmp STREQUAL host_openmp)
    set(openmp_entry GOMP_parallel)
    if(CMAKE_CXX_COMPILER_ID MATCHES "Clang|IntelLLVM")
        set(openmp_entry __kmpc_fork_call)
    endif()
    onednn_rs_check_openmp(${openmp_entry} problem)
    if(problem)
        message(FATAL_ERROR "${problem}")
    endif()
endif()

if(shared_openmp STREQUAL host_openmp)
    set(shared_takes_host_openmp TRUE)
else()
    set(shared_takes_host_openmp FALSE)
endif()
