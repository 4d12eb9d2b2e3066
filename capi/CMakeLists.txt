# Builds libonednn_rs with Cargo, and packages it. docs/cpp.md is the manual.
cmake_minimum_required(VERSION 3.21)

set(manifest "${CMAKE_CURRENT_SOURCE_DIR}/../Cargo.toml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manifest}")
file(STRINGS "${manifest}" version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(onednn_rs VERSION ${version} LANGUAGES C CXX
    DESCRIPTION "Neural-network operators and layers, forward and backward, on oneDNN")

if(APPLE OR WIN32)
    message(FATAL_ERROR "onednn_rs hides its symbols with GNU binutils, which needs an ELF system "
        "such as Linux. The Rust crate has no such limit.")
endif()

include(GNUInstallDirs)
include(cmake/choose_onednn.cmake)
include(cmake/choose_threads.cmake)

option(ONEDNN_RS_LAYERS "Include the layers, which make the first build longer" ON)
if(ONEDNN_RS_LAYERS)
    list(APPEND cargo_features --features layers)
endif()
include(cmake/cargo.cmake)

set(system_libraries -lstdc++ -lm -ldl -lpthread)

foreach(kind IN ITEMS shared static)
    set(target onednn_rs_${kind})
    string(TOUPPER ${kind} type)
    add_library(${target} ${type} "${prelinked_object}")
    add_library(onednn_rs::${kind} ALIAS ${target})
    add_dependencies(${target} onednn_rs_prelink)
    set_target_properties(${target} PROPERTIES
        OUTPUT_NAME onednn_rs EXPORT_NAME ${kind} LINKER_LANGUAGE C)
    target_include_directories(${target} INTERFACE
        "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
        "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
    target_link_libraries(${target} PUBLIC ${onednn_flags} PRIVATE ${system_libraries})
endforeach()

target_link_libraries(onednn_rs_static PRIVATE ${static_openmp})
if(shared_takes_host_openmp)
    # The library leaves OpenMP's symbols undefined, so that it loads no runtime beside the host's.
    target_link_libraries(onednn_rs_shared INTERFACE ${shared_openmp})
else()
    target_link_libraries(onednn_rs_shared PRIVATE ${shared_openmp})
    target_link_options(onednn_rs_shared PRIVATE "LINKER:--no-undefined")
endif()

# The ABI only grows, so the soname does not follow the version.
set_target_properties(onednn_rs_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
# Unloading would pull the code out from under the idle threads.
target_link_options(onednn_rs_shared PRIVATE "LINKER:-z,nodelete")

option(ONEDNN_RS_INSTALL "Install the libraries, headers and packages" ${PROJECT_IS_TOP_LEVEL})
if(ONEDNN_RS_INSTALL)
    include(cmake/install.cmake)
endif()
