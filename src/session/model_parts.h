#pragma once

// The steps that a model file describes: its restore, its init ops, and the computation of some outputs.

#include <vector>

#include "formats/model_file.h"
#include "graph/check.h"
#include "graph/import.h"
#include "runtime/device.h"
#include "session/model_interface.h"

namespace runnel {

// Nodes to run, and the absolute paths to feed them by tensor name.
struct SetupCall {
  std::vector<std::string> feeds;
  std::vector<Tensor> paths;
  std::vector<std::string> targets;
};

// The restore from `checkpoint`, or else from the model's own, and then the init ops, as far as there are
// any.
std::vector<SetupCall> ListSetupCalls(const ModelFile& file, const std::string& checkpoint);

// The lowered graphs of a model. Each adds to `missing` the ops that it needs and Runnel lacks, those of the
// functions that it calls included.

struct SetupStep {
  Graph graph;
  std::vector<Tensor> arguments;
};

std::vector<SetupStep> ImportSetup(const ModelFile& file, const std::string& checkpoint, MissingOps& missing);

void RunSetup(std::vector<SetupStep> steps, const std::shared_ptr<const Device>& device);

// The feeds and fetches of the computation, and the shapes that its feeds declare.
GraphInterface TensorsOf(const ModelInterface& interface);
std::vector<PartialShape> FedShapes(const ModelInterface& interface);

// Throws INVALID_ARGUMENT if the computation still has a placeholder.
void RefuseUnfedInputs(const Graph& graph, const ModelInterface& interface);

Graph ImportComputation(const ModelFile& file, const ModelInterface& interface, MissingOps& missing);

}  // namespace runnel
