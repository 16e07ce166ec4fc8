runnel_test(graph runnel_graph runnel_ops runnel_kernels)
