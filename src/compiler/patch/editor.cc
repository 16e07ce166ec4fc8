#include "compiler/patch/editor.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/patch/patch_limit.h"

namespace runnel {

Editor::Editor(Graph& graph, const OpRegistry& ops, ShapeAssumptions assumptions, bool has_late_feeds,
               PatchBudget& budget)
    : graph_(graph),
      ops_(ops),
      assumptions_(std::move(assumptions)),
      budget_(budget),
      graph_traits_{.has_late_feeds = has_late_feeds} {
  Refresh();
}

void Editor::Refresh() {
  // A twin holds a use of its own, and a bypass is forgotten, so the edges are brought up to date first.
  if (!states_.empty()) Sweep([](Node&) {});
  Prune(graph_);
  states_.assign(graph_.size(), {.is_counted = true});
  branch_anchors_.clear();
  needed_nodes_ = 0;
  for (const Node* target : graph_.targets) states_[target->id].is_target = true;
  const std::vector<Node*> order = TopologicalOrder(graph_);
  for (Node* node : order) {
    if (const Signature* signature = ops_.FindSignature(node->op)) FillDefaults(*signature, node->attrs);
    Traits& traits = states_[node->id].traits;
    DescribeAlone(*node, ops_, traits);
    graph_traits_.has_effects |= traits.has_effect && node->op != "_Retval";
    graph_traits_.has_refs |=
        !traits.is_known || std::ranges::any_of(traits.types.outputs, &PortType::is_ref);
    ForEachEdge(*node, [&](Endpoint edge) { CountUse(edge, 1); });
    needed_nodes_ += node->op != "_Retval" ? 1 : 0;
  }
  for (Node* node : order) Describe(*node, states_[node->id].traits);
  shapes_ = std::make_unique<ShapeInference>(graph_, ops_, assumptions_);
}

void Editor::Rebuild(std::string_view rule, absl::FunctionRef<void(Graph&)> change) {
  if (!Spend(rule, nullptr)) return;
  Sweep([](Node&) {});
  // The change may fail half way.
  Graph changed = graph_.Clone();
  change(changed);
  graph_ = std::move(changed);
  states_.clear();
  Refresh();
}

void Editor::AddFunction(const FunctionSpec& function) {
  if (library_ == nullptr) graph_.library = library_ = std::make_shared<FunctionLibrary>(*graph_.library);
  library_->try_emplace(function.signature.name, function);
}

void Editor::Sweep(absl::FunctionRef<void(Node&)> visit) {
  for (Node* node : TopologicalOrder(graph_)) {
    if (!IsNeeded(*node)) continue;
    Resolve(*node);
    if (traits(*node).is_known && !budget_.is_out_of_time) visit(*node);
  }
}

void Editor::SweepBackwards(absl::FunctionRef<void(Node&)> visit) {
  std::vector<Node*> order;
  Sweep([&](Node& node) { order.push_back(&node); });
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if (IsNeeded(**node)) visit(**node);
  }
}

bool Editor::Spend(std::string_view rule, const Node* node) {
  budget_.is_out_of_time |= std::chrono::steady_clock::now() > budget_.deadline;
  const auto describe = [&] { return node != nullptr ? Cat(rule, ", at ", *node) : std::string(rule); };
  if (budget_.is_out_of_time || !PatchLimit::Allows(describe)) return false;
  ++budget_.patches;
  return true;
}

void Editor::Describe(Node& node, Traits& traits) const {
  DescribeInGraph(
      node, graph_traits_, [&](const Node& source) -> const Traits& { return states_[source.id].traits; },
      traits);
}

void Editor::UpdateFacts(const Node& node) {
  State& state = states_[node.id];
  state.facts_checked_at = ++clock_;
  if (shapes_->Update(node)) state.facts_changed_at = clock_;
}

Node* Editor::Draft(Node node) {
  Node* added = graph_.Add("", "");
  node.id = added->id;
  *added = std::move(node);
  Traits& traits = states_.emplace_back().traits;
  DescribeAlone(*added, ops_, traits);
  Describe(*added, traits);
  UpdateFacts(*added);
  return added;
}

void Editor::Install(Node& node, Node definition, Traits traits) {
  std::swap(node, definition);
  State& state = states_[node.id];
  state.traits = std::move(traits);
  ForEachEdge(node, [&](Endpoint edge) { Retain(edge); });
  ForEachEdge(definition, [&](Endpoint edge) { Release(edge); });
  Describe(node, state.traits);
}

void Editor::Resolve(Node& node) {
  State& state = states_[node.id];
  bool is_stale = false;
  const auto resolved = [&](const Endpoint edge) {
    Endpoint fresh = edge;
    while (true) {
      const State& source = states_[fresh.node->id];
      if (source.twin != nullptr) {
        fresh.node = source.twin;
      } else if (source.is_bypassed && fresh.port != kControlPort && state.traits.is_known) {
        fresh = fresh.node->inputs[fresh.port];
      } else {
        break;
      }
    }
    if (fresh == edge) return edge;
    Retain(fresh);
    Release(edge);
    is_stale = true;
    return fresh;
  };
  for (Endpoint& input : node.inputs) {
    input = resolved(input);
    is_stale |= states_[input.node->id].facts_changed_at > state.facts_checked_at;
  }
  for (Node*& control : node.controls) control = resolved({control, kControlPort}).node;
  Describe(node, state.traits);
  if (is_stale && !state.keeps_facts) UpdateFacts(node);
  if (node.op == "Identity" && node.controls.empty() && state.control_uses > 0 &&
      IsSwitch(*node.inputs.at(0).node)) {
    branch_anchors_[{node.inputs[0].node, node.inputs[0].port}] = &node;
  }
}

void Editor::CountUse(Endpoint edge, int change) {
  State& state = states_[edge.node->id];
  (edge.port == kControlPort ? state.control_uses : state.data_uses) += change;
  if (edge.port > 0) state.later_output_uses += change;
}

// A helper is counted when its first use is.
void Editor::Retain(Endpoint edge) {
  absl::InlinedVector<Endpoint, 8> edges{edge};
  while (!edges.empty()) {
    const Endpoint next = edges.back();
    edges.pop_back();
    CountUse(next, 1);
    if (std::exchange(states_[next.node->id].is_counted, true)) continue;
    ++needed_nodes_;
    ForEachEdge(*next.node, [&](Endpoint further) { edges.push_back(further); });
  }
}

void Editor::Release(Endpoint edge) {
  absl::InlinedVector<Endpoint, 8> edges{edge};
  while (!edges.empty()) {
    Node& node = *edges.back().node;
    CountUse(edges.back(), -1);
    edges.pop_back();
    if (IsNeeded(node)) continue;
    --needed_nodes_;
    ForEachEdge(node, [&](Endpoint further) { edges.push_back(further); });
    if (Node* twin = states_[node.id].twin) edges.push_back({twin, kControlPort});
    node = {.id = node.id, .op = "NoOp"};
  }
}

bool Editor::IsNeeded(const Node& node) const {
  const State& state = states_[node.id];
  return state.is_target || state.data_uses + state.control_uses > 0;
}

std::vector<std::vector<Use>> Editor::ListUses() const {
  std::vector<std::vector<Use>> uses = FindUses(graph_);
  for (std::vector<Use>& list : uses) std::erase_if(list, [&](Use use) { return !IsNeeded(*use.consumer); });
  return uses;
}

bool Editor::HasOneUse(const Node& node) const {
  const State& state = states_[node.id];
  return !state.is_target && state.data_uses == 1 && state.control_uses == 0;
}

DType Editor::Type(Endpoint value) const {
  const std::vector<PortType>& outputs = traits(*value.node).types.outputs;
  return value.port < std::ssize(outputs) ? outputs[value.port].dtype : DType::kInvalid;
}

const Tensor* Editor::Value(Endpoint value) const {
  constexpr int kMostHops = 16;
  for (int hops = 0; hops < kMostHops && traits(*value.node).is_known; ++hops) {
    const Node& node = *value.node;
    const bool passes_on =
        traits(node).op.forwards && (!IsOp(node, "Enter") || node.attrs.Bool("is_constant"));
    if (!passes_on) return ConstantValue(value);
    value = node.inputs[0];
  }
  return nullptr;
}

std::optional<std::vector<int64_t>> Editor::Ints(Endpoint value) const {
  const Tensor* tensor = Value(value);
  if (tensor == nullptr || (tensor->dtype() != DType::kInt32 && tensor->dtype() != DType::kInt64))
    return std::nullopt;
  return tensor->ToInts();
}

const Node* Editor::Producer(const Node& reader, int input,
                             std::initializer_list<std::string_view> ops) const {
  const Node& node = *reader.inputs[input].node;
  if (!IsOneOf(node.op, ops) || !traits(node).is_pure || !node.controls.empty() ||
      node.device != reader.device)
    return nullptr;
  // Through another use, a write to the variable may wait for this read.
  return traits(node).reads_volatile && !HasOneUse(node) ? nullptr : &node;
}

const Node* Editor::SoleProducer(const Node& reader, int input,
                                 std::initializer_list<std::string_view> ops) const {
  return HasOneUse(*reader.inputs[input].node) ? Producer(reader, input, ops) : nullptr;
}

bool SameShape(const PartialShape& a, const PartialShape& b) { return a.known_rank && a == b; }

bool BroadcastsInto(const PartialShape& a, const PartialShape& b) {
  if (!a.known_rank || a.dims.empty()) return a.known_rank;
  return b.known_rank && a.dims.size() <= b.dims.size() &&
         std::equal(a.dims.rbegin(), a.dims.rend(), b.dims.rbegin(),
                    [](int64_t x, int64_t y) { return x == 1 || x == y; });
}

}  // namespace runnel
