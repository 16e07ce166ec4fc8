find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(NUMA numa REQUIRED)
runnel_layer(base
  PUBLIC absl::status absl::strings absl::flat_hash_map absl::flat_hash_set absl::function_ref Threads::Threads
  PRIVATE spdlog::spdlog nlohmann_json::nlohmann_json ${NUMA})
