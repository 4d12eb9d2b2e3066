# Chooses between the bundled oneDNN and an installed one, and sets:
#   onednn_root     the installed one's prefix, or nothing
#   onednn_library  its libdnnl.so
#   onednn_flags    linker flags that reach it
# Cargo's build script checks the version and the thread runtime.

set(onednn_root "")
foreach(root IN ITEMS "${ONEDNN_ROOT}" "$ENV{ONEDNN_ROOT}" "$ENV{DNNLROOT}")
    if(root AND NOT onednn_root)
        set(onednn_root "${root}")
    endif()
endforeach()
set(ONEDNN_ROOT "${onednn_root}" CACHE PATH "The prefix of an installed oneDNN to link")
option(ONEDNN_RS_SYSTEM "Link the installed oneDNN that CMake finds, if ONEDNN_ROOT is empty" OFF)

set(onednn_root "${ONEDNN_ROOT}")
if(ONEDNN_RS_SYSTEM AND NOT onednn_root)
    find_path(onednn_headers oneapi/dnnl/dnnl_version.h NO_CACHE)
    if(NOT onednn_headers)
        message(FATAL_ERROR "ONEDNN_RS_SYSTEM is on, but no oneDNN was found. "
            "Set ONEDNN_ROOT to the folder that holds its `include` and `lib`.")
    endif()
    get_filename_component(onednn_root "${onednn_headers}/.." ABSOLUTE)
endif()

if(onednn_root)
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
else()
    message(STATUS "onednn_rs contains its own oneDNN")
    set(onednn_flags "")
endif()
