runnel_test(ops_nn runnel_kernels)
