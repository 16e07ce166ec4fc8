runnel_public_test(api Runnel::runnel GTest::gmock)
target_include_directories(api_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(api_test PRIVATE RUNNEL_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/digits"
  RUNNEL_COUNTER="${CMAKE_CURRENT_SOURCE_DIR}/counter")
