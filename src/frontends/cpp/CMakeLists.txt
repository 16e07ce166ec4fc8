runnel_layer(cpp_api PUBLIC runnel_cluster PRIVATE runnel_kernels runnel_formats)
target_include_directories(runnel_cpp_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(runnel_cpp_api PUBLIC RUNNEL_INTERNAL PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
