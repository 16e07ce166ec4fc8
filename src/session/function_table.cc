#include "session/function_table.h"

#include "formats/graph_proto.h"
#include "graph/export.h"

namespace runnel {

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
  Require(found == library_.end() || SerializeFunction(found->second) == SerializeFunction(function),
          "a different function with the name '", name, "' is already registered; remove that first");
  const bool is_new = found == library_.end();
  Add(std::move(function));
  for (auto& callee : callees) {
    if (!is_new || callee.first == name) continue;
    Add(std::move(callee.second));
    registrations_[name].brought.push_back(callee.first);
  }
}

std::vector<std::string> FunctionTable::Remove(const std::string& name) {
  const std::lock_guard lock(mutex_);
  Require(registrations_.contains(name), "Tried to remove non-existent function '", name, "'");
  std::vector<std::string> removed;
  std::vector<std::string> names{name};
  while (!names.empty()) {
    const std::string next = std::move(names.back());
    names.pop_back();
    const auto found = registrations_.find(next);
    if (found == registrations_.end() || --found->second.count > 0) continue;
    names.insert(names.end(), found->second.brought.begin(), found->second.brought.end());
    registrations_.erase(found);
    library_.erase(next);
    removed.push_back(next);
  }
  return removed;
}

bool FunctionTable::Visit(std::string_view name, absl::FunctionRef<void(const FunctionSpec&)> visit) const {
  const std::lock_guard lock(mutex_);
  const auto found = library_.find(name);
  if (found != library_.end()) visit(found->second);
  return found != library_.end();
}

std::shared_ptr<const FunctionLibrary> FunctionTable::ReachedBy(const FunctionAttr& callee) const {
  const std::lock_guard lock(mutex_);
  return PickFunctions(&library_, {NodeSpec{.op = callee.name, .attrs = *callee.attrs}});
}

std::shared_ptr<Resources> FunctionTable::NodeStates(const std::string& name, const std::string& instance) {
  const std::lock_guard lock(mutex_);
  const auto found = registrations_.find(name);
  if (found == registrations_.end()) return nullptr;
  std::shared_ptr<Resources>& states = found->second.node_states[instance];
  if (states == nullptr) states = std::make_shared<Resources>();
  return states;
}

void FunctionTable::ResetNodeStates() {
  const std::lock_guard lock(mutex_);
  for (auto& registration : registrations_) registration.second.node_states.clear();
}

size_t FunctionTable::size() const {
  const std::lock_guard lock(mutex_);
  return library_.size();
}

void FunctionTable::Clear() {
  const std::lock_guard lock(mutex_);
  library_.clear();
  registrations_.clear();
}

}  // namespace runnel
