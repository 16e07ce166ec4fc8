runnel_layer(c_api PRIVATE runnel_cpp_api runnel_cluster runnel_compiler runnel_formats runnel_graph runnel_ops)
target_include_directories(runnel_c_api PUBLIC ${PROJECT_SOURCE_DIR}/include/tf-compat)
