# A program with OpenMP of its own, against an installed package. Configure it with each compiler.
cmake_minimum_required(VERSION 3.21)
project(openmp_host C)
enable_testing()

find_package(onednn_rs REQUIRED)
find_package(OpenMP REQUIRED)
add_compile_options(-O1 -Wall -Wextra -Wpedantic -Werror)

# Either order may decide which runtime a call binds to.
foreach(kind IN ITEMS shared static)
    add_executable(${kind}_first host.c)
    target_link_libraries(${kind}_first PRIVATE onednn_rs::${kind} OpenMP::OpenMP_C)
    add_executable(${kind}_last host.c)
    target_link_libraries(${kind}_last PRIVATE OpenMP::OpenMP_C onednn_rs::${kind})
    foreach(program IN ITEMS ${kind}_first ${kind}_last)
        add_test(NAME ${program} COMMAND ${program} ${THREADS})
        add_test(NAME ${program}_bound COMMAND ${program} ${THREADS})
        set_tests_properties(${program}_bound PROPERTIES ENVIRONMENT OMP_PROC_BIND=true)
    endforeach()
endforeach()

# A build on OpenMP shares the team that the child has lost, as the host's own regions do.
if(THREADS STREQUAL workers)
    add_executable(load_after_fork load_after_fork.c)
    target_include_directories(load_after_fork PRIVATE
        "$<TARGET_PROPERTY:onednn_rs::shared,INTERFACE_INCLUDE_DIRECTORIES>")
    target_link_libraries(load_after_fork PRIVATE OpenMP::OpenMP_C ${CMAKE_DL_LIBS})
    add_test(NAME load_after_fork COMMAND load_after_fork "$<TARGET_FILE:onednn_rs::shared>")
endif()
