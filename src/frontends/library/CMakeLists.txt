# librunnel.so holds all of the code, once. The program and the stand-in for libtensorflow only lead into it.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(runnel_library SHARED $<TARGET_OBJECTS:runnel_cpp_api> $<TARGET_OBJECTS:runnel_c_api>
  $<TARGET_OBJECTS:runnel_cli>)
add_library(Runnel::runnel ALIAS runnel_library)
target_link_libraries(runnel_library PRIVATE runnel_c_api runnel_cli)
target_include_directories(runnel_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(runnel_library INTERFACE cxx_std_20)
# Its pools of threads outlive a dlclose, so it is never unloaded.
target_link_options(runnel_library PRIVATE LINKER:--version-script=${exports},--gc-sections,-Bsymbolic-functions,-z,nodelete)
set_target_properties(runnel_library PROPERTIES OUTPUT_NAME runnel EXPORT_NAME runnel LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(runnel main.cc)
target_compile_options(runnel PRIVATE ${RUNNEL_WARNINGS})
target_link_libraries(runnel PRIVATE Runnel::runnel)
