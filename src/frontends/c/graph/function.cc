#include "frontends/c/graph/function.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/hash.h"
#include "formats/graph_proto.h"
#include "frontends/c/graph/extract_function.h"
#include "graph/function_gradient.h"

using namespace runnel;
using namespace runnel::c_api;

FunctionSpec runnel::c_api::SpecOf(const TF_Function* function) {
  proto::FunctionDef copy = Need(function, "the function").definition;
  return InContext([&] { return TakeFunction(copy); }, "function '", function->definition.signature().name(),
                   "'");
}

namespace {

std::unique_ptr<TF_Function> NewFunction(const FunctionSpec& spec) {
  auto function = std::make_unique<TF_Function>();
  FunctionToProto(spec, function->definition);
  return function;
}

std::span<const char* const> OptionalNames(const char* const* names, int count) {
  return Array(names, names != nullptr ? count : 0, "names");
}

}  // namespace

TF_Function* TF_GraphToFunctionWithControlOutputs(
    const TF_Graph* graph, const char* name, unsigned char appends_hash, int num_operations,
    const TF_Operation* const* operations, int num_inputs, const TF_Output* inputs, int num_outputs,
    const TF_Output* outputs, const char* const* output_names, int num_controls,
    const TF_Operation* const* controls, const char* const* control_names,
    const TF_FunctionOptions* /*options*/, const char* description, TF_Status* status) {
  return Report(status, [&] {
    FunctionOutline outline{.name = std::string(Text(name, "the function's name")),
                            .inputs = Array(inputs, num_inputs, "inputs"),
                            .outputs = Array(outputs, num_outputs, "outputs"),
                            .output_names = OptionalNames(output_names, num_outputs),
                            .controls = Array(controls, num_controls, "control outputs"),
                            .control_names = OptionalNames(control_names, num_controls)};
    if (num_operations != -1) outline.body = Array(operations, num_operations, "operations");
    const auto lock = Lock(graph);
    auto function = NewFunction(ExtractFunction(const_cast<TF_Graph&>(*graph), outline));
    proto::OpDef& signature = *function->definition.mutable_signature();
    if (appends_hash != 0)
      signature.set_name(
          absl::StrCat(name, "_", absl::Hex(WireHash(function->definition.SerializeAsString()))));
    signature.set_description(std::string(TextOrEmpty(description)));
    return function.release();
  });
}

TF_Function* TF_GraphToFunction(const TF_Graph* graph, const char* name, unsigned char appends_hash,
                                int num_operations, const TF_Operation* const* operations, int num_inputs,
                                const TF_Output* inputs, int num_outputs, const TF_Output* outputs,
                                const char* const* output_names, const TF_FunctionOptions* options,
                                const char* description, TF_Status* status) {
  return TF_GraphToFunctionWithControlOutputs(graph, name, appends_hash, num_operations, operations,
                                              num_inputs, inputs, num_outputs, outputs, output_names, 0,
                                              nullptr, nullptr, options, description, status);
}

TF_Function* TF_FunctionImportFunctionDef(const void* proto, size_t length, TF_Status* status) {
  return Report(status, [&] {
    return new TF_Function{Parse<proto::FunctionDef>(Bytes(proto, length), "FunctionDef")};
  });
}

void TF_DeleteFunction(TF_Function* function) { delete function; }

const char* TF_FunctionName(TF_Function* function) {
  return function != nullptr ? function->definition.signature().name().c_str() : "";
}

void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* function_def, TF_Status* status) {
  Report(status, [&] { Fill(function_def, Need(function, "the function").definition.SerializeAsString()); });
}

void TF_FunctionSetAttrValueProto(TF_Function* function, const char* name, const void* proto, size_t length,
                                  TF_Status* status) {
  Report(status, [&] {
    proto::AttrEntry entry;
    entry.set_key(std::string(Text(name, "the attribute's name")));
    *entry.mutable_value() = Parse<proto::AttrValue>(Bytes(proto, length), "AttrValue");
    auto& attrs = *Need(function, "the function").definition.mutable_attr();
    attrs.erase(std::remove_if(attrs.begin(), attrs.end(),
                               [&](const proto::AttrEntry& old) { return old.key() == name; }),
                attrs.end());
    attrs.Add(std::move(entry));
  });
}

void TF_FunctionGetAttrValueProto(TF_Function* function, const char* name, TF_Buffer* value,
                                  TF_Status* status) {
  Report(status, [&] {
    for (const proto::AttrEntry& entry : Need(function, "the function").definition.attr()) {
      if (entry.key() == Text(name, "the attribute's name"))
        return Fill(value, entry.value().SerializeAsString());
    }
    throw InvalidArgument("function '", TF_FunctionName(function), "' has no attribute '", TextOrEmpty(name),
                          "'");
  });
}

void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function, const TF_Function* gradient,
                          TF_Status* status) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    AllOrNothing(*graph, [&] {
      FunctionSpec spec = SpecOf(function);
      if (gradient != nullptr) spec.attrs.Set(kGradientFunction, SpecOf(gradient).signature.name);
      graph->AddFunction(std::move(spec));
      if (gradient != nullptr) graph->AddFunction(SpecOf(gradient));
    });
  });
}

int TF_GraphNumFunctions(TF_Graph* graph) {
  return Logged([&] {
    const auto lock = Lock(graph);
    return static_cast<int>(graph->functions().size());
  });
}

int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int room, TF_Status* status) {
  return Report(status, [&] {
    const auto lock = Lock(graph);
    std::vector<std::unique_ptr<TF_Function>> copies(
        std::min(Array(functions, room, "functions").size(), graph->functions().size()));
    for (size_t index = 0; index < copies.size(); ++index)
      copies[index] = NewFunction(graph->functions()[index]);
    for (auto& copy : copies) *functions++ = copy.release();
    return static_cast<int>(copies.size());
  });
}
