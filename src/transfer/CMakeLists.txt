runnel_layer(transfer PUBLIC runnel_device runnel_exec runnel_formats runnel_shapes PRIVATE runnel_compute runnel_ops)
if(RUNNEL_HEXAGON_PROGRAM)
  add_dependencies(runnel_transfer runnel_hexagon)
  set_source_files_properties(destinations/hexagon_program.cc PROPERTIES
    COMPILE_DEFINITIONS RUNNEL_HEXAGON_PROGRAM="${RUNNEL_HEXAGON_PROGRAM}"
    OBJECT_DEPENDS ${RUNNEL_HEXAGON_PROGRAM}
    SKIP_PRECOMPILE_HEADERS ON)
endif()
