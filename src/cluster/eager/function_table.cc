#include "cluster/eager/function_table.h"

#include "formats/graph_proto.h"
#include "graph/attr_key.h"
#include "graph/export.h"

namespace runnel {
namespace {

std::string Canonical(const FunctionSpec& function) {
  proto::FunctionDef message;
  FunctionToProto(function, message);
  return message.SerializeAsString();
}

}  // namespace

void FunctionTable::Add(FunctionSpec&& function) {
  const std::string name = function.signature.name;
  ++registrations_[name].count;
  if (!library_.contains(name)) library_[name] = std::move(function);
}

void FunctionTable::Register(FunctionSpec function, FunctionLibrary callees) {
  const std::string name = function.signature.name;
  Require(!name.empty(), "a function has no name");
  const std::lock_guard lock(mutex_);
  const auto found = library_.find(name);
  Require(found == library_.end() || Canonical(found->second) == Canonical(function),
          "a different function with the name '", name, "' is already registered; remove that first");
  const bool is_new = found == library_.end();
  Add(std::move(function));
  for (auto& callee : callees) {
    if (!is_new || callee.first == name) continue;
    Add(std::move(callee.second));
    registrations_[name].brought.push_back(callee.first);
  }
}

void FunctionTable::Release(const std::string& name) {
  std::vector<std::string> names{name};
  while (!names.empty()) {
    const std::string next = std::move(names.back());
    names.pop_back();
    const auto found = registrations_.find(next);
    if (found == registrations_.end() || --found->second.count > 0) continue;
    names.insert(names.end(), found->second.brought.begin(), found->second.brought.end());
    registrations_.erase(found);
    library_.erase(next);
    callees_.EraseIf([prefix = next + '\0'](const std::string& key, const Callee* /*callee*/) {
      return key.starts_with(prefix);
    });
  }
}

void FunctionTable::Remove(const std::string& name) {
  const std::lock_guard lock(mutex_);
  Require(registrations_.contains(name), "Tried to remove non-existent function '", name, "'");
  Release(name);
}

std::shared_ptr<const Callee> FunctionTable::Find(FunctionAttr function, const std::string& device,
                                                  bool is_function) {
  const std::string key = function.name + '\0' + device + AttrKey(function);
  return callees_.Get(key, [&] {
    const std::lock_guard lock(mutex_);
    const auto registration = registrations_.find(function.name);
    // ClusterCoordinator takes these words for a worker that has restarted, so they are never said of an op.
    if (is_function && registration == registrations_.end()) {
      throw NotFound("'", function.name,
                     "' is neither a type of a primitive operation nor a name of a function registered on ",
                     host_->task);
    }
    std::shared_ptr<Resources> states;
    if (registration != registrations_.end())
      states = registration->second.node_states.try_emplace(key, std::make_shared<Resources>()).first->second;
    auto needed = PickFunctions(&library_, {NodeSpec{.op = function.name, .attrs = *function.attrs}});
    return std::make_shared<Callee>(host_, std::move(function), device, std::move(needed), std::move(states));
  });
}

size_t FunctionTable::size() const {
  const std::lock_guard lock(mutex_);
  return library_.size();
}

void FunctionTable::Clear() {
  const std::lock_guard lock(mutex_);
  callees_.Clear();
  library_.clear();
  registrations_.clear();
}

}  // namespace runnel
