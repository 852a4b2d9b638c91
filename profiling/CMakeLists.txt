rondo_library(rondo_profiling
  SOURCES nvtx.cpp step_timer.cpp history.cpp
  CUDA_SOURCES kernel_records.cpp
  USES nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
if(RONDO_WITH_CUDA)
  target_include_directories(rondo_profiling SYSTEM PRIVATE $<TARGET_PROPERTY:CUDA::cupti,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(rondo_profiling PRIVATE RONDO_CUPTI_LIBRARY="libcupti.so.${CUDAToolkit_VERSION_MAJOR}")
endif()
