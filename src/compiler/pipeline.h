#pragma once

// The one road from an imported graph to a plan that can run:
//
//   import -> lower -> place -> freeze -> optimise -> partition -> fuse -> plan
//
// Every front door imports its own kind of source (a GraphDef, a function, one op) and calls Compile, saying
// only where to start and stop. Until the fuse stage, a graph holds TensorFlow's ops alone, unless part of it
// is offloaded.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/fuse/fuse.h"
#include "compiler/partition/partition.h"
#include "compiler/passes/optimizer.h"
#include "compiler/place/placer.h"
#include "runtime/executable.h"

namespace runnel {

enum class Stage : uint8_t { kLower, kPlace, kFreeze, kOptimize, kPartition, kFuse, kPlan };

// What the freeze stage does with the initialised variables that a graph only reads.
enum class Freezing : uint8_t {
  kNothing,
  // They become constants and also stay in the device, so the plan is right until one of them is written.
  kShare,
  // They become constants and leave the device, which no other graph may use afterwards.
  kTake,
};

// How a graph is spread over the devices of a cluster.
struct Distribution {
  PlacerOptions placer;
  PartitionOptions partitioner;
  bool lowers_control_flow = true;
};

struct CompileOptions {
  // The graph must have been through the stages before `first`.
  Stage first = Stage::kLower;
  Stage last = Stage::kPlan;
  RewriteConfig rewrites;
  bool fuse = false;
  // As in FuseOptions. The precision is that of `rewrites`.
  std::function<void(Graph graph)> calibrate;
  // By argument index. The caller checks its arguments against them, unless the graph is distributed.
  std::vector<PartialShape> argument_shapes;
  Freezing freezing = Freezing::kNothing;
  // As in PlanOptions.
  bool shows_free_nodes = false;
  // Stock TensorFlow may run the result, so its fused ops and the ops that Runnel lacks are kept.
  bool is_portable = false;
  // These two are as in OptimizeOptions.
  bool is_function_body = false;
  bool is_partial_run = false;
  // Without it, nothing is placed. With it, `last` is at most kPartition: each task compiles its own part.
  std::optional<Distribution> distribution;
  // For a Program: it supplies the functions that kernels call from `device`, which may then span tasks.
  std::function<std::unique_ptr<Callable>(const FunctionAttr& function, const std::string& device,
                                          std::shared_ptr<const FunctionLibrary> library)>
      make_callable;
};

// What the stages that ran have made.
struct Compiled {
  // As the last stage left it. The plan stage consumes it.
  Graph graph;
  std::vector<std::shared_ptr<ResourceSlot>> frozen_variables;
  OptimizeReport report;
  PrecisionReport precisions;
  // Of a distributed graph. Their inputs and outputs point into `graph`.
  std::map<std::string, Subgraph> partitions;
  std::unique_ptr<Executable> executable;
};

// Gives a plan the runtime of the functions that it calls. The passes may have added to `library`.
using FunctionsFor = std::function<FunctionRuntime*(std::shared_ptr<const FunctionLibrary> library)>;

// Runs the stages from `options.first` to `options.last`. Freezing, offloading and planning need `device`,
// and planning `functions_for`. Throws an Error that names the bad node; UNIMPLEMENTED lists every missing
// op.
Compiled Compile(Graph graph, const CompileOptions& options, std::shared_ptr<const Device> device = nullptr,
                 const FunctionsFor& functions_for = nullptr);

// The attribute by which a function that is called from a task's later device learns that device's name.
inline constexpr char kCallersDevice[] = "_callers_device";

}  // namespace runnel
