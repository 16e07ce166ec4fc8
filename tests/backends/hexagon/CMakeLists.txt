runnel_test(transfer runnel_session runnel_ops runnel_proto GTest::gmock)
target_compile_definitions(transfer_test PRIVATE RUNNEL_SOURCE="${PROJECT_SOURCE_DIR}")
