set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# The loops that need more than -O2 are written with Highway, and -O3 doubles the build time.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  # Such as inside a project that sets none.
  add_compile_options(-O2 -DNDEBUG)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # ccache needs this to keep what is compiled with a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
endif()
add_link_options(-Wl,--as-needed)

# Every layer ends up in librunnel.so, which shows only its APIs. Programs get the same flags, since they share a
# precompiled header with a library.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-fPIC -ffunction-sections -fdata-sections)

# TensorFlow's integer ops wrap on overflow, and none of its maths sets errno.
add_compile_options(-fwrapv -fno-math-errno)
set(RUNNEL_WARNINGS -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)
option(RUNNEL_WERROR "Treat compiler warnings as errors" OFF)
option(RUNNEL_FUZZ "Build the libFuzzer targets; see the preset fuzz" OFF)
option(RUNNEL_RACES "Tell ThreadSanitizer how the libraries synchronise; see the preset races" OFF)
if(RUNNEL_WERROR)
  list(APPEND RUNNEL_WARNINGS -Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these inside the standard library's own string and variant code.
  list(APPEND RUNNEL_WARNINGS -Wno-restrict -Wno-maybe-uninitialized)
  # It takes the files of a folder for headers, when they are compiled as one unit.
  list(APPEND RUNNEL_WARNINGS -Wno-subobject-linkage)
endif()
