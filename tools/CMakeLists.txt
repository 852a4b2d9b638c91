find_package(CLI11 REQUIRED)
add_executable(rondo
  main.cpp options.cpp output.cpp supervision.cpp
  ab.cpp bench.cpp dump_step.cpp eval.cpp export.cpp fit.cpp generate.cpp history.cpp match.cpp plan.cpp profile.cpp
  report.cpp score.cpp selftest.cpp settings.cpp train.cpp)
target_link_libraries(rondo PRIVATE rondo_runtime CLI11::CLI11)
# Nothing here is hot, and the parser's templates take most of the time to compile.
target_compile_options(rondo PRIVATE $<$<CONFIG:Release>:-O1>)
if(TARGET rondo_mpi)
  add_dependencies(rondo rondo_mpi)
endif()
