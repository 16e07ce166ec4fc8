runnel_layer(test_support PUBLIC runnel_runtime GTest::gtest PRIVATE runnel_ops runnel_kernels)
target_include_directories(runnel_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(runnel_test_support PRIVATE -O0)
runnel_precompile(runnel_test_support gmock/gmock.h runtime/registry.h graph/graph.h)
