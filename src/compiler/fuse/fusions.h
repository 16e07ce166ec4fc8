#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "graph/shapes/infer.h"

namespace runnel {

// What the fusions know of a graph: the shapes of its first nodes, and who read each node at the last
// Recount. A fused node takes the place and the id of the last node that it stands for, so the shapes stay
// true.
class Survey {
 public:
  Survey(Graph& graph, std::vector<PartialShape> argument_shapes);

  // Cuts off the nodes that are no longer needed.
  void Recount();

  Graph& graph() const { return graph_; }
  std::optional<int> Rank(Endpoint value) const;
  const std::vector<Use>& Uses(const Node& node) const { return uses_[node.id]; }
  bool IsTarget(const Node& node) const { return is_target_[node.id]; }

  // The node that gives `reader` that input, if it is one of `ops`, on the same device, and has just `uses`
  // uses.
  Node* Producer(const Node& reader, int input, std::initializer_list<std::string_view> ops,
                 size_t uses = 1) const;

 private:
  Graph& graph_;
  const int inferred_nodes_;
  const ShapeInference shapes_;
  std::vector<std::vector<Use>> uses_;
  std::vector<bool> is_target_;
};

// Of a constant integer with one element.
std::optional<int64_t> ConstantInt(Endpoint value);

// Makes `root` an `op` that does its work and that of `parts`, and waits for all that they did. Any input of
// theirs that it does not read is a constant or a part.
void Fuse(Node& root, std::span<Node* const> parts, std::string op, std::vector<Endpoint> inputs,
          Attrs attrs);

// Each in its own file.
void FuseAttention(Survey& survey);
void FuseGathers(Survey& survey);
void FuseProducts(Graph& graph);
void PackFilters(Graph& graph);
void FuseRows(Survey& survey);

}  // namespace runnel
