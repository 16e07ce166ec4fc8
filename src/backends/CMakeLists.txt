runnel_layer(backends PUBLIC runnel_compiler runnel_device PRIVATE runnel_kernels runnel_ops)

if(RUNNEL_HEXAGON_PROGRAM)
  add_dependencies(runnel_backends runnel_hexagon)
  set_source_files_properties(hexagon/destinations/hexagon_program.cc PROPERTIES
    COMPILE_DEFINITIONS RUNNEL_HEXAGON_PROGRAM="${RUNNEL_HEXAGON_PROGRAM}"
    OBJECT_DEPENDS ${RUNNEL_HEXAGON_PROGRAM}
    SKIP_PRECOMPILE_HEADERS ON)
endif()
