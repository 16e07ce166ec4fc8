find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(fmt REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
runnel_layer(cli PRIVATE runnel_cpp_api runnel_serving runnel_graph runnel_formats runnel_ops
  PkgConfig::RE2 CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
