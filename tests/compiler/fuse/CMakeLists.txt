find_package(hwy REQUIRED)
runnel_test(fusion runnel_compiler runnel_ops runnel_kernels hwy::hwy)

# The same tests on the kernels for older processors.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME fusion_avx2 COMMAND fusion_test --gtest_brief=1 --gtest_filter=Layers.*:Narrow*:Fusion.*)
  set_tests_properties(fusion_avx2 PROPERTIES ENVIRONMENT RUNNEL_TEST_WITHOUT_AVX512=1 TIMEOUT 600)
endif()
