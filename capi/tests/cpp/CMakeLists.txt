# Tests an installed package. CMAKE_PREFIX_PATH must also lead to a full oneDNN and to DLPack.
cmake_minimum_required(VERSION 3.21)
project(onednn_rs_tests C CXX)
enable_testing()

find_package(onednn_rs REQUIRED)
find_package(dnnl REQUIRED)
find_package(dlpack REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-O1 -Wall -Wextra -Wpedantic -Werror)
# Warnings in a system header would go unseen.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)

# conda-forge's build needs the newer libstdc++ that lies beside it.
target_link_directories(DNNL::dnnl INTERFACE "$<TARGET_FILE_DIR:DNNL::dnnl>")

function(add_program name source)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${ARGN})
    add_test(NAME ${name} COMMAND ${name})
endfunction()

add_program(dlpack_first dlpack.c onednn_rs::shared dlpack::dlpack)
target_compile_definitions(dlpack_first PRIVATE DLPACK_FIRST)
add_program(dlpack_last dlpack.c onednn_rs::static dlpack::dlpack)
add_program(from_dnnl from_dnnl.c DNNL::dnnl onednn_rs::shared)

add_library(sanitizers INTERFACE)
target_compile_options(sanitizers INTERFACE -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(sanitizers INTERFACE -fsanitize=address,undefined)
add_program(wrapper wrapper.cpp onednn_rs::shared dlpack::dlpack sanitizers)
add_program(classes classes.cpp onednn_rs::shared sanitizers)
add_program(pool pool.cpp onednn_rs::shared Threads::Threads sanitizers)
add_program(from_c layers.c onednn_rs::shared sanitizers)
add_program(threads threads.cpp onednn_rs::shared OpenMP::OpenMP_CXX sanitizers)

add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE onednn_rs::shared)
add_program(plugin_host plugin.cpp onednn_rs::shared ${CMAKE_DL_LIBS})
target_compile_definitions(plugin_host PRIVATE HOST PLUGIN="$<TARGET_FILE:plugin>")
set_tests_properties(plugin_host PROPERTIES TIMEOUT 300)

# If either library let a symbol of oneDNN out, one of these orders would lose its convolutions.
add_library(pipeline OBJECT ../../examples/pipeline.cpp)
target_link_libraries(pipeline PRIVATE onednn_rs::shared DNNL::dnnl)
foreach(kind IN ITEMS shared static)
    add_program(pipeline_${kind}_first $<TARGET_OBJECTS:pipeline> onednn_rs::${kind} DNNL::dnnl)
    add_program(pipeline_${kind}_last $<TARGET_OBJECTS:pipeline> DNNL::dnnl onednn_rs::${kind})
endforeach()
