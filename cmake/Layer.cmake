option(RUNNEL_UNITY "Compile each folder as one unit, which halves a clean build and slows one after an edit" ON)

# runnel_unite(TARGET)
# The files of a folder instantiate much the same templates. So that they can be compiled together, even private
# names must differ within a folder.
function(runnel_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RUNNEL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(REPLACE / _ folder ${folder})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()

# runnel_layer(NAME [PUBLIC target...] [PRIVATE target...])
# Builds every source file under the current folder as the static library runnel_NAME.
function(runnel_layer name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(runnel_${name} STATIC ${sources})
  target_include_directories(runnel_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(runnel_${name} PRIVATE ${RUNNEL_WARNINGS})
  target_link_libraries(runnel_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  runnel_unite(runnel_${name})
endfunction()

# runnel_precompile(TARGET header...)
# Reading headers takes most of a small file's time. These are read once, with the usual standard ones. The
# linter compiles without them, so a file must still include what it uses.
function(runnel_precompile target)
  set(headers algorithm array atomic chrono cmath complex functional limits map memory mutex numeric optional
      span string variant vector absl/container/flat_hash_map.h absl/container/inlined_vector.h base/error.h ${ARGN})
  list(TRANSFORM headers REPLACE "^(.+)$" "<\\1>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()
