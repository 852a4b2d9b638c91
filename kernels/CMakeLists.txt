rondo_library(rondo_kernels
  SOURCES
    attention/attention.cpp collective/average.cpp cpu/math.cpp decider/decider.cpp decode/decode.cpp
    embedding/embedding.cpp experts/experts.cpp footprint.cpp gemm/gemm.cpp gemm_chain/gemm_chain.cpp
    groups/groups.cpp judge/judge.cpp kda/kda.cpp moves/moves.cpp optimizer/optimizer.cpp readout/readout.cpp
    ring/ring.cpp rms_norm/rms_norm.cpp routing/routing.cpp sums/sums.cpp swiglu/swiglu.cpp tensor.cpp
  CUDA_SOURCES
    attention/backward.cu attention/forward.cu collective/nccl.cpp cuda/context.cu cuda/hopper.cu decider/decider.cu
    decode/mixers.cu decode/project.cu decode/sample.cu embedding/embedding.cu experts/experts.cu gemm/blas.cpp
    gemm_chain/gemm_chain.cu groups/groups.cu judge/judge.cu kda/chunk_gradients.cu kda/conv_backward.cu
    kda/prepare.cu kda/scan.cu moves/moves.cu optimizer/optimizer.cu readout/readout.cu ring/ring.cu
    rms_norm/rms_norm.cu routing/routing.cu sums/sums.cu swiglu/swiglu.cu
  USES OpenMP::OpenMP_CXX PkgConfig::OpenBLAS)
if(RONDO_WITH_CUDA)
  target_link_libraries(rondo_kernels PUBLIC CUDA::cublasLt ${CMAKE_DL_LIBS})
endif()
