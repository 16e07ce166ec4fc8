#include "session/transfer_model.h"

#include "backends/hexagon/destinations/table_destination.h"
#include "backends/hexagon/lowering/lower.h"
#include "compiler/pipeline.h"
#include "session/model_parts.h"

namespace runnel {

Tables TransferModel(const ModelFile& file, const ModelInterface& interface, const std::string& checkpoint,
                     RewriteConfig rewrites) {
  for (const ModelPort& input : interface.inputs) {
    Require(!input.is_superseded, "two inputs feed '", input.tensor, "'; leave '", input.name, "' out");
    Require(input.spec.dtype != DType::kInvalid && input.spec.shape.IsFullyKnown(),
            "the tables need the dtype and every size of the input '", input.name,
            "', which the model gives as ", input.spec.shape, "; add --input ", input.name,
            "=FILE.npy or --shape ", input.name, "=SIZES");
  }
  MissingOps missing;
  Graph graph = ImportComputation(file, interface, missing);
  std::vector<SetupStep> setup = ImportSetup(file, checkpoint, missing);
  RefuseMissingOps(missing);
  RefuseUnfedInputs(graph, interface);
  const auto device = std::make_shared<Device>();
  RunSetup(std::move(setup), device);

  // The passes prepare the graph as for offloading, to a device that keeps the channels last.
  device->destination = std::make_shared<TableDestination>("nop");
  rewrites.min_graph_nodes = 0;
  rewrites.layout = RewriteConfig::Layout::kChannelsLast;
  const std::vector<PartialShape> shapes = FedShapes(interface);
  Compiled compiled = Compile(std::move(graph),
                              {.first = Stage::kFreeze,
                               .last = Stage::kOptimize,
                               .rewrites = rewrites,
                               .argument_shapes = shapes,
                               .freezing = Freezing::kTake},
                              device);
  ThrowIfError(compiled.report.failure);
  graph = std::move(compiled.graph);

  // A second _Arg for each input keeps even one that nothing reads, for callers that feed it.
  for (int64_t index = 0; const ModelPort& input : interface.inputs)
    graph.targets.push_back(graph.Add("", "_Arg", {}, {{"T", input.spec.dtype}, {"index", index++}}));
  for (Node* node : graph.nodes()) {
    if (node->op == "_Arg") node->name = interface.inputs[node->attrs.Int("index")].name;
    if (node->op == "_Retval") node->name = interface.outputs[node->attrs.Int("index")].name;
  }
  try {
    return LowerToTables(std::move(graph), shapes).tables;
  } catch (const Error& error) {
    if (error.code() != Code::kUnimplemented) throw;
    throw Unimplemented(error.what(),
                        "; choose inputs and outputs that leave it out, or let `runnel run --device hexagon` "
                        "keep it on the host");
  }
}

}  // namespace runnel
