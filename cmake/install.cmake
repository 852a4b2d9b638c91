# `cmake --install` and `cpack` ship the program, which has the presets inside, its manual, and the C++ API.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The toolkit and the OpenMP build of OpenBLAS may not be where the loader looks first.
set_target_properties(rondo PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS rondo)
install(PROGRAMS tools/prepare.py DESTINATION ${CMAKE_INSTALL_DATADIR}/rondo/tools)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
if(TARGET rondo_mpi)
  set_target_properties(rondo_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS rondo_mpi DESTINATION ${CMAKE_INSTALL_BINDIR}/../lib/rondo)
endif()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/rondo)
install(TARGETS rondo_options rondo_kernels rondo_profiling rondo_graphs rondo_runtime EXPORT rondo-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rondo)
install(DIRECTORY kernels profiling graphs runtime DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rondo FILES_MATCHING PATTERN *.hpp)
install(EXPORT rondo-targets NAMESPACE rondo:: DESTINATION ${package})
configure_file(cmake/rondo-config.cmake.in rondo-config.cmake @ONLY)
write_basic_package_version_file(rondo-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/dependencies.cmake ${PROJECT_BINARY_DIR}/rondo-config.cmake ${PROJECT_BINARY_DIR}/rondo-config-version.cmake
        DESTINATION ${package})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  include(CPack)
endif()
