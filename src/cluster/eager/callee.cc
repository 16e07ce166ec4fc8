#include "cluster/eager/callee.h"

#include <algorithm>

#include "cluster/eager/foreign_ops.h"
#include "compiler/onednn_names.h"
#include "compiler/place/function_placer.h"
#include "formats/session_config.h"
#include "graph/import.h"
#include "ops/all_ops.h"
#include "proto/config.pb.h"

namespace runnel {
namespace {

// A client may leave out an attribute that its inputs tell.
void InferTypeAttrs(const Signature& signature, const std::vector<Argument>& arguments, Attrs& attrs) {
  size_t position = 0;
  for (const ArgSpec& arg : signature.inputs) {
    if (!arg.number_attr.empty() && !attrs.Has(arg.number_attr))
      attrs.Set(arg.number_attr,
                std::max<int64_t>(0, std::ssize(arguments) + 1 - std::ssize(signature.inputs)));
    if (!arg.type_attr.empty() && !attrs.Has(arg.type_attr) && position < arguments.size())
      attrs.Set(arg.type_attr, arguments[position][0].dtype());
    position += ArgLength(arg, attrs);
  }
}

Graph ImportOp(const FunctionAttr& op, const std::string& device, const std::vector<Argument>& arguments) {
  const std::string type = op.name == "_EagerConst" ? "Identity" : op.name;
  const Signature* signature = AllOps().FindSignature(type);
  if (signature == nullptr) throw Unimplemented("Runnel lacks the op ", op.name, "; run it on a stock task");
  Attrs attrs = *op.attrs;
  FillDefaults(*signature, attrs);
  InferTypeAttrs(*signature, arguments, attrs);
  std::vector<PortType> inputs;
  inputs.reserve(arguments.size());
  for (const Argument& argument : arguments) inputs.push_back({argument[0].dtype()});
  Graph graph = ImportSingleOp(*signature, attrs, inputs);
  graph.node(0)->device = device;
  return graph;
}

void CheckArguments(const Graph& function, std::string_view name, const std::vector<Argument>& arguments) {
  std::vector<DType> declared;
  for (const Node* node : function.nodes()) {
    if (node->op == "_Arg") declared.push_back(node->attrs.Type("T"));
  }
  Require(declared.size() == arguments.size(), "function '", name, "' takes ", declared.size(),
          " arguments but is given ", arguments.size());
  for (size_t index = 0; index < declared.size(); ++index) {
    for (const Held& member : arguments[index])
      Require(member.dtype() == declared[index], "argument ", index, " of function '", name, "' must be ",
              declared[index], " but is ", member.dtype());
  }
}

}  // namespace

Callee::Callee(std::shared_ptr<const EagerHost> host, FunctionAttr function, std::string device,
               std::shared_ptr<const FunctionLibrary> library, std::shared_ptr<Resources> node_states)
    : host_(std::move(host)),
      function_(std::move(function)),
      device_(std::move(device)),
      library_(std::move(library)),
      node_states_(std::move(node_states)) {
  if (!is_function()) return;
  const std::vector<ArgSpec>& declared = library_->at(name()).signature.inputs;
  const auto is_list = [](const ArgSpec& arg) {
    return !arg.number_attr.empty() || !arg.type_list_attr.empty();
  };
  if (std::ranges::none_of(declared, is_list)) most_arguments_ = declared.size();
}

// In a function, a resource's handle draws its users to the resource, wherever the handle itself is.
ArgumentPlace Callee::PlaceOf(const Held& value) const {
  const Tensor& tensor = value.tensor;
  if (!tensor.has_value()) return {value.device, true};
  const bool is_handle = tensor.dtype() == DType::kResource && tensor.elements() > 0 && is_function();
  return {is_handle && !tensor.data<ResourceHandle>()->device.empty() ? tensor.data<ResourceHandle>()->device
                                                                      : device_};
}

Graph Callee::Import(const std::vector<Argument>& arguments) const {
  if (!is_function()) {
    Graph graph = InContext([&] { return ImportOp(function_, device_, arguments); }, "op ", name());
    graph.library = library_;
    return graph;
  }
  Graph graph = ImportFunction(function_, DisguiseForeignOps(library_), WithClientOps(AllOps()));
  CheckArguments(graph, name(), arguments);
  // A `_class` may name an argument.
  const std::vector<ArgSpec>& declared = library_->at(name()).signature.inputs;
  for (size_t index = 0; declared.size() == arguments.size() && index < declared.size(); ++index)
    graph.node(index)->name = Cat(name(), "/", declared[index].name);
  return graph;
}

CompileOptions Callee::OptionsOfPrograms(bool fuses) const {
  CompileOptions options{.fuse = fuses};
  options.make_callable = [host = host_](const FunctionAttr& function, const std::string& device,
                                         std::shared_ptr<const FunctionLibrary> library) {
    FindFunction(library.get(), function.name);
    return std::make_unique<Callee>(host, function, device, std::move(library));
  };
  return options;
}

std::shared_ptr<const PlannedFunction> Callee::Plan(const std::vector<Argument>& arguments,
                                                    const std::shared_ptr<const ClusterView>& view) const {
  CompileOptions options{.last = Stage::kPartition, .rewrites = host_->rewrites};
  options.distribution = {
      .placer = {.devices = {device_}, .is_soft = host_->is_soft, .is_lowered = true, .is_function = true},
      .partitioner = {.incarnations = view->devices, .copies_constants = true}};
  PlacerOptions& placer = options.distribution->placer;
  for (const auto& device : view->devices) placer.devices.push_back(device.first);
  const auto* serialized =
      function_.attrs != nullptr ? std::get_if<std::string>(function_.attrs->Find("config_proto")) : nullptr;
  if (serialized != nullptr && !serialized->empty()) {
    proto::ConfigProto config;
    Require(config.ParseFromString(*serialized), "the call of '", name(),
            "' has a config_proto that is no ConfigProto");
    placer.is_soft |= config.allow_soft_placement();
    options.rewrites = SessionConfigFromProto(config).rewrites;
  }
  for (const Argument& argument : arguments) {
    std::vector<ArgumentPlace>& places = placer.arguments.emplace_back();
    for (const Held& member : argument) {
      const std::string& device = places.emplace_back(PlaceOf(member)).device;
      // ClusterCoordinator knows a task that has left by these words.
      Require(view->devices.contains(device), "an input of '", name(), "' is on the unknown device ", device,
              "; check the cluster and its device filters");
    }
  }
  Compiled compiled = Compile(Import(arguments), options);
  // A function that does nothing still has to be called somewhere.
  if (compiled.partitions.empty()) compiled.partitions.try_emplace(device_);
  return std::make_shared<PlannedFunction>(host_, view, name(), std::move(compiled.partitions),
                                           OptionsOfPrograms(options.rewrites.Has(Pass::kRemap)));
}

std::shared_ptr<const PlannedFunction> Callee::PlanFor(const std::vector<Argument>& arguments) const {
  const std::shared_ptr<const ClusterView> view = host_->view();
  // A plan keeps its view alive, so the address stands for that view alone.
  const std::string of_view = std::to_string(reinterpret_cast<uintptr_t>(view.get())) + '/';
  std::string key = of_view;
  for (const Argument& argument : arguments) {
    key += ';';
    for (const Held& member : argument) {
      key += static_cast<char>(member.dtype());
      if (member.tensor.has_value() && member.dtype() != DType::kResource) continue;
      const ArgumentPlace place = PlaceOf(member);
      (key += place.is_fixed ? '!' : '@') += place.device;
    }
  }
  return plans_.Get(key, [&] {
    plans_.EraseIf(
        [&](const std::string& other, const auto* /*plan*/) { return !other.starts_with(of_view); });
    return Plan(arguments, view);
  });
}

void Callee::Call(std::shared_ptr<Step> step, int64_t operation, std::vector<Argument> arguments,
                  CallDone done) const {
  const std::shared_ptr<const PlannedFunction> plan = PlanFor(arguments);
  step->node_states = node_states_;
  plan->Start(std::move(step), operation, std::move(arguments), 0, std::move(done));
}

void Callee::Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, int depth,
                   ResultsCallback done) const {
  // As in TensorFlow, a dataset may add an argument that it only keeps alive.
  std::vector<Argument> values(std::min(arguments.size(), most_arguments_));
  for (size_t index = 0; index < values.size(); ++index)
    values[index].emplace_back().tensor = std::move(arguments[index]);
  std::shared_ptr<const PlannedFunction> plan;
  if (const Status status = Capture([&] { plan = PlanFor(values); }); !status.ok()) return done(status, {});
  plan->Start(std::move(step), kInlineResults, std::move(values), depth,
              [done = std::move(done)](Status status, std::vector<Held> held) {
                std::vector<Tensor> results(held.size());
                for (size_t index = 0; index < held.size(); ++index)
                  results[index] = std::move(held[index].tensor);
                done(std::move(status), std::move(results));
              });
}

const Program& Callee::AsComponent() const {
  const std::lock_guard lock(component_mutex_);
  if (component_ != nullptr) return *component_;
  // Its _Send nodes are not among its control outputs. Without any, all that is stateful counts.
  const auto library = std::make_shared<FunctionLibrary>(*library_);
  library->at(name()).control_returns.clear();
  UndoOneDnnNames(library->at(name()));
  Graph graph = ImportFunction(function_, library, AllOps());
  RefuseForeignOps(graph);
  for (Node* node : graph.nodes()) node->device = device_;
  component_ = std::make_unique<Program>(std::move(graph), host_->device,
                                         OptionsOfPrograms(host_->rewrites.Has(Pass::kRemap)));
  return *component_;
}

}  // namespace runnel
