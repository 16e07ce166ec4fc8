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
  device->destination = OpenTableDestination("nop");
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

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  for (const ModelPort& input : interface.inputs) {
    // A second _Arg keeps an input that nothing reads, for callers that feed it.
    graph.targets.push_back(
        graph.Add(input.name, "_Arg", {}, {{"T", input.spec.dtype}, {"index", std::ssize(inputs)}}));
    inputs.push_back(input.name);
  }
  for (const ModelPort& output : interface.outputs) outputs.push_back(output.name);
  try {
    return LowerToTables(graph, GraphFacts(graph, shapes), inputs, outputs);
  } catch (const Error& error) {
    if (error.code() != Code::kUnimplemented) throw;
    throw Unimplemented(error.what(),
                        "; choose inputs and outputs that leave it out, or let `runnel run --device hexagon` "
                        "keep it on the host");
  }
}

}  // namespace runnel
