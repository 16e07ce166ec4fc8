#include "frontends/c/eager/runtime.h"

#include "backends/hexagon/destinations/table_destination.h"
#include "formats/graph_proto.h"
#include "graph/attr_key.h"
#include "graph/export.h"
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
  const std::lock_guard lock(mutex_);
  if (const auto held = functions_.find(name); held == functions_.end()) {
    functions_.emplace(name, std::move(function));
  } else {
    Require(SerializeFunction(held->second) == SerializeFunction(function),
            "the context already has a different function named '", name, "'; remove that first");
  }
  ++additions_[name];
}

void EagerRuntime::RemoveFunction(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto found = additions_.find(name);
  Require(found != additions_.end(), "the context has no function '", name, "' to remove");
  if (--found->second > 0) return;
  functions_.erase(found->first);
  node_states_.erase(found->first);
  additions_.erase(found);
  // Any of them may call it.
  programs_.Clear();
}

bool EagerRuntime::HasFunction(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  return functions_.contains(name);
}

std::string EagerRuntime::DefinitionOf(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = functions_.find(name);
  if (found == functions_.end()) throw NotFound("the context has no function '", name, "'; add it first");
  return SerializeFunction(found->second);
}

std::shared_ptr<const Signature> EagerRuntime::SignatureOf(std::string_view name) const {
  if (const Signature* signature = AllOps().FindSignature(name)) return {std::shared_ptr<void>(), signature};
  const std::lock_guard lock(mutex_);
  // A copy, since an op may outlive its function.
  if (const auto found = functions_.find(name); found != functions_.end())
    return std::make_shared<Signature>(found->second.signature);
  throw NotFound("Runnel has no op '", name, "', nor the context such a function; docs/ops.md lists the ops");
}

std::shared_ptr<const Program> EagerRuntime::Compile(const FunctionAttr& callee) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Device> device = device_;
  // Only the functions that it can reach, or each program would hold a copy of them all.
  const auto library = PickFunctions(&functions_, {{.op = callee.name, .attrs = *callee.attrs}});
  lock.unlock();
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
  std::unique_lock lock(mutex_);
  if (functions_.contains(signature.name)) {
    std::shared_ptr<Resources>& states = node_states_[signature.name];
    if (states == nullptr) states = std::make_shared<Resources>();
    step->node_states = states;
  }
  if (open_steps_ > 0 && signature.is_stateful) kept_steps_.push_back(step);
  lock.unlock();
  return program->Run(step, std::move(inputs));
}

void EagerRuntime::ClearCaches() {
  const std::lock_guard lock(mutex_);
  programs_.Clear();
  node_states_.clear();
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
