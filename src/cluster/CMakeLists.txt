# Imported by hand, since gRPC's own CMake package insists on code generators that Runnel does not use.
find_library(GRPC_CXX grpc++ REQUIRED)
find_library(GRPC_CORE grpc REQUIRED)
find_library(GRPC_PLATFORM gpr REQUIRED)
pkg_check_modules(CLUSTER_LIBRARIES REQUIRED IMPORTED_TARGET libutf8proc prometheus-cpp-core)
# UCX is loaded when a channel needs it, so only its headers are used here.
find_path(UCX_HEADERS ucp/api/ucp.h REQUIRED)

runnel_layer(cluster
  PUBLIC runnel_session ${GRPC_CXX} ${GRPC_CORE} ${GRPC_PLATFORM} absl::synchronization
  PRIVATE runnel_kernels runnel_ops PkgConfig::CLUSTER_LIBRARIES ${CMAKE_DL_LIBS})
target_include_directories(runnel_cluster SYSTEM PRIVATE ${UCX_HEADERS})
runnel_precompile(runnel_cluster grpcpp/support/byte_buffer.h proto/master.pb.h proto/worker.pb.h)
