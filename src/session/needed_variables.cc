#include "session/needed_variables.h"

#include <algorithm>
#include <set>

#include "graph/check.h"
#include "graph/lower.h"
#include "ops/all_ops.h"
#include "session/restored_variables.h"

namespace runnel {
namespace {

Endpoint BehindIdentities(Endpoint value) {
  while (value.node->op == "Identity") value = value.node->inputs[0];
  return value;
}

bool OnlyAssigns(const Node& handle, const std::vector<std::vector<Use>>& uses) {
  return std::all_of(uses[handle.id].begin(), uses[handle.id].end(), [&](Use use) {
    return use.input == Use::kControl || (use.input == 0 && use.consumer->op == "AssignVariableOp") ||
           (use.consumer->op == "Identity" && OnlyAssigns(*use.consumer, uses));
  });
}

// Takes the tensors that nothing reads out of a RestoreV2's lists.
void Narrow(Graph& graph, Node& restore, const std::vector<Use>& uses) {
  const Tensor* const names = ConstantValue(BehindIdentities(restore.inputs[1]));
  const Tensor* const slices = ConstantValue(BehindIdentities(restore.inputs[2]));
  const std::vector<DType> dtypes = restore.attrs.TypeList("dtypes");
  const Shape list{std::ssize(dtypes)};
  if (names == nullptr || slices == nullptr || names->shape() != list || slices->shape() != list) return;
  std::vector<int> new_ports(dtypes.size(), -1);
  for (const Use use : uses) {
    if (use.input != Use::kControl) new_ports[use.consumer->inputs[use.input].port] = 0;
  }
  std::vector<std::string> kept_names;
  std::vector<std::string> kept_slices;
  AttrList kept;
  for (size_t port = 0; port < dtypes.size(); ++port) {
    if (new_ports[port] < 0) continue;
    new_ports[port] = std::ssize(kept.types);
    kept_names.push_back(names->data<std::string>()[port]);
    kept_slices.push_back(slices->data<std::string>()[port]);
    kept.types.push_back(dtypes[port]);
  }
  if (kept.types.empty()) return;
  for (const Use use : uses) {
    if (use.input == Use::kControl) continue;
    int& port = use.consumer->inputs[use.input].port;
    port = new_ports[port];
  }
  restore.inputs[1] = {graph.AddConstant(restore.name + "/names", Tensor::Vector(kept_names))};
  restore.inputs[2] = {graph.AddConstant(restore.name + "/slices", Tensor::Vector(kept_slices))};
  restore.attrs.Set("dtypes", std::move(kept));
}

}  // namespace

void SkipUnusedVariables(Graph& restore, std::span<const Graph* const> users, const Device& device) {
  CheckGraph(restore, AllOps());
  std::set<std::shared_ptr<ResourceSlot>> needed;
  for (const Graph* user : users) {
    for (const Node* node : user->nodes()) {
      // A function that was not inlined can name a variable for itself.
      if (RunsFunctions(*node)) return;
      needed.insert(VariableOf(*node, device));
    }
  }
  std::vector<std::vector<Use>> uses = FindUses(restore);
  for (const Node* node : restore.nodes()) {
    if (RunsFunctions(*node) || IsOp(*node, "Switch")) return;
    if (const auto slot = VariableOf(*node, device); slot != nullptr && !OnlyAssigns(*node, uses))
      needed.insert(slot);
  }
  for (Node* node : restore.nodes()) {
    if (node->op != "AssignVariableOp") continue;
    const auto slot = VariableOf(*BehindIdentities(node->inputs[0]).node, device);
    if (slot == nullptr || needed.contains(slot)) continue;
    node->op = "NoOp";
    node->inputs.clear();
    node->attrs = {};
  }
  Prune(restore);
  uses = FindUses(restore);
  for (Node* node : restore.nodes()) {
    if (node->op == "RestoreV2") Narrow(restore, *node, uses[node->id]);
  }
}

}  // namespace runnel
