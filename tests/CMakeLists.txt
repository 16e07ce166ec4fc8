find_package(GTest REQUIRED)

# runnel_public_test(NAME library...)
# Builds every source file in the current folder as NAME_test. Tables compile slowly and run quickly,
# so they are not optimised.
function(runnel_public_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  target_compile_options(${name}_test PRIVATE ${RUNNEL_WARNINGS} -O0)
  target_link_libraries(${name}_test PRIVATE GTest::gtest_main ${ARGN})
  runnel_unite(${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

# runnel_test(NAME library...)
# The same for a test of the inner layers. It cannot also load librunnel.so, which has its own copy of them.
function(runnel_test name)
  runnel_public_test(${name} runnel_test_support ${ARGN})
  target_precompile_headers(${name}_test REUSE_FROM runnel_test_support)
endfunction()

add_subdirectory(support)
add_subdirectory(races)
if(RUNNEL_RACES)
  link_libraries(race_annotations)
endif()
file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt */*/CMakeLists.txt)
list(FILTER folders EXCLUDE REGEX "/(support|races)/CMakeLists.txt$")
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
