#include "session/model_survey.h"

#include "base/error.h"
#include "graph/shapes/infer.h"
#include "ops/all_ops.h"
#include "session/model_parts.h"

namespace runnel {
namespace {

void CountNodes(const std::vector<NodeSpec>& nodes, const FunctionLibrary* library, ModelSurvey& survey) {
  survey.nodes += nodes.size();
  for (const NodeSpec& node : nodes) {
    if (const auto* value = std::get_if<Tensor>(node.attrs.Find("value")))
      survey.constant_bytes += static_cast<double>(value->elements() * PlainSize(value->dtype()));
    if (library == nullptr || !library->contains(node.op)) ++survey.op_counts[node.op];
  }
}

void InferOutputShapes(const ModelFile& file, ModelInterface& interface, MissingOps& missing) {
  const Graph graph = ImportComputation(file, interface, missing);
  const auto facts = InferShapes(graph, AllOps(), FedShapes(interface));
  for (size_t index = 0; index < interface.outputs.size(); ++index) {
    const Endpoint value = graph.targets[index]->inputs[0];
    const std::vector<TensorFacts>& known = facts[value.node->id];
    if (value.port < std::ssize(known)) interface.outputs[index].spec.shape = known[value.port].shape;
  }
}

}  // namespace

ModelSurvey::ModelSurvey(const ModelFile& file, const std::string& checkpoint) {
  const FunctionLibrary* library = file.graph.library.get();
  CountNodes(file.graph.nodes, library, *this);
  if (library != nullptr) {
    for (const auto& entry : *library) CountNodes(entry.second.nodes, library, *this);
  }
  const auto try_out = [&](const std::string& key, const auto& import) {
    MissingOps missing;
    const Status status = Capture([&] {
      import(missing);
      ImportSetup(file, file.saver ? checkpoint : "", missing);
      RefuseMissingOps(missing);
    });
    for (const auto& entry : missing) missing_ops.insert(entry.first);
    if (!status.ok()) problems[key] = ToStd(status.message());
  };
  for (const auto& [key, signature] : file.signatures) {
    std::vector<std::string> inputs;
    for (const auto& entry : signature.inputs) inputs.push_back(entry.first);
    if (signature.outputs.empty()) continue;
    try_out(key, [&, &key = key](MissingOps& missing) {
      ImportComputation(file, ChooseInterface(file, key, inputs, {}), missing);
    });
  }
  if (!file.signatures.empty()) return;
  guessed = GuessInterface(file.graph);
  try_out("", [&](MissingOps& missing) { InferOutputShapes(file, guessed, missing); });
  for (const auto& entry : op_counts) {
    if (AllOps().FindSignature(entry.first) == nullptr) missing_ops.insert(entry.first);
  }
}

}  // namespace runnel
