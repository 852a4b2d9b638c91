rondo_library(rondo_graphs
  SOURCES
    program.cpp memory_plan.cpp dependencies.cpp executor.cpp cpu_executor.cpp engine.cpp
    models/parameters.cpp models/pass.cpp models/layers.cpp models/looped.cpp
    models/looped_inference.cpp models/looped_objective.cpp models/newton_schulz.cpp
    models/findings.cpp models/moe.cpp models/moe_family.cpp models/moe_layers.cpp
    models/optimizer.cpp models/sublayers.cpp models/workload.cpp
  CUDA_SOURCES cuda_executor.cpp capture.cu
  USES rondo_kernels rondo_profiling)
