# Runs at every build, and touches its output only when the commit has changed.
set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(rondo_build_info
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${build_info}
          -P ${PROJECT_SOURCE_DIR}/cmake/build_info.cmake
  BYPRODUCTS ${build_info})

rondo_library(rondo_runtime
  SOURCES
    bench.cpp checkpoint.cpp comparison.cpp corpus.cpp corpus_file.cpp corpus_paths.cpp dataset.cpp decompress.cpp
    evaluation.cpp exit_policy.cpp experiment.cpp export.cpp files.cpp frontier.cpp generation.cpp launcher.cpp
    length_groups.cpp likelihood.cpp lines.cpp matching.cpp metrics.cpp plan.cpp plot.cpp presets.cpp profile.cpp
    report.cpp run.cpp run_folder.cpp safetensors.cpp saver.cpp scaling.cpp scaling_law.cpp schedule.cpp scoring.cpp
    selftest.cpp settings.cpp settings_keys.cpp settings_text.cpp statistics.cpp step_dump.cpp stepper.cpp tables.cpp
    trainer.cpp unpack.cpp verdict.cpp
    ${build_info}
  USES rondo_graphs rondo_profiling nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus PkgConfig::xxHash
       PkgConfig::Compression Threads::Threads)
add_dependencies(rondo_runtime rondo_build_info)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  add_library(rondo_mpi MODULE mpi_ranks.cpp)
  target_link_libraries(rondo_mpi PRIVATE rondo_options MPI::MPI_CXX)
  set_target_properties(rondo_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/rondo)
endif()
