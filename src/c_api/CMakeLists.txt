runnel_layer(c_api PRIVATE runnel_api runnel_server runnel_formats runnel_shapes runnel_ops)
target_include_directories(runnel_c_api PUBLIC ${PROJECT_SOURCE_DIR}/include/tf-compat)
