find_package(Eigen3 REQUIRED NO_MODULE)
find_library(FARMHASH farmhash REQUIRED)
pkg_check_modules(TEXT_LIBRARIES REQUIRED IMPORTED_TARGET re2)
# Only their headers: the libraries are loaded on first use.
find_path(ICU_HEADERS unicode/ucnv.h REQUIRED)
find_path(SQLITE_HEADERS sqlite3.h REQUIRED)
runnel_layer(ops PUBLIC runnel_runtime PRIVATE runnel_kernels runnel_formats Eigen3::Eigen)
target_link_libraries(runnel_ops PRIVATE PkgConfig::TEXT_LIBRARIES ${FARMHASH})
# For kernels/simd_loop.h. Without traps, choices and rounding can be vectorised. Without contraction, a
# formula gives the same bits on every processor.
target_compile_options(runnel_ops PRIVATE -fopenmp-simd -fno-trapping-math -ffp-contract=off)
runnel_precompile(runnel_ops runtime/registry.h tensor/dispatch.h)
