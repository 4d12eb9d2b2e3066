# Installs the libraries, the headers, a CMake package and a pkg-config file. Both packages find
# the rest from their own place, so the prefix may be moved.

include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/onednn_rs")

install(TARGETS onednn_rs_shared onednn_rs_static EXPORT onednn_rs)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ../LICENSE ../NOTICE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/onednn_rs")

install(EXPORT onednn_rs NAMESPACE onednn_rs:: FILE onednn_rs-targets.cmake
    DESTINATION "${package_dir}")
write_basic_package_version_file(onednn_rs-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/onednn_rs-config.cmake.in onednn_rs-config.cmake @ONLY)
install(FILES cmake/host_openmp.cmake "${CMAKE_CURRENT_BINARY_DIR}/onednn_rs-config.cmake"
    "${CMAKE_CURRENT_BINARY_DIR}/onednn_rs-config-version.cmake" DESTINATION "${package_dir}")

file(RELATIVE_PATH lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
set(public_libs ${onednn_flags})
set(private_libs ${system_libraries})
if(shared_takes_host_openmp)
    list(APPEND public_libs ${shared_openmp})
else()
    list(APPEND private_libs ${static_openmp})
endif()
list(JOIN public_libs " " public_libs)
list(JOIN private_libs " " private_libs)
configure_file(cmake/onednn_rs.pc.in onednn_rs.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/onednn_rs.pc"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
