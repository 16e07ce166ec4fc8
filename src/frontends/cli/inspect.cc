#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/checkpoint_reader.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/tables.h"
#include "ops/all_ops.h"
#include "session/model_survey.h"

namespace runnel {
namespace {

constexpr size_t kMostListed = 20;
constexpr const char* kKinds[] = {"GraphDef", "MetaGraph", "SavedModel"};

std::string Describe(const TensorSpec& spec) {
  return Cat(spec.dtype == DType::kInvalid ? "?" : ToString(spec.dtype), spec.shape.known_rank ? "" : " of ",
             spec.shape.known_rank ? ToString(spec.shape) : "any shape");
}

void PrintSummary(const ModelFile& file, const ModelSurvey& survey) {
  fmt::print("{}{}{}\n", kKinds[static_cast<int>(file.kind)],
             file.tensorflow_version.empty() ? "" : ", written by TensorFlow " + file.tensorflow_version,
             file.tags.empty() ? "" : ", tagged " + absl::StrJoin(file.tags, ", "));
  fmt::print("  {} nodes, {} functions, {} of constants, {} assets\n", survey.nodes,
             file.graph.library ? file.graph.library->size() : 0, FormatBytes(survey.constant_bytes),
             file.assets.size());
}

void PrintSignature(const std::string& key, const ModelSignature& signature) {
  fmt::print("\nSignature {}\n", key);
  const auto print = [](std::string_view role, const std::map<std::string, SignatureTensor>& side) {
    for (const auto& [name, tensor] : side)
      fmt::print("  {} {}: {} ({})\n", role, name, Describe(tensor.spec), tensor.tensor_name);
  };
  print("input ", signature.inputs);
  print("output", signature.outputs);
}

void PrintProblem(const ModelSurvey& survey, const std::string& key) {
  if (survey.problems.contains(key)) fmt::print("  cannot run: {}\n", survey.problems.at(key));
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

void PrintOps(const ModelSurvey& survey) {
  std::vector<std::string> present;
  std::vector<std::string> missing;
  for (const auto& [op, count] : survey.op_counts) {
    (AllOps().FindSignature(op) != nullptr ? present : missing).push_back(Cat(op, " (", count, ")"));
  }
  for (const std::string& op : survey.missing_ops) {
    if (!survey.op_counts.contains(op)) missing.push_back(op);
  }
  fmt::print("\nOps that Runnel has\n  {}\n", present.empty() ? "none" : absl::StrJoin(present, ", "));
  fmt::print("\nOps that Runnel lacks\n  {}\n", missing.empty() ? "none" : absl::StrJoin(missing, ", "));
  if (!missing.empty()) fmt::print("  They matter only if the outputs that you ask for need them.\n");
}

// An open size or rank, and a dtype that is not declared, are null.
nlohmann::ordered_json PortAsJson(const std::string& tensor, const TensorSpec& spec) {
  using Json = nlohmann::ordered_json;
  Json shape = spec.shape.known_rank ? Json::array() : Json();
  for (const int64_t size : spec.shape.dims) shape.push_back(size >= 0 ? Json(size) : Json());
  return {{"dtype", spec.dtype != DType::kInvalid ? Json(ToString(spec.dtype)) : Json()},
          {"shape", shape},
          {"tensor", tensor}};
}

void PrintAsJson(nlohmann::ordered_json report, const ModelInterface& ports) {
  for (const auto& [side, list] : {std::pair("inputs", &ports.inputs), {"outputs", &ports.outputs}}) {
    for (const ModelPort& port : *list) report[side][port.name] = PortAsJson(port.tensor, port.spec);
  }
  fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

nlohmann::ordered_json ModelAsJson(const ModelFile& file, const ModelSurvey& survey) {
  using Json = nlohmann::ordered_json;
  Json signatures = Json::object();
  for (const auto& [key, signature] : file.signatures) {
    for (const auto& [side, tensors] :
         {std::pair("inputs", &signature.inputs), {"outputs", &signature.outputs}}) {
      Json& ports = signatures[key][side] = Json::object();
      for (const auto& [name, tensor] : *tensors) ports[name] = PortAsJson(tensor.tensor_name, tensor.spec);
    }
  }
  return {{"format", kKinds[static_cast<int>(file.kind)]},
          {"can_run", survey.can_run()},
          {"missing_ops", survey.missing_ops},
          {"problems", survey.problems},
          {"tensorflow_version", file.tensorflow_version},
          {"tags", file.tags},
          {"signatures", signatures},
          {"nodes", survey.nodes},
          {"ops", survey.op_counts}};
}

void InspectTables(const ModelArguments& arguments, bool as_json) {
  const CheckedTables checked = ReadTables(arguments);
  const Image image = InContext([&] { return Image(checked); }, arguments.model);
  if (!as_json) return PrintTables(checked, image);
  PrintAsJson(
      {{"format", "GraphTransferInfo"}, {"can_run", true}, {"missing_ops", nlohmann::ordered_json::array()}},
      TableModel(checked, "nop").interface());
}

}  // namespace

bool Inspect(const ModelArguments& arguments, bool as_json) {
  if (IsGtiPath(arguments.model)) {
    InspectTables(arguments, as_json);
    return true;
  }
  const ModelFile file = ReadModelFile(arguments.model, arguments.tags);
  const ModelSurvey survey(file, arguments.checkpoint);
  const std::string& checkpoint = arguments.checkpoint.empty() ? file.checkpoint : arguments.checkpoint;
  if (as_json) {
    nlohmann::ordered_json report = ModelAsJson(file, survey);
    if (!checkpoint.empty()) report["checkpoint_tensors"] = CheckpointReader(checkpoint).List().size();
    PrintAsJson(std::move(report), survey.guessed);
    return survey.can_run();
  }
  PrintSummary(file, survey);
  PrintProblem(survey, "");
  for (const auto& [key, signature] : file.signatures) {
    PrintSignature(key, signature);
    PrintProblem(survey, key);
  }
  PrintPorts("Placeholders", survey.guessed.inputs);
  PrintPorts("Tensors that nothing reads", survey.guessed.outputs);
  PrintOps(survey);
  if (!checkpoint.empty()) PrintCheckpoint(checkpoint);
  return survey.can_run();
}

}  // namespace runnel
