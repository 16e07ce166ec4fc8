cmake_minimum_required(VERSION 3.25)
project(Runnel VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Toolchain.cmake)
include(cmake/Layer.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(CTest)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(absl REQUIRED)

# Each layer may include only the layers that it links, which all stand above it here.
foreach(layer proto device src/base src/tensor src/kernels src/graph src/runtime src/formats src/ops src/compiler
              src/backends src/session src/cluster src/serving src/frontends)
  add_subdirectory(${layer})
endforeach()

add_subdirectory(packaging)

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  add_subdirectory(tests)
endif()

# For `make bench-kernels`. It measures the machine that builds it.
add_executable(machine_limits EXCLUDE_FROM_ALL benchmarks/limits.cc)
target_compile_options(machine_limits PRIVATE ${RUNNEL_WARNINGS} -march=native)
