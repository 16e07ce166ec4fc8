runnel_public_test(c_api Runnel::tensorflow GTest::gmock)
target_include_directories(c_api_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(c_api_test PRIVATE RUNNEL_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/digits")
add_test(NAME c_api_symbols COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh
  $<TARGET_FILE:runnel_library> $<TARGET_FILE:runnel_tensorflow> $<TARGET_FILE:c_api_test>)
