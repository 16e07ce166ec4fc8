runnel_test(ops_math runnel_kernels)
