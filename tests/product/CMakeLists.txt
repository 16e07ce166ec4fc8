# These load the library into programs that have no sanitizer, and run what they build.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT CMAKE_CROSSCOMPILING)
  set(RUNNEL_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "An interpreter that has NumPy and pytest")
  add_test(NAME product COMMAND ${RUNNEL_TEST_PYTHON} -B -m pytest ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(product PROPERTIES ENVIRONMENT RUNNEL=$<TARGET_FILE:runnel> TIMEOUT 2400)
endif()
