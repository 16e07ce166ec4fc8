runnel_layer(optimize PUBLIC runnel_exec runnel_formats runnel_shapes PRIVATE runnel_compute runnel_rewrite)
runnel_precompile(runnel_optimize exec/registry.h graph/graph.h absl/container/flat_hash_set.h)
