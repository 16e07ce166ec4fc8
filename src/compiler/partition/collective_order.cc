#include "compiler/partition/collective_order.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/hash.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

constexpr uint64_t kFirstGraphKey = 0x8774aa605c729c72;

// Takes the nodes in an order in which they could run, with each instance as late as it can be.
class Sequencer {
 public:
  explicit Sequencer(Graph& graph)
      : uses_(FindUses(graph)), missing_(graph.size()), is_plain_(graph.size(), true) {
    for (const Node* node : TopologicalOrder(graph)) {
      if (IsSwitch(*node) || IsOp(*node, "Enter")) is_plain_[node->id] = false;
      if (IsOp(*node, "NextIteration")) continue;
      for (const Use& use : uses_[node->id]) {
        ++missing_[use.consumer->id];
        if (!is_plain_[node->id]) is_plain_[use.consumer->id] = false;
      }
      if (IsOrdered(*node)) ++instances_[node->attrs.Int("instance_key")].unready;
    }
    for (Node* node : graph.nodes()) {
      if (missing_[node->id] == 0) MakeReady(node);
    }
  }

  void Run() {
    std::map<std::string, Node*> last_of_device;
    for (TakeOthers(); !complete_.empty(); TakeOthers()) {
      const int64_t key = complete_.extract(std::prev(complete_.end())).value();
      for (Node* node : instances_[key].ready) {
        Node* const earlier = std::exchange(last_of_device[node->device], node);
        if (earlier != nullptr) node->controls.push_back(earlier);
        others_.push_back(node);
      }
    }
  }

 private:
  struct Instance {
    int64_t unready = 0;
    std::vector<Node*> ready;
  };

  // Only the first generation of collectives has its key as an attribute.
  bool IsOrdered(const Node& node) const {
    return is_plain_[node.id] && AllOps().TraitsOf(node.op).collective && node.attrs.Has("instance_key");
  }

  void MakeReady(Node* node) {
    if (!IsOrdered(*node)) return others_.push_back(node);
    const int64_t key = node->attrs.Int("instance_key");
    instances_[key].ready.push_back(node);
    if (--instances_[key].unready == 0) complete_.insert(key);
  }

  void TakeOthers() {
    while (!others_.empty()) {
      const Node& node = *others_.back();
      others_.pop_back();
      if (IsOp(node, "NextIteration")) continue;
      for (const Use& use : uses_[node.id]) {
        if (--missing_[use.consumer->id] == 0) MakeReady(use.consumer);
      }
    }
  }

  const std::vector<std::vector<Use>> uses_;
  std::vector<int> missing_;
  // Whether no branch or loop comes before the node.
  std::vector<bool> is_plain_;
  std::vector<Node*> others_;
  std::map<int64_t, Instance> instances_;
  // The instances that are ready on all their devices.
  std::set<int64_t> complete_;
};

}  // namespace

bool HasCollectives(const GraphSpec& graph) { return CollectiveGraphKey({&graph}) != 0; }

int64_t CollectiveGraphKey(const std::vector<const GraphSpec*>& partitions) {
  bool has_any = false;
  std::set<int32_t> instance_keys;
  const auto visit = [&](const std::vector<NodeSpec>& nodes) {
    for (const NodeSpec& node : nodes) {
      // By name, since a stock task may run a collective that Runnel does not know.
      if (!node.op.starts_with("Collective") || node.op == "CollectiveAssignGroupV2") continue;
      has_any = true;
      const auto* key = std::get_if<int64_t>(node.attrs.Find("instance_key"));
      if (key != nullptr) instance_keys.insert(static_cast<int32_t>(*key));
    }
  };
  for (const GraphSpec* partition : partitions) {
    visit(partition->nodes);
    if (partition->library == nullptr) continue;
    for (const auto& function : *partition->library) visit(function.second.nodes);
  }
  uint64_t hash = kFirstGraphKey;
  for (const int64_t key : instance_keys) hash = WireHashCombine(key, hash);
  return has_any ? static_cast<int64_t>(hash) : 0;
}

void OrderCollectives(Graph& graph) { Sequencer(graph).Run(); }

}  // namespace runnel
