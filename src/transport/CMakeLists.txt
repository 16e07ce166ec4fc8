# Imported by hand, since gRPC's own CMake package insists on code generators that Runnel does not use.
find_library(GRPC_CXX grpc++ REQUIRED)
find_library(GRPC_CORE grpc REQUIRED)
find_library(GRPC_PLATFORM gpr REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
# UCX is loaded when a channel needs it, so only its headers are used here.
find_path(UCX_HEADERS ucp/api/ucp.h REQUIRED)
runnel_layer(transport
  PUBLIC runnel_exec runnel_proto_rpc ${GRPC_CXX} ${GRPC_CORE} ${GRPC_PLATFORM} absl::synchronization
  PRIVATE runnel_formats PkgConfig::UTF8PROC ${CMAKE_DL_LIBS})
target_include_directories(runnel_transport SYSTEM PRIVATE ${UCX_HEADERS})
