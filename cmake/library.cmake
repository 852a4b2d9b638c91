# What every target shares. Headers are included by their path from the repository root.
add_library(rondo_options INTERFACE)
target_include_directories(rondo_options INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(rondo_options INTERFACE cxx_std_20)
target_compile_definitions(rondo_options INTERFACE RONDO_WITH_CUDA=$<BOOL:${RONDO_WITH_CUDA}>)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-fno-math-errno>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${RONDO_CUDA_FLAGS}>")
target_link_libraries(rondo_options INTERFACE fmt::fmt)

# rondo_library(NAME SOURCES ... [CUDA_SOURCES ...] [USES ...]): one source folder as one target.
function(rondo_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;CUDA_SOURCES;USES" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  string(REPLACE "rondo_" "" short ${name})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${short})
  add_library(rondo::${short} ALIAS ${name})
  target_link_libraries(${name} PUBLIC rondo_options ${arg_USES})
  if(RONDO_WITH_CUDA AND arg_CUDA_SOURCES)
    target_sources(${name} PRIVATE ${arg_CUDA_SOURCES})
    target_link_libraries(${name} PUBLIC CUDA::cudart_static)
  endif()
endfunction()
