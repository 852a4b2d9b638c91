add_executable(rondo_benches ops_bench.cpp)
target_link_libraries(rondo_benches PRIVATE rondo_runtime benchmark::benchmark)

if(RONDO_WITH_CUDA)
  add_executable(tune_gemms tune_gemms.cpp)
  target_link_libraries(tune_gemms PRIVATE rondo_runtime)
endif()
