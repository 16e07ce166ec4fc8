runnel_layer(gpu PUBLIC runnel_cuda_net runnel_transfer
  PRIVATE runnel_compute runnel_ops runnel_proto runnel_rewrite ${CMAKE_DL_LIBS})
runnel_precompile(runnel_gpu cuda/net/map_builder.h graph/graph.h)
