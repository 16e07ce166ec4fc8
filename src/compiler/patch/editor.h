#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <chrono>
#include <deque>
#include <optional>

#include "compiler/patch/traits.h"
#include "graph/shapes/infer.h"
#include "runtime/registry.h"

namespace runnel {

// When the driver stops accepting patches.
struct PatchBudget {
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();

  int64_t patches = 0;
  bool is_out_of_time = false;
};

// A graph under optimisation, as the passes see it. They visit each node once, look back at its producers,
// and propose a Patch for it, so a pass takes linear time. The graph is whole after every patch.
class Editor {
 public:
  Editor(Graph& graph, const OpRegistry& ops, ShapeAssumptions assumptions, bool has_late_feeds,
         PatchBudget& budget);

  // Visits the known nodes that are needed, producers first or last. Nodes that it adds wait for the next
  // one.
  void Sweep(absl::FunctionRef<void(Node&)> visit);
  void SweepBackwards(absl::FunctionRef<void(Node&)> visit);
  // One patch to the whole graph, for which the pass itself vouches. Pointers to nodes and traits lapse.
  void Rebuild(std::string_view rule, absl::FunctionRef<void(Graph&)> change);
  void AddFunction(const FunctionSpec& function);
  // Destroys the nodes that are not needed, and works everything out anew.
  void Refresh();

  const Graph& graph() const { return graph_; }
  const OpRegistry& ops() const { return ops_; }
  // Without feeds that nothing reads, and fetches.
  int64_t needed_nodes() const { return needed_nodes_; }

  const Traits& traits(const Node& node) const { return states_[node.id].traits; }
  // Invalid for the output of an unknown node.
  DType Type(Endpoint value) const;
  const TensorFacts& Facts(Endpoint value) const { return shapes_->Of(value); }
  const PartialShape& ShapeOf(Endpoint value) const { return Facts(value).shape; }
  // What the output holds whenever it is live, or null.
  const Tensor* Value(Endpoint value) const;
  // The same for integers.
  std::optional<std::vector<int64_t>> Ints(Endpoint value) const;

  bool IsNeeded(const Node& node) const;
  bool IsTarget(const Node& node) const { return states_[node.id].is_target; }
  int DataUses(const Node& node) const { return states_[node.id].data_uses; }
  int ControlUses(const Node& node) const { return states_[node.id].control_uses; }
  bool HasOneUse(const Node& node) const;
  bool OnlyFirstOutputIsRead(const Node& node) const { return states_[node.id].later_output_uses == 0; }

  // The uses by needed nodes, by id, as they are now.
  std::vector<std::vector<Use>> ListUses() const;

  // The node that gives `reader` that input, if it is one of `ops` and a patch may do its work in `reader`.
  const Node* Producer(const Node& reader, int input, std::initializer_list<std::string_view> ops) const;
  // The same, if nothing else uses it.
  const Node* SoleProducer(const Node& reader, int input, std::initializer_list<std::string_view> ops) const;

 private:
  friend class Patch;

  struct State {
    Traits traits;
    int data_uses = 0;
    int later_output_uses = 0;
    int control_uses = 0;
    bool is_target = false;
    // Its edges count as uses. A patch's helper is not counted until the patch is accepted.
    bool is_counted = false;
    // It is an Identity or an IdentityN that its readers skip when they are next visited.
    bool is_bypassed = false;
    // It is fused, and what is known of its values is more than its shape rule could tell.
    bool keeps_facts = false;
    // An equal node that takes over all its uses in the same way.
    Node* twin = nullptr;
    int64_t facts_checked_at = 0;
    int64_t facts_changed_at = 0;
  };

  // Whether one more patch is allowed, which then counts.
  bool Spend(std::string_view rule, const Node* node);
  void Describe(Node& node, Traits& traits) const;
  void UpdateFacts(const Node& node);
  // Adds a node that nothing uses yet.
  Node* Draft(Node node);
  void Install(Node& node, Node definition, Traits traits);
  void Resolve(Node& node);
  void CountUse(Endpoint edge, int change);
  void Retain(Endpoint edge);
  void Release(Endpoint edge);

  Graph& graph_;
  const OpRegistry& ops_;
  const ShapeAssumptions assumptions_;
  PatchBudget& budget_;
  GraphTraits graph_traits_;
  std::deque<State> states_;  // By node id.
  std::unique_ptr<ShapeInference> shapes_;
  // The graph's library, once this has made a copy of its own.
  std::shared_ptr<FunctionLibrary> library_;
  int64_t needed_nodes_ = 0;
  int64_t clock_ = 0;
  // By Switch and port: an Identity of it, from which a control edge is dead when the port is.
  absl::flat_hash_map<std::pair<const Node*, int>, Node*> branch_anchors_;
};

// Both ranks are known, and each pair of sizes is surely equal.
bool SameShape(const PartialShape& a, const PartialShape& b);
// Whether broadcasting `a` with `b` surely succeeds and gives the shape of `b`.
bool BroadcastsInto(const PartialShape& a, const PartialShape& b);

}  // namespace runnel
