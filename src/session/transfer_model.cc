#include "session/transfer_model.h"

#include "backends/hexagon/lowering/lower.h"
#include "compiler/expand_fused.h"
#include "compiler/freeze.h"
#include "compiler/passes/optimizer.h"
#include "ops/all_ops.h"
#include "session/model_parts.h"

namespace runnel {
namespace {

Graph Frozen(const ModelFile& file, const ModelInterface& interface, const std::string& checkpoint) {
  MissingOps missing;
  Graph graph = ImportComputation(file, interface, missing);
  std::vector<SetupStep> setup = ImportSetup(file, checkpoint, missing);
  RefuseMissingOps(missing);
  RefuseUnfedInputs(graph, interface);
  const auto device = std::make_shared<Device>();
  RunSetup(std::move(setup), device);
  CheckGraph(graph, AllOps());
  ExpandFusedOps(graph);
  FreezeVariables(graph, CheckGraph(graph, AllOps()), *device);
  return graph;
}

}  // namespace

Tables TransferModel(const ModelFile& file, const ModelInterface& interface, const std::string& checkpoint,
                     RewriteConfig rewrites) {
  for (const ModelPort& input : interface.inputs) {
    Require(!input.is_superseded, "two inputs feed '", input.tensor, "'; leave '", input.name, "' out");
    Require(input.spec.dtype != DType::kInvalid && input.spec.shape.IsFullyKnown(),
            "the tables need the dtype and every size of the input '", input.name,
            "', which the model gives as ", input.spec.shape, "; add --input ", input.name,
            "=FILE.npy or --shape ", input.name, "=SIZES");
  }
  Graph graph = Frozen(file, interface, checkpoint);
  const std::vector<PartialShape> shapes = FedShapes(interface);
  rewrites.min_graph_nodes = 0;
  // The device has none of TensorFlow's fused ops, and keeps the channels last.
  rewrites.layout = RewriteConfig::Layout::kChannelsLast;
  std::erase_if(rewrites.steps, [](RewriteConfig::Step step) { return step.pass == Pass::kRemap; });
  ThrowIfError(
      Optimize(graph, AllOps(), {.config = rewrites, .fed_shapes = shapes, .feeds_are_checked = true})
          .failure);

  std::vector<NamedEndpoint> inputs(interface.inputs.size());
  std::vector<NamedEndpoint> outputs(interface.outputs.size());
  std::vector<Node*> nodes;
  for (Node* node : TopologicalOrder(graph)) {
    if (node->op == "_Arg") {
      inputs.at(node->attrs.Int("index")).value = {node, 0};
    } else if (node->op == "_Retval") {
      outputs.at(node->attrs.Int("index")).value = node->inputs[0];
    } else {
      nodes.push_back(node);
    }
  }
  for (int64_t index = 0; index < std::ssize(inputs); ++index) {
    const ModelPort& port = interface.inputs[index];
    inputs[index].name = port.name;
    // One that nothing reads stays, for callers that feed it.
    if (inputs[index].value.node != nullptr) continue;
    inputs[index].value.node = graph.targets.emplace_back(
        graph.Add(port.name, "_Arg", {}, {{"T", port.spec.dtype}, {"index", index}}));
  }
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index].name = interface.outputs[index].name;
  try {
    return LowerToTables(nodes, inputs, outputs, GraphFacts(graph, shapes));
  } catch (const Error& error) {
    if (error.code() != Code::kUnimplemented) throw;
    throw Unimplemented(error.what(),
                        "; choose inputs and outputs that leave it out, or let `runnel run --device hexagon` "
                        "keep it on the host");
  }
}

}  // namespace runnel
