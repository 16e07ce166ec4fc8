#include "compiler/patch/waits.h"

#include <algorithm>

namespace runnel {
namespace {

// These limits keep a patch's cost constant. Past them, an edge is kept that might have gone.
constexpr int64_t kMostEdgesSearched = 96;
constexpr size_t kMostInheritedWaits = 4;

int64_t CountEdges(const Node& node) { return std::ssize(node.inputs) + std::ssize(node.controls); }

void RemoveRepeats(std::vector<Endpoint>& edges) {
  std::ranges::sort(edges, {}, [](Endpoint edge) { return std::pair(edge.node->id, edge.port); });
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
}

class Unfolding {
 public:
  Unfolding(const Editor& editor, const Arrived& arrived) : editor_(editor), arrived_(arrived) {}

  // Adds `edge` to `waits`, or for a pure node its own edges. `is_dropped`: the patch removes this use.
  void Add(Endpoint edge, bool is_dropped, std::vector<Endpoint>& waits) {
    const Node& node = *edge.node;
    const Traits& traits = editor_.traits(node);
    if (traits.is_free || arrived_.Has(edge)) return;
    const int own_uses = is_dropped && edge.port != kControlPort ? 1 : 0;
    const bool is_unread = editor_.DataUses(node) == own_uses && !editor_.IsTarget(node);
    // A read of a ref variable must stay, since a later write may be ordered after it.
    const bool is_timeless = traits.is_pure && (is_unread || !traits.reads_volatile || traits.is_volatile);
    if (is_timeless && CountEdges(node) <= edges_left_) {
      edges_left_ -= CountEdges(node);
      std::vector<Endpoint> inner;
      ForEachEdge(node, [&](Endpoint further) { Add(further, is_unread, inner); });
      RemoveRepeats(inner);
      const bool does_no_work = traits.op.constant || traits.op.identity;
      if (is_unread || inner.size() <= (does_no_work ? kMostInheritedWaits : 1)) {
        waits.insert(waits.end(), inner.begin(), inner.end());
        return;
      }
    }
    waits.push_back(IsSwitch(node) ? edge : Endpoint{edge.node, kControlPort});
  }

 private:
  const Editor& editor_;
  const Arrived& arrived_;
  int64_t edges_left_ = kMostEdgesSearched;
};

}  // namespace

std::pair<const Node*, int> Arrived::Key(Endpoint edge) {
  return {edge.node, IsSwitch(*edge.node) ? edge.port : kControlPort};
}

Arrived::Arrived(std::span<const Endpoint> inputs, std::span<Node* const> controls, bool counts_controls) {
  std::vector<const Node*> queue;
  const auto reach = [&](Endpoint edge) {
    if (edges_.insert({edge.node, kControlPort}).second) queue.push_back(edge.node);
    edges_.insert(Key(edge));
  };
  for (const Endpoint input : inputs) reach(input);
  for (Node* control : controls) counts_controls ? reach({control, kControlPort}) : queue.push_back(control);
  int64_t edges_left = kMostEdgesSearched + 4 * std::ssize(queue);
  for (size_t index = 0; index < queue.size(); ++index) {
    const Node& node = *queue[index];
    if (!NeedsAllEdges(node) || IsOp(node, "NextIteration") || CountEdges(node) > edges_left) continue;
    edges_left -= CountEdges(node);
    ForEachEdge(node, reach);
  }
}

std::vector<Endpoint> MissingWaits(const Editor& editor, std::span<const Endpoint> dropped,
                                   const Arrived& arrived) {
  std::vector<Endpoint> waits;
  for (const Endpoint edge : dropped) Unfolding(editor, arrived).Add(edge, true, waits);
  RemoveRepeats(waits);
  return waits;
}

}  // namespace runnel
