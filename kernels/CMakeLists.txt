rondo_library(rondo_kernels
  SOURCES
    tensor.cpp footprint.cpp cpu/math.cpp
    attention/attention.cpp embedding/embedding.cpp gemm/gemm.cpp gemm_chain/gemm_chain.cpp kda/kda.cpp
    optimizer/optimizer.cpp readout/readout.cpp ring/ring.cpp rms_norm/rms_norm.cpp sums/sums.cpp
    swiglu/swiglu.cpp decider/decider.cpp decode/decode.cpp judge/judge.cpp moves/moves.cpp
    collective/average.cpp experts/experts.cpp groups/groups.cpp routing/routing.cpp
  CUDA_SOURCES
    cuda/context.cu cuda/hopper.cu
    attention/forward.cu attention/backward.cu embedding/embedding.cu gemm/blas.cpp
    gemm_chain/gemm_chain.cu
    kda/prepare.cu kda/scan.cu kda/chunk_gradients.cu kda/conv_backward.cu optimizer/optimizer.cu
    readout/readout.cu ring/ring.cu rms_norm/rms_norm.cu sums/sums.cu swiglu/swiglu.cu
    decider/decider.cu decode/mixers.cu decode/project.cu decode/sample.cu judge/judge.cu moves/moves.cu
    collective/nccl.cpp experts/experts.cu groups/groups.cu routing/routing.cu
  USES OpenMP::OpenMP_CXX PkgConfig::OpenBLAS)
if(RONDO_WITH_CUDA)
  target_link_libraries(rondo_kernels PUBLIC CUDA::cublasLt ${CMAKE_DL_LIBS})
endif()
