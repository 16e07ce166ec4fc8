find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(fmt REQUIRED)
runnel_layer(cli PRIVATE runnel_cpp_api runnel_serving runnel_graph runnel_formats runnel_ops
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
