find_package(Eigen3 REQUIRED NO_MODULE)
find_package(hwy REQUIRED)

runnel_layer(kernels
  PUBLIC runnel_tensor absl::inlined_vector
  PRIVATE Eigen3::Eigen hwy::hwy)

# For `#pragma omp simd`, which needs no OpenMP library.
target_compile_options(runnel_kernels PRIVATE -fopenmp-simd)

# Each Highway target compiles every loop again. AVX-512, AVX2, NEON and the portable fallback remain,
# all of which have vectors of a fixed size.
target_compile_definitions(runnel_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

# Highway includes a file anew for each target, and Eigen reads its settings once.
get_target_property(sources runnel_kernels SOURCES)
foreach(source ${sources})
  file(STRINGS ${source} stands_alone REGEX "^#define (HWY_TARGET_INCLUDE|EIGEN_)")
  if(stands_alone)
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endforeach()
runnel_precompile(runnel_kernels tensor/tensor.h)
