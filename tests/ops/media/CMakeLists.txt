runnel_test(ops_media runnel_kernels)
