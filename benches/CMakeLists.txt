add_executable(rondo_benches ops_bench.cpp)
target_link_libraries(rondo_benches PRIVATE rondo_runtime benchmark::benchmark)

add_executable(rondo_sweep
  sweep/main.cpp sweep/sweep.cpp sweep/files.cpp sweep/inference.cpp sweep/steps.cpp sweep/training.cpp)
target_link_libraries(rondo_sweep PRIVATE rondo_runtime benchmark::benchmark)
target_compile_options(rondo_sweep PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(rondo_sweep rondo)  # it runs the program beside it

if(RONDO_WITH_CUDA)
  add_executable(tune_gemms tune_gemms.cpp)
  target_link_libraries(tune_gemms PRIVATE rondo_runtime)
endif()
