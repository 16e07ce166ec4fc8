runnel_test(durability runnel_formats)
# The test stands between the writers and each system call that changes a file.
foreach(call open write fsync rename linkat unlink)
  target_link_options(durability_test PRIVATE -Wl,--wrap=${call})
endforeach()
