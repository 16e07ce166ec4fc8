runnel_test(gpu runnel_gpu runnel_ops runnel_proto)
add_dependencies(gpu_test runnel_cuda_twin)
# Without a GPU the kernels' CPU twins stand in. `make test-gpu` runs the same tests on the real one.
set_tests_properties(gpu PROPERTIES ENVIRONMENT RUNNEL_CUDA_LIBRARY=$<TARGET_FILE:runnel_cuda_twin>)
