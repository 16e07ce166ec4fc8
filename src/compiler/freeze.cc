#include "compiler/freeze.h"

#include <algorithm>
#include <map>

#include "base/hash.h"
#include "graph/check.h"
#include "graph/lower.h"
#include "ops/all_ops.h"
#include "runtime/variable.h"

namespace runnel {
namespace {

// The nodes through which one variable is reached.
struct Accesses {
  std::vector<Node*> sources;
  // They pass the handle on, as into a loop.
  std::vector<Node*> carriers;
  std::vector<Node*> readers;
  std::vector<Node*> others;
  bool is_read_only = true;
};

bool ReadsHandle(const Node& node, DType dtype) {
  if (node.op == "VariableShape") return true;
  return (node.op == "ReadVariableOp" || node.op == "ResourceGather") && node.attrs.Type("dtype") == dtype;
}

void FollowHandle(Node& source, const std::vector<std::vector<Use>>& uses, Accesses& accesses) {
  const DType dtype = source.attrs.Type("dtype");
  for (std::vector<Node*> unvisited{&source}; !unvisited.empty();) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    for (const Use use : uses[node->id]) {
      if (use.input == Use::kControl) continue;
      if (AllOps().TraitsOf(use.consumer->op).forwards) {
        accesses.carriers.push_back(use.consumer);
        unvisited.push_back(use.consumer);
      } else if (ReadsHandle(*use.consumer, dtype)) {
        accesses.readers.push_back(use.consumer);
      } else {
        accesses.others.push_back(use.consumer);
        accesses.is_read_only = false;
      }
    }
  }
}

bool WritesBack(const Node& node, const std::vector<Node*>& readers) {
  if (node.op != "AssignVariableOp" || node.inputs.size() != 2 || node.inputs[0].node->op == "Switch")
    return false;
  Endpoint value = node.inputs[1];
  // The limit ends a cycle, which a later stage refuses.
  for (int hops = 0; hops < 256 && IsOneOf(value.node->op, {"Identity", "IdentityN", "EnsureShape"}); ++hops)
    value = value.node->inputs.at(value.port);
  return value.node->op == "ReadVariableOp" && std::ranges::count(readers, value.node) > 0;
}

void ReadValueInstead(Graph& graph, Node& reader, DType dtype) {
  if (reader.op == "ReadVariableOp") {
    reader.op = "Identity";
    reader.attrs = {{"T", dtype}};
  } else if (reader.op == "VariableShape") {
    reader.op = "Shape";
    reader.attrs.Set("T", dtype);
  } else {
    const int64_t batch_dims = reader.attrs.Int("batch_dims");
    Node* axis = graph.AddConstant(Cat(reader.name, "/axis"), Tensor::Scalar(batch_dims));
    axis->controls = {reader.inputs[0].node};
    reader.op = "GatherV2";
    reader.inputs.push_back({axis});
    reader.attrs = {{"batch_dims", batch_dims},
                    {"Tparams", dtype},
                    {"Tindices", reader.attrs.Type("Tindices")},
                    {"Taxis", DType::kInt64}};
  }
}

}  // namespace

std::vector<std::shared_ptr<ResourceSlot>> FreezeVariables(Graph& graph, const Device& device) {
  const std::vector<NodeTypes> types = CheckGraph(graph, AllOps());
  std::vector<std::shared_ptr<ResourceSlot>> frozen;
  const std::vector<Node*> nodes = graph.nodes();
  // A function that was not inlined can name a variable for itself.
  if (std::ranges::find(nodes, "StatefulPartitionedCall", &Node::op) != nodes.end()) return frozen;
  const std::vector<std::vector<Use>> uses = FindUses(graph);
  // An op that writes in place may change a ref variable through any value that was read from it.
  const bool has_inplace_writes =
      std::ranges::any_of(nodes, [](const Node* node) { return AllOps().TraitsOf(node->op).writes_input; });
  std::map<std::shared_ptr<ResourceSlot>, Accesses> variables;
  for (Node* node : nodes) {
    if (!AllOps().TraitsOf(node->op).variable) continue;
    const bool is_ref = types[node->id].outputs[0].is_ref;
    const ResourceName name = NameOfResource(node->name, node->attrs, device);
    const uint64_t type_hash = WireHash(is_ref ? Variable::kRefType : Variable::kResourceType);
    const auto slot = device.shared_resources->FindSlot(name.container, name.name, type_hash);
    if (slot == nullptr) continue;
    Accesses& accesses = variables[slot];
    accesses.sources.push_back(node);
    if (!is_ref) {
      FollowHandle(*node, uses, accesses);
      continue;
    }
    accesses.is_read_only &= !has_inplace_writes;
    for (const Use use : uses[node->id]) {
      if (use.input != Use::kControl && types[use.consumer->id].inputs[use.input].is_ref) {
        accesses.is_read_only = false;
      }
    }
  }

  for (auto& [slot, accesses] : variables) {
    const auto variable = std::dynamic_pointer_cast<Variable>(slot->Get());
    if (variable == nullptr || !IsPlain(variable->value.dtype())) continue;
    const DType dtype = variable->value.dtype();
    for (const Node* source : accesses.sources) accesses.is_read_only &= source->attrs.Type("dtype") == dtype;
    if (!accesses.is_read_only) continue;
    frozen.push_back(slot);
    const Tensor value = variable->value.is_volatile() ? variable->value.Clone() : variable->value;
    for (Node* source : accesses.sources) MakeConstant(*source, value);
    for (Node* carrier : accesses.carriers) carrier->attrs.Set("T", dtype);
    for (Node* reader : accesses.readers) ReadValueInstead(graph, *reader, dtype);
  }
  return frozen;
}

void DropWriteBacks(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  const auto hides_handles = [](const Node* node) {
    return RunsFunctions(*node) || (node->op == "_Arg" && node->attrs.Type("T") == DType::kResource);
  };
  if (std::ranges::find(nodes, "AssignVariableOp", &Node::op) == nodes.end() ||
      std::ranges::any_of(nodes, hides_handles))
    return;
  const std::vector<std::vector<Use>> uses = FindUses(graph);
  const Device any;
  std::map<std::string, Accesses> variables;
  for (Node* node : nodes) {
    if (node->op != "VarHandleOp") continue;
    InContext(
        [&] {
          Accesses& accesses = variables[NameOfResource(node->name, node->attrs, any).name];
          accesses.sources.push_back(node);
          FollowHandle(*node, uses, accesses);
        },
        *node);
  }
  for (const auto& entry : variables) {
    const Accesses& accesses = entry.second;
    const auto writes_back = [&](const Node* node) { return WritesBack(*node, accesses.readers); };
    // Variables of one name may lie in different containers.
    if (accesses.sources.size() != 1 || !std::ranges::all_of(accesses.others, writes_back)) continue;
    for (Node* assignment : accesses.others) {
      assignment->op = "Identity";
      assignment->attrs = {{"T", assignment->attrs.Type("dtype")}};
      assignment->controls.push_back(assignment->inputs[0].node);
      assignment->inputs.erase(assignment->inputs.begin());
    }
  }
}

}  // namespace runnel
