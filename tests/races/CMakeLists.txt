# Outside the preset races it is never built, and only gives the linter a command.
add_library(race_annotations OBJECT EXCLUDE_FROM_ALL annotations.cc)
target_compile_options(race_annotations PRIVATE ${RUNNEL_WARNINGS})
set_target_properties(race_annotations PROPERTIES CXX_VISIBILITY_PRESET default)
target_link_libraries(race_annotations PRIVATE ${CMAKE_DL_LIBS})
if(NOT RUNNEL_RACES)
  return()
endif()

# mold and gold export what a library refers to, whatever the script says.
target_link_options(race_annotations INTERFACE -fuse-ld=bfd -rdynamic
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/own_templates.map)
target_link_options(runnel_library PRIVATE -fuse-ld=bfd)
target_link_libraries(runnel PRIVATE race_annotations)
# Protobuf's maps have another layout under ThreadSanitizer, and this file reads one that the library makes.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/cluster/transport/cluster.cc TARGET_DIRECTORY runnel_cluster
  PROPERTIES COMPILE_OPTIONS -U__SANITIZE_THREAD__ SKIP_PRECOMPILE_HEADERS ON)
