#include "cluster/eager/function_table.h"

#include "formats/graph_proto.h"
#include "graph/attr_key.h"
#include "graph/export.h"

namespace runnel {
namespace {

// A client that varies an attribute without end must not fill the memory.
constexpr size_t kMostCachedOps = 4096;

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

void FunctionTable::Release(const std::string& name, Callees& dropped) {
  std::vector<std::string> names{name};
  while (!names.empty()) {
    const std::string next = std::move(names.back());
    names.pop_back();
    const auto found = registrations_.find(next);
    if (found == registrations_.end() || --found->second.count > 0) continue;
    names.insert(names.end(), found->second.brought.begin(), found->second.brought.end());
    registrations_.erase(found);
    library_.erase(next);
    for (auto callee = callees_.lower_bound({next, ""});
         callee != callees_.end() && callee->first.first == next;)
      dropped.insert(callees_.extract(callee++));
  }
}

void FunctionTable::Remove(const std::string& name) {
  Callees dropped;
  const std::lock_guard lock(mutex_);
  Require(registrations_.contains(name), "Tried to remove non-existent function '", name, "'");
  Release(name, dropped);
}

std::shared_ptr<const Callee> FunctionTable::Find(FunctionAttr function, const std::string& device,
                                                  bool is_function) {
  std::pair key(function.name, device + AttrKey(function));
  const std::lock_guard lock(mutex_);
  if (const auto found = callees_.find(key); found != callees_.end()) return found->second;
  const bool is_registered = library_.contains(function.name);
  // ClusterCoordinator takes these words for a worker that has restarted, so they are never said of an op.
  if (is_function && !is_registered) {
    throw NotFound("'", function.name,
                   "' is neither a type of a primitive operation nor a name of a function registered on ",
                   host_->task);
  }
  if (!is_registered && ++cached_ops_ > kMostCachedOps) {
    std::erase_if(callees_, [&](const auto& entry) { return !library_.contains(entry.first.first); });
    cached_ops_ = 1;
  }
  auto needed = PickFunctions(&library_, {NodeSpec{.op = function.name, .attrs = *function.attrs}});
  return callees_[std::move(key)] =
             std::make_shared<Callee>(host_, std::move(function), device, std::move(needed));
}

size_t FunctionTable::size() const {
  const std::lock_guard lock(mutex_);
  return library_.size();
}

void FunctionTable::Clear() {
  Callees dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(callees_);
  library_.clear();
  registrations_.clear();
}

}  // namespace runnel
