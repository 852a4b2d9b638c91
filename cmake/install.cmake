# `cmake --install` and `cpack` ship the program, which has the presets inside, and its manual.
include(GNUInstallDirs)

# The toolkit and the OpenMP build of OpenBLAS may not be where the loader looks first.
set_target_properties(rondo PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS rondo)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  include(CPack)
endif()
