find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(SERVING_LIBRARIES REQUIRED IMPORTED_TARGET prometheus-cpp-core)
# Only http/ sees Boost, whose headers are slow to compile.
runnel_layer(serving
  PUBLIC runnel_cluster runnel_proto_serving PkgConfig::SERVING_LIBRARIES
  PRIVATE runnel_ops runnel_formats Boost::headers OpenSSL::SSL)
target_compile_definitions(runnel_serving PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
