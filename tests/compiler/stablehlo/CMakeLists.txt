runnel_test(stablehlo runnel_compiler runnel_ops)
target_compile_definitions(stablehlo_test PRIVATE RUNNEL_PROGRAMS="${CMAKE_CURRENT_SOURCE_DIR}/programs.npz")
