find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(fmt REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(runnel ${sources})
target_compile_options(runnel PRIVATE ${RUNNEL_WARNINGS})
target_compile_definitions(runnel PRIVATE RUNNEL_VERSION="${PROJECT_VERSION}")
target_link_libraries(runnel PRIVATE runnel_client runnel_server runnel_session runnel_shapes runnel_trace runnel_ops
                                     CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
