add_executable(list_signatures list_signatures.cc)
target_link_libraries(list_signatures PRIVATE runnel_ops)
# If it fails, run `make pages`.
add_test(NAME ops_page COMMAND sh -c "\"$0\" --page | diff - \"$1\"" $<TARGET_FILE:list_signatures>
                                     ${PROJECT_SOURCE_DIR}/docs/reference/ops.md)
