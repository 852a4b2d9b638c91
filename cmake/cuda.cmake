# Decides whether this build has a CUDA backend, and leaves the answer in RONDO_WITH_CUDA.
set(RONDO_WITH_CUDA OFF)
if(RONDO_CUDA STREQUAL "AUTO")
  find_package(CUDAToolkit 13.0 QUIET)
elseif(RONDO_CUDA)
  find_package(CUDAToolkit 13.0 REQUIRED)
endif()

if(CUDAToolkit_FOUND AND RONDO_CUDA)
  set(RONDO_WITH_CUDA ON)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  set(CMAKE_CUDA_ARCHITECTURES OFF)  # older CMake cannot spell 90a, so the flags are written out below
  enable_language(CUDA)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # which CMake only knows from 3.25.2 on
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  set(RONDO_CUDA_FLAGS --expt-relaxed-constexpr -lineinfo)
  foreach(entry IN LISTS RONDO_CUDA_ARCHITECTURES)
    string(REGEX REPLACE "^90(-real)?$" "90a-real" entry ${entry})  # a Hopper is always given its own kernels
    string(REPLACE "-real" "" arch ${entry})
    list(APPEND RONDO_CUDA_FLAGS -gencode=arch=compute_${arch},code=sm_${arch})
    if(entry STREQUAL arch)  # PTX as well, for GPUs that are not in the list
      list(APPEND RONDO_CUDA_FLAGS -gencode=arch=compute_${arch},code=compute_${arch})
    endif()
  endforeach()
  message(STATUS "rondo: CUDA ${CUDAToolkit_VERSION} backend for ${RONDO_CUDA_ARCHITECTURES}")
else()
  message(STATUS "rondo: CPU backend only (the CUDA backend needs CUDA Toolkit 13.0 or later)")
endif()
