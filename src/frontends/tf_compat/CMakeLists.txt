# The stand-ins for TensorFlow's two libraries. Each function is one jump to its namesake in librunnel.so, which
# has another symbol version.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tf-compat/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(functions)
foreach(header ${headers})
  file(READ ${header} text)
  string(REGEX MATCHALL "\nTF_CAPI_EXPORT[^(]*\\(" declarations "${text}")
  list(TRANSFORM declarations REPLACE "^.*[^A-Za-z_](TFE?_[A-Za-z0-9]+)\\($" "FORWARD(\\1)\n")
  string(APPEND functions ${declarations})
endforeach()
file(CONFIGURE OUTPUT functions.inc CONTENT "${functions}")

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Programs are often linked with both, and it does not matter in which they find a function.
foreach(name tensorflow tensorflow_framework)
  add_library(runnel_${name} SHARED forward.c)
  target_include_directories(runnel_${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
    INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/tf-compat>)
  target_link_libraries(runnel_${name} PRIVATE runnel_library)
  # Of the linkers, only this one keeps apart a name's two versions.
  target_link_options(runnel_${name} PRIVATE -fuse-ld=bfd LINKER:--version-script=${exports})
  set_target_properties(runnel_${name} PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${name} SOVERSION 2
    LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tf-compat)
endforeach()
add_library(Runnel::tensorflow ALIAS runnel_tensorflow)

add_executable(tensorflow_model_server model_server.cc)
target_compile_options(tensorflow_model_server PRIVATE ${RUNNEL_WARNINGS})
target_link_libraries(tensorflow_model_server PRIVATE Runnel::runnel)
set_target_properties(tensorflow_model_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tf-compat)
