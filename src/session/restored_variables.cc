#include "session/restored_variables.h"

#include <utility>

#include "base/hash.h"
#include "compiler/fuse/packing.h"
#include "kernels/dnn/matmul.h"
#include "runtime/variable.h"
#include "tensor/constant_pool.h"

namespace runnel {
namespace {

// Only a step that changes state takes a variable out of its slot, and PinAll comes before any such step.
Tensor& ValueOf(const ResourceSlot& slot) { return dynamic_cast<Variable&>(*slot.Get()).value; }

}  // namespace

std::shared_ptr<ResourceSlot> VariableOf(const Node& node, const Device& device) {
  if (node.op != "VarHandleOp") return nullptr;
  const ResourceName name = NameOfResource(node.name, node.attrs, device);
  return device.shared_resources->Slot(name.container, name.name, WireHash(Variable::kResourceType));
}

RestoredVariables::Slots RestoredVariables::NamedBy(const Graph& graph, const Device& device) {
  Slots slots;
  for (const Node* node : graph.nodes()) {
    if (auto slot = VariableOf(*node, device)) slots.push_back(std::move(slot));
  }
  return slots;
}

void RestoredVariables::Add(const Slots& slots) {
  for (const std::shared_ptr<ResourceSlot>& slot : slots) {
    if (slot->Get() != nullptr && packed_.try_emplace(slot).second)
      ValueOf(*slot) = ShareConstant(ValueOf(*slot));
  }
}

bool RestoredVariables::PackFiltersOf(Graph& graph) {
  std::multimap<const void*, std::shared_ptr<ResourceSlot>> by_address;
  for (const auto& entry : packed_) by_address.emplace(ValueOf(*entry.first).raw(), entry.first);
  bool has_packed = false;
  PackFilters(graph, [&](const Tensor& filter) {
    Tensor packed = filter.Clone();
    PackInPlace(packed);
    packed = ShareConstant(std::move(packed));
    has_packed = true;
    for (auto [next, end] = by_address.equal_range(filter.raw()); next != end; ++next) {
      Tensor& value = ValueOf(*next->second);
      if (value.dtype() != filter.dtype() || value.shape() != filter.shape()) continue;
      packed_[next->second] = packed;
      value.Clear();
    }
    return packed;
  });
  return has_packed;
}

void RestoredVariables::Unpack(const Slots& slots) {
  for (const std::shared_ptr<ResourceSlot>& slot : slots) {
    const auto found = packed_.find(slot);
    if (found == packed_.end() || !found->second.has_value()) continue;
    ValueOf(*slot) = Unpacked(found->second);
    found->second.Clear();
  }
}

void RestoredVariables::Pin(const Slots& slots) {
  Unpack(slots);
  for (const std::shared_ptr<ResourceSlot>& slot : slots) packed_.erase(slot);
}

void RestoredVariables::PinAll() {
  while (!packed_.empty()) Pin({packed_.begin()->first});
}

}  // namespace runnel
