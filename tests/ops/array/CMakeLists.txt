runnel_test(ops_array runnel_kernels)
