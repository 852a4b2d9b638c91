add_executable(rondo_tests
  support/support.cpp support/rig.cpp
  kernels/op_cases.cpp kernels/depth_cases.cpp kernels/moe_cases.cpp kernels/ops_test.cpp kernels/tensor_test.cpp
  profiling/history_test.cpp profiling/step_timer_test.cpp
  graphs/executor_test.cpp graphs/model_test.cpp graphs/moe_test.cpp graphs/plan_test.cpp
  runtime/checkpoint_test.cpp runtime/dataset_test.cpp runtime/profile_test.cpp runtime/settings_test.cpp
  runtime/trainer_test.cpp runtime/inference_test.cpp runtime/comparison_test.cpp
  runtime/budget_test.cpp runtime/length_groups_test.cpp runtime/moe_runs_test.cpp
  tools/cli_test.cpp tools/moe_cli_test.cpp tools/faults_test.cpp tools/input_test.cpp tools/ranks_test.cpp)
target_compile_definitions(rondo_tests PRIVATE RONDO_SOURCE="${PROJECT_SOURCE_DIR}")
target_link_libraries(rondo_tests PRIVATE rondo_runtime GTest::gmock GTest::gtest_main)
target_compile_options(rondo_tests PRIVATE $<$<CONFIG:Release>:-O1>)
target_precompile_headers(rondo_tests PRIVATE <gmock/gmock.h> <nlohmann/json.hpp> <fmt/format.h>)
add_dependencies(rondo_tests rondo)  # the command line's tests run the program beside them

include(GoogleTest)
gtest_discover_tests(rondo_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
