cmake_minimum_required(VERSION 3.21)
project(hello CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(onednn_rs REQUIRED)
add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE onednn_rs::shared)
