#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/checkpoint_reader.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/tables.h"
#include "graph/shapes/infer.h"
#include "ops/all_ops.h"
#include "session/model_parts.h"

namespace runnel {
namespace {

constexpr size_t kMostListed = 20;

std::string Describe(const TensorSpec& spec) {
  return Cat(spec.dtype == DType::kInvalid ? "?" : ToString(spec.dtype), spec.shape.known_rank ? "" : " of ",
             spec.shape.known_rank ? ToString(spec.shape) : "any shape");
}

template <class Visit>
void ForEachNode(const GraphSpec& graph, const Visit& visit) {
  for (const NodeSpec& node : graph.nodes) visit(node);
  if (graph.library == nullptr) return;
  for (const auto& entry : *graph.library) {
    for (const NodeSpec& node : entry.second.nodes) visit(node);
  }
}

void PrintSummary(const ModelFile& file) {
  constexpr const char* kKinds[] = {"GraphDef", "MetaGraph", "SavedModel"};
  fmt::print("{}{}{}\n", kKinds[static_cast<int>(file.kind)],
             file.tensorflow_version.empty() ? "" : ", written by TensorFlow " + file.tensorflow_version,
             file.tags.empty() ? "" : ", tagged " + absl::StrJoin(file.tags, ", "));
  size_t nodes = 0;
  double constant_bytes = 0;
  ForEachNode(file.graph, [&](const NodeSpec& node) {
    ++nodes;
    if (const auto* value = std::get_if<Tensor>(node.attrs.Find("value"))) {
      constant_bytes += static_cast<double>(value->elements() * PlainSize(value->dtype()));
    }
  });
  fmt::print("  {} nodes, {} functions, {} of constants, {} assets\n", nodes,
             file.graph.library ? file.graph.library->size() : 0, FormatBytes(constant_bytes),
             file.assets.size());
}

void PrintSignature(const ModelFile& file, const std::string& key, const ModelSignature& signature) {
  fmt::print("\nSignature {}\n", key);
  const auto print = [](std::string_view role, const std::map<std::string, SignatureTensor>& side) {
    for (const auto& [name, tensor] : side) {
      fmt::print("  {} {}: {} ({})\n", role, name, Describe(tensor.spec), tensor.tensor_name);
    }
  };
  print("input ", signature.inputs);
  print("output", signature.outputs);
  const Status status = Capture([&] {
    std::vector<std::string> inputs;
    for (const auto& entry : signature.inputs) inputs.push_back(entry.first);
    MissingOps missing;
    ImportComputation(file, ChooseInterface(file, key, inputs, {}), missing);
    ImportSetup(file, "", missing);
    RefuseMissingOps(missing);
  });
  if (!status.ok()) fmt::print("  cannot run: {}\n", ToStd(status.message()));
}

void InferOutputShapes(const ModelFile& file, ModelInterface& interface) {
  MissingOps missing;
  const Graph graph = ImportComputation(file, interface, missing);
  const auto facts = InferShapes(graph, AllOps(), FedShapes(interface));
  for (size_t index = 0; index < interface.outputs.size(); ++index) {
    const Endpoint value = graph.targets[index]->inputs[0];
    const std::vector<TensorFacts>& known = facts[value.node->id];
    if (value.port < std::ssize(known)) interface.outputs[index].spec.shape = known[value.port].shape;
  }
}

void PrintPorts(std::string_view heading, const std::vector<ModelPort>& ports) {
  if (!ports.empty()) fmt::print("\n{}\n", heading);
  for (size_t index = 0; index < std::min(ports.size(), kMostListed); ++index) {
    fmt::print("  {}: {}\n", ports[index].name, Describe(ports[index].spec));
  }
  if (ports.size() > kMostListed) fmt::print("  and {} more\n", ports.size() - kMostListed);
}

double SizeOf(const CheckpointTensor& tensor) {
  return static_cast<double>(tensor.shape.elements()) * PlainSize(tensor.dtype);
}

void PrintCheckpoint(const std::string& prefix) {
  std::vector<CheckpointTensor> tensors = CheckpointReader(prefix).List();
  std::stable_sort(tensors.begin(), tensors.end(), [](const CheckpointTensor& a, const CheckpointTensor& b) {
    return SizeOf(a) > SizeOf(b);
  });
  double total = 0;
  for (const CheckpointTensor& tensor : tensors) total += SizeOf(tensor);
  fmt::print("\nCheckpoint: {} tensors, {}\n", tensors.size(), FormatBytes(total));
  for (size_t index = 0; index < std::min(tensors.size(), kMostListed); ++index) {
    const CheckpointTensor& tensor = tensors[index];
    fmt::print("  {:>9}  {}: {}\n", IsPlain(tensor.dtype) ? FormatBytes(SizeOf(tensor)) : "", tensor.name,
               Cat(tensor.dtype, tensor.shape));
  }
  if (tensors.size() > kMostListed) fmt::print("  and {} smaller ones\n", tensors.size() - kMostListed);
}

void PrintOps(const GraphSpec& graph) {
  std::map<std::string_view, int> counts;
  ForEachNode(graph, [&](const NodeSpec& node) {
    if (graph.library == nullptr || !graph.library->contains(node.op)) ++counts[node.op];
  });
  std::vector<std::string> present;
  std::vector<std::string> missing;
  for (const auto& [op, count] : counts) {
    (AllOps().FindSignature(op) != nullptr ? present : missing).push_back(Cat(op, " (", count, ")"));
  }
  fmt::print("\nOps that Runnel has\n  {}\n", present.empty() ? "none" : absl::StrJoin(present, ", "));
  fmt::print("\nOps that Runnel lacks\n  {}\n", missing.empty() ? "none" : absl::StrJoin(missing, ", "));
  if (!missing.empty()) fmt::print("  They matter only if the outputs that you ask for need them.\n");
}

}  // namespace

void Inspect(const ModelArguments& arguments) {
  if (IsGtiPath(arguments.model)) {
    const CheckedTables checked = ReadTables(arguments);
    return PrintTables(checked, InContext([&] { return Image(checked); }, arguments.model));
  }
  const ModelFile file = ReadModelFile(arguments.model, arguments.tags);
  PrintSummary(file);
  for (const auto& [key, signature] : file.signatures) PrintSignature(file, key, signature);
  if (file.signatures.empty()) {
    ModelInterface guessed = GuessInterface(file.graph);
    // A graph that cannot be imported is still worth listing.
    Capture([&] { InferOutputShapes(file, guessed); }).IgnoreError();
    PrintPorts("Placeholders", guessed.inputs);
    PrintPorts("Tensors that nothing reads", guessed.outputs);
  }
  PrintOps(file.graph);
  const std::string& checkpoint = arguments.checkpoint.empty() ? file.checkpoint : arguments.checkpoint;
  if (!checkpoint.empty()) PrintCheckpoint(checkpoint);
}

}  // namespace runnel
