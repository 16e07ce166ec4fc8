pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
runnel_layer(server PUBLIC runnel_collective runnel_transport
  PRIVATE runnel_formats runnel_ops runnel_placement runnel_session runnel_trace PkgConfig::PROMETHEUS)
runnel_precompile(runnel_server grpcpp/support/byte_buffer.h proto/master.pb.h proto/worker.pb.h)
