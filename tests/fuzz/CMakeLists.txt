file(GLOB targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzzer.cc)
set_property(SOURCE stablehlo_fuzzer.cc PROPERTY COMPILE_DEFINITIONS
  RUNNEL_PROGRAMS="${PROJECT_SOURCE_DIR}/tests/compiler/stablehlo/programs.npz")

if(NOT RUNNEL_FUZZ)
  # Never built: it gives the linter a command for each file.
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL harness.cc ${targets})
  target_include_directories(fuzz_sources PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(fuzz_sources PRIVATE runnel_backends runnel_cluster)
  return()
endif()

# The parsers' own layers also hold kernels and services, which would take most of the build's time.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB parsers CONFIGURE_DEPENDS
  ${src}/formats/checkpoint_*.cc ${src}/formats/tensor_*.cc ${src}/formats/json/*.cc
  ${src}/backends/hexagon/rules/*.cc)
foreach(file
    formats/graph_proto formats/gti formats/message_file formats/model_file formats/model_folder formats/npy formats/record_file
    formats/saved_model formats/stablehlo/bytecode formats/stablehlo/encodings formats/stablehlo/properties
    formats/compression formats/npz formats/wire formats/sorted_table formats/varint runtime/offsets runtime/mailbox runtime/rendezvous_key backends/hexagon/check
    backends/hexagon/image backends/hexagon/op_table backends/hexagon/destinations/host
    backends/hexagon/destinations/inputs cluster/transport/slices cluster/transport/channel/inbox
    cluster/transport/channel/outbox cluster/transport/channel/tensor_message
    kernels/broadcast kernels/copy kernels/loop_nest kernels/vector_moves)
  list(APPEND parsers ${src}/${file}.cc)
endforeach()
add_library(fuzzed_parsers STATIC ${parsers})
find_package(hwy REQUIRED)
set_target_properties(fuzzed_parsers PROPERTIES COMPILE_DEFINITIONS HWY_COMPILE_ONLY_STATIC)
pkg_check_modules(FUZZED_LIBRARIES REQUIRED IMPORTED_TARGET re2 libutf8proc libisal snappy zlib minizip)
target_include_directories(fuzzed_parsers PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzzed_parsers PUBLIC runnel_graph runnel_device runnel_proto runnel_proto_channel
  PkgConfig::FUZZED_LIBRARIES ${LEVELDB} ${SIMDJSON} ${GRPC_CXX} ${GRPC_CORE} ${GRPC_PLATFORM} absl::synchronization hwy::hwy)

# The harness replaces the allocator, which must therefore be an object of its own.
set_target_properties(runnel_base PROPERTIES UNITY_BUILD OFF)
add_library(fuzz_harness OBJECT harness.cc)
target_link_libraries(fuzz_harness PUBLIC fuzzed_parsers)

add_custom_target(fuzzers)
foreach(source ${targets})
  cmake_path(GET source STEM target)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE fuzz_harness)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${target})
endforeach()
