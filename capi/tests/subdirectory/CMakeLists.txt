# A project that builds the library as a part of itself.
cmake_minimum_required(VERSION 3.21)
project(hello CXX)
set(CMAKE_CXX_STANDARD 17)

add_subdirectory(../.. onednn_rs)
add_executable(hello ../../examples/hello.cpp)
target_link_libraries(hello PRIVATE onednn_rs::static)
