runnel_test(cluster runnel_cluster runnel_formats GTest::gmock)
target_compile_definitions(cluster_test PRIVATE RUNNEL_DOCS="${PROJECT_SOURCE_DIR}/docs")
