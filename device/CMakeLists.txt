file(GLOB sources CONFIGURE_DEPENDS executor.cc kernels/*.cc)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)

add_library(runnel_device STATIC ${sources})
target_include_directories(runnel_device PUBLIC ${PROJECT_SOURCE_DIR})
# Without fused multiply-adds, the host and Hexagon round alike.
target_compile_options(runnel_device PRIVATE ${RUNNEL_WARNINGS} -O3 -ffreestanding -fno-exceptions -fno-rtti
                                             -ffp-contract=off)

find_program(HEXAGON_COMPILER clang++-19)
find_program(HEXAGON_LINKER ld.lld-19)
if(NOT HEXAGON_COMPILER OR NOT HEXAGON_LINKER)
  message(STATUS "Building without --device hexagon, which needs clang-19 and lld-19")
  return()
endif()

set(program ${PROJECT_BINARY_DIR}/executor.hexagon)
list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/hexagon/support.cc ${CMAKE_CURRENT_SOURCE_DIR}/hexagon/main.cc)
set(warnings ${RUNNEL_WARNINGS} -Wno-unknown-warning-option)
add_custom_command(
  OUTPUT ${program}
  COMMAND ${HEXAGON_COMPILER} @${CMAKE_CURRENT_SOURCE_DIR}/hexagon/flags.txt ${warnings} -I ${PROJECT_SOURCE_DIR}
          -nostdlib -static -fuse-ld=lld ${sources} -o ${program}
  DEPENDS ${sources} ${headers} hexagon/flags.txt
  COMMENT "Building the executor for Hexagon")
add_custom_target(runnel_hexagon DEPENDS ${program})
set(RUNNEL_HEXAGON_PROGRAM ${program} PARENT_SCOPE)
