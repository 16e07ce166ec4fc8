find_package(Protobuf REQUIRED)

# The generated files alone, which is all that a linter needs.
add_custom_target(runnel_proto_sources)

# runnel_schemas(NAME file...)
# Compiles the files as the library NAME, whose users include "proto/FILE.pb.h". Protobuf keeps one table of file
# names for the whole process, and aborts on a repeat, so there they are "runnel/proto/FILE.proto".
function(runnel_schemas name)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  add_library(${name} STATIC)
  foreach(file ${ARGN})
    set(outputs ${generated}/runnel/proto/${file}.pb.cc ${generated}/runnel/proto/${file}.pb.h)
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND protobuf::protoc -I runnel/proto=${PROJECT_SOURCE_DIR}/proto --cpp_out ${generated}
              runnel/proto/${file}.proto
      DEPENDS ${file}.proto)
    target_sources(${name} PRIVATE ${outputs})
    list(APPEND sources ${outputs})
  endforeach()
  add_custom_target(${name}_generated DEPENDS ${sources})
  add_dependencies(${name} ${name}_generated)
  add_dependencies(runnel_proto_sources ${name}_generated)
  target_include_directories(${name} SYSTEM PUBLIC ${generated}/runnel ${generated})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf)
  # Generated code is long and flat: more optimisation only slows the build.
  target_compile_options(${name} PRIVATE -O1)
  if(RUNNEL_FUZZ)
    # The parsers to be fuzzed are our own.
    target_compile_options(${name} PRIVATE -O0 -fno-sanitize=all)
  endif()
endfunction()

runnel_schemas(runnel_proto tensor graph op_list object_graph model checkpoint example rewriter_config config event graph_transfer
  data_options)
runnel_schemas(runnel_proto_rpc cluster run worker master status collective collective_control eager health)
runnel_schemas(runnel_proto_channel channel)
target_link_libraries(runnel_proto_rpc PUBLIC runnel_proto runnel_proto_channel)
runnel_schemas(runnel_proto_training dataset snapshot data_service debug_event profiler xplane)
target_link_libraries(runnel_proto_training PUBLIC runnel_proto)
add_dependencies(runnel_proto_training runnel_proto_generated)
target_link_libraries(runnel_proto_rpc PUBLIC runnel_proto_training)
runnel_schemas(runnel_proto_coordination coordination)
target_link_libraries(runnel_proto_rpc PUBLIC runnel_proto_coordination)
runnel_schemas(runnel_proto_serving serving serving_config open_inference)
target_link_libraries(runnel_proto_serving PUBLIC runnel_proto_rpc)
