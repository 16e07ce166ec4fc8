# Apart from c_api_test, where it would make every function count as tested.
runnel_public_test(c_api_nulls Runnel::tensorflow GTest::gmock)
target_include_directories(c_api_nulls_test PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_BINARY_DIR}/src/frontends/tf_compat)
