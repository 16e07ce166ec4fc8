#include "compiler/pipeline.h"

#include <algorithm>

#include "compiler/expand.h"
#include "compiler/expand_fused.h"
#include "compiler/freeze.h"
#include "compiler/fuse/fuse.h"
#include "compiler/fuse/packing.h"
#include "compiler/partition/offload.h"
#include "compiler/place/function_placer.h"
#include "graph/check.h"
#include "graph/lower.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

// A body's unplaced nodes run on their caller's device, so a call from any but the task's first says which.
void TellCalleesTheirDevice(Graph& graph, const Device& first) {
  for (Node* node : graph.nodes()) {
    if (&first.Named(node->device) == &first) continue;
    const auto tell = [&](FunctionAttr& function) {
      Attrs attrs = function.attrs != nullptr ? *function.attrs : Attrs();
      attrs.Set(kCallersDevice, node->device);
      function.attrs = std::make_shared<const Attrs>(std::move(attrs));
    };
    for (Attrs::Entry& entry : std::vector(node->attrs.entries())) {
      if (auto* function = std::get_if<FunctionAttr>(&entry.second)) tell(*function);
      if (auto* list = std::get_if<AttrList>(&entry.second)) std::ranges::for_each(list->functions, tell);
      node->attrs.Set(entry.first, std::move(entry.second));
    }
  }
}

// Whether this process will run all of the graph. A session's master cannot tell: any task may be stock's.
bool RunsHere(const Graph& graph, const CompileOptions& options) {
  if (!options.distribution) return !options.is_portable;
  const PlacerOptions& placer = options.distribution->placer;
  return placer.is_function && std::ranges::all_of(graph.nodes(), [&](const Node* node) {
           return node->device == placer.devices[0];
         });
}

}  // namespace

Compiled Compile(Graph graph, const CompileOptions& options, std::shared_ptr<const Device> device,
                 const FunctionsFor& functions_for) {
  const auto runs = [&](Stage stage) { return options.first <= stage && stage <= options.last; };
  const std::optional<Distribution>& distribution = options.distribution;
  const bool is_distributed_function = distribution && distribution->placer.is_function;
  const WithClientOps with_client_ops(AllOps());
  const SignatureSource& ops =
      is_distributed_function ? static_cast<const SignatureSource&>(with_client_ops) : AllOps();
  const bool offloads = device != nullptr && device->destination != nullptr && !options.is_function_body;
  Compiled result;

  if (runs(Stage::kLower)) {
    NewFunctions functions(graph);
    LowerGraph(graph, ops,
               {.lowers_control_flow = !distribution || distribution->lowers_control_flow,
                .for_placement = distribution.has_value(),
                .expand = [&](Node& node) { ExpandNode(graph, node, functions); }});
    if (!distribution) DropWriteBacks(graph);
  }
  if (runs(Stage::kPlace) && distribution)
    (is_distributed_function ? PlaceFunction : PlaceGraph)(graph, ops, distribution->placer);
  if (runs(Stage::kFreeze)) {
    if (!distribution && !options.is_portable) {
      // From here on, rewrites count on a well-formed graph of ops that Runnel has kernels for.
      CheckGraph(graph, ops);
      ExpandFusedOps(graph);
    }
    if (options.freezing != Freezing::kNothing) result.frozen_variables = FreezeVariables(graph, *device);
    if (options.freezing == Freezing::kTake) {
      for (const auto& variable : result.frozen_variables) variable->Take();
    }
  }
  if (runs(Stage::kOptimize)) {
    result.report = Optimize(graph, AllOps(),
                             {.config = options.rewrites,
                              .runs_here = RunsHere(graph, options),
                              .offloads = offloads,
                              .is_function_body = options.is_function_body,
                              .fed_shapes = options.argument_shapes,
                              .feeds_are_checked = !distribution,
                              .is_partial_run = options.is_partial_run});
  }
  if (runs(Stage::kPartition) && distribution)
    result.partitions = PartitionGraph(graph, ops, options.argument_shapes, distribution->partitioner);
  if (runs(Stage::kPartition) && offloads) Offload(graph, options.argument_shapes, *device);
  if (runs(Stage::kFuse) && options.fuse)
    result.precisions =
        FuseKernels(graph, options.argument_shapes, {options.rewrites.precision, options.calibrate});
  if (!runs(Stage::kPlan)) {
    result.graph = std::move(graph);
    return result;
  }
  TellCalleesTheirDevice(graph, *device);
  ShareConstants(graph);
  FunctionRuntime* const functions = functions_for(graph.library);
  result.executable = std::make_unique<Executable>(std::move(graph), AllOps(), std::move(device), functions,
                                                   PlanOptions{.shows_free_nodes = options.shows_free_nodes});
  return result;
}

}  // namespace runnel
