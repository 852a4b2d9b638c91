# Runs at every build, and touches its output only when the commit has changed.
set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(rondo_build_info
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION} -DOUTPUT=${build_info}
          -P ${PROJECT_SOURCE_DIR}/cmake/build_info.cmake
  BYPRODUCTS ${build_info})

rondo_library(rondo_runtime
  SOURCES
    bench.cpp checkpoint.cpp corpus.cpp dataset.cpp files.cpp metrics.cpp profile.cpp run_folder.cpp safetensors.cpp
    schedule.cpp scoring.cpp comparison.cpp experiment.cpp plot.cpp report.cpp tables.cpp
    evaluation.cpp exit_policy.cpp frontier.cpp generation.cpp statistics.cpp verdict.cpp
    selftest.cpp settings.cpp settings_text.cpp step_dump.cpp stepper.cpp trainer.cpp
        corpus_file.cpp presets.cpp matching.cpp scaling.cpp scaling_law.cpp likelihood.cpp export.cpp lines.cpp
    corpus_paths.cpp decompress.cpp launcher.cpp saver.cpp unpack.cpp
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
