runnel_layer(api PUBLIC runnel_client PRIVATE runnel_server runnel_compute runnel_formats runnel_trace)
target_include_directories(runnel_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(runnel_api PUBLIC RUNNEL_INTERNAL PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
