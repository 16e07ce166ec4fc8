runnel_test(cli runnel_formats GTest::gmock)
add_dependencies(cli_test runnel)
target_compile_definitions(cli_test PRIVATE RUNNEL_PROGRAM="$<TARGET_FILE:runnel>"
                                            RUNNEL_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/digits")
if(RUNNEL_HEXAGON_PROGRAM)
  target_compile_definitions(cli_test PRIVATE RUNNEL_HEXAGON_PROGRAM="${RUNNEL_HEXAGON_PROGRAM}")
endif()
