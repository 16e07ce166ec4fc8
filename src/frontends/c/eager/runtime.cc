#include "frontends/c/eager/runtime.h"

#include "backends/hexagon/destinations/table_destination.h"
#include "formats/graph_proto.h"
#include "graph/attr_key.h"
#include "graph/import.h"
#include "ops/all_ops.h"

namespace runnel::c_api {
namespace {

void CheckInputs(const Signature& signature, const Attrs& attrs, const std::vector<Tensor>& inputs) {
  const std::vector<PortType> wanted = PortTypes(signature.inputs, attrs);
  Require(wanted.size() == inputs.size(), "it is given ", inputs.size(), " inputs but takes ", wanted.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    Require(!wanted[index].is_ref, "it takes a reference, which no eager op can; use a resource variable");
    Require(wanted[index].dtype == inputs[index].dtype(), "it takes ", wanted[index].dtype, " as input ",
            index, " but is given ", inputs[index].dtype());
  }
}

}  // namespace

EagerRuntime::EagerRuntime(SessionConfig config)
    : config_(std::move(config)),
      device_(std::make_shared<Device>(Device{.destination = OpenDestination(config_)})) {}

void EagerRuntime::AddFunction(FunctionSpec function) {
  const std::string name = function.signature.name;
  Require(AllOps().FindSignature(name) == nullptr, "'", name,
          "' is the name of an op; give the function another");
  functions_.Register(std::move(function));
}

void EagerRuntime::RemoveFunction(std::string_view name) {
  // Any program may call it.
  if (!functions_.Remove(std::string(name)).empty()) programs_.Clear();
}

bool EagerRuntime::HasFunction(std::string_view name) const {
  return functions_.Visit(name, [](const FunctionSpec& /*function*/) {});
}

std::string EagerRuntime::DefinitionOf(std::string_view name) const {
  std::string bytes;
  if (functions_.Visit(name, [&](const FunctionSpec& function) { bytes = SerializeFunction(function); }))
    return bytes;
  throw NotFound("the context has no function '", name, "'; add it first");
}

std::shared_ptr<const Signature> EagerRuntime::SignatureOf(std::string_view name) const {
  if (const Signature* signature = AllOps().FindSignature(name)) return {std::shared_ptr<void>(), signature};
  // A copy, since an op may outlive its function.
  auto copy = std::make_shared<Signature>();
  if (functions_.Visit(name, [&](const FunctionSpec& function) { *copy = function.signature; })) return copy;
  throw NotFound("Runnel has no op '", name,
                 "', nor the context such a function; docs/reference/ops.md lists the ops");
}

std::shared_ptr<const Program> EagerRuntime::Compile(const FunctionAttr& callee) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Device> device = device_;
  lock.unlock();
  const auto library = functions_.ReachedBy(callee);
  Graph graph;
  if (const Signature* op = AllOps().FindSignature(callee.name)) {
    graph = ImportSingleOp(*op, *callee.attrs, PortTypes(op->inputs, *callee.attrs));
    graph.library = library;
  } else {
    graph = ImportFunction(callee, library, AllOps());
  }
  return std::make_shared<Program>(
      std::move(graph), device,
      CompileOptions{.rewrites = config_.rewrites, .fuse = config_.rewrites.Has(Pass::kRemap)});
}

std::vector<Tensor> EagerRuntime::Run(const Signature& signature, const Attrs& attrs,
                                      std::vector<Tensor> inputs, size_t room) {
  const auto complete = std::make_shared<Attrs>(attrs);
  InContext(
      [&] {
        FillDefaults(signature, *complete);
        CheckAttrs(signature, *complete);
        CheckInputs(signature, *complete, inputs);
        const size_t results = PortTypes(signature.outputs, *complete).size();
        Require(results <= room, "it has ", results, " results but there is room for ", room);
      },
      "op ", signature.name);
  const FunctionAttr callee{signature.name, complete};
  const std::shared_ptr<const Program> program =
      programs_.Get(AttrKey(callee), [&] { return Compile(callee); });
  const auto step = std::make_shared<Step>();
  step->node_states = functions_.NodeStates(signature.name, "");
  if (signature.is_stateful) {
    const std::lock_guard lock(mutex_);
    if (open_steps_ > 0) kept_steps_.push_back(step);
  }
  return program->Run(step, std::move(inputs));
}

void EagerRuntime::ClearCaches() {
  const std::lock_guard lock(mutex_);
  programs_.Clear();
  functions_.ResetNodeStates();
  device_ = std::make_shared<Device>(
      Device{.shared_resources = device_->shared_resources, .destination = device_->destination});
}

void EagerRuntime::StartStep() {
  const std::lock_guard lock(mutex_);
  ++open_steps_;
}

void EagerRuntime::EndStep() {
  const std::lock_guard lock(mutex_);
  if (open_steps_ > 0 && --open_steps_ == 0) kept_steps_.clear();
}

}  // namespace runnel::c_api
