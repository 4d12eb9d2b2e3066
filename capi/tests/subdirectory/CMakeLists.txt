# A project that builds the library as a part of itself, without the layers.
cmake_minimum_required(VERSION 3.21)
project(hello CXX)
set(CMAKE_CXX_STANDARD 17)

set(ONEDNN_RS_LAYERS OFF)
add_subdirectory(../.. onednn_rs)
add_executable(hello ../../examples/hello.cpp)
target_link_libraries(hello PRIVATE onednn_rs::static)
add_executable(no_layers no_layers.cpp)
target_link_libraries(no_layers PRIVATE onednn_rs::shared)
