find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(NUMA numa REQUIRED)
find_package(OpenSSL REQUIRED)
# Only its headers: the library is loaded on first use.
find_path(CURL_HEADERS curl/curl.h REQUIRED)
runnel_layer(base
  PUBLIC absl::status absl::strings absl::flat_hash_map absl::flat_hash_set absl::function_ref Threads::Threads
  PRIVATE spdlog::spdlog nlohmann_json::nlohmann_json ${NUMA} OpenSSL::Crypto ${CMAKE_DL_LIBS})
