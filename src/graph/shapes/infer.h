#pragma once

// Shape inference: what is known of each tensor before a step runs. It applies the ops' own rules (rule.h) in
// topological order, and repeats that until loops settle. It never throws for a bad node, and every fact
// holds in every step that succeeds.

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"

namespace runnel {

// A symbol stands for a size that only a step will tell. Two sizes with one symbol are equal.
inline constexpr int64_t kFirstSymbol = -(int64_t{1} << 40);
constexpr bool IsSymbol(int64_t size) { return size <= kFirstSymbol && size > INT64_MIN / 2; }

// What is known of a tensor before it is computed. Sizes and elements may be symbols.
struct TensorFacts {
  PartialShape shape;
  // The elements of a small integer tensor, as far as they are known. They are mostly sizes or axes.
  std::optional<std::vector<std::optional<int64_t>>> elements;
  // For the handle of a variable: the variable's shape.
  PartialShape contents;

  friend bool operator==(const TensorFacts&, const TensorFacts&) = default;
};

struct ShapeAssumptions {
  // Of the _Arg nodes, by index.
  std::vector<PartialShape> arguments;
  // Variables and placeholders have the shapes that they declare. Nothing at run time enforces that.
  bool trusts_declarations = true;
};

// The facts of a lowered graph. Nothing is known of what a malformed or unknown node gives. Rewrites that
// keep every value, and every id, keep the facts true.
class ShapeInference {
 public:
  ShapeInference(const Graph& graph, const SignatureSource& ops, ShapeAssumptions assumptions);

  const TensorFacts& Of(Endpoint value) const;
  const std::vector<TensorFacts>& Of(const Node& node) const { return facts_[node.id]; }

  // Infers anew for a node that was added or whose inputs changed, and says whether its facts did.
  bool Update(const Node& node);
  // Adds what the caller knows of a value's shape, which must agree with the facts.
  void Refine(Endpoint value, const PartialShape& shape);

 private:
  std::vector<TensorFacts> Infer(const Node& node) const;
  TensorFacts Merged(const Node& merge) const;
  bool Store(const Node& node, std::vector<TensorFacts> fresh);

  const SignatureSource& ops_;
  const ShapeAssumptions assumptions_;
  const TensorFacts nothing_;
  std::vector<std::vector<TensorFacts>> facts_;
};

// By node id and port, with -1 in place of each symbol among the sizes.
std::vector<std::vector<TensorFacts>> InferShapes(const Graph& graph, const SignatureSource& ops,
                                                  const std::vector<PartialShape>& arguments = {});

}  // namespace runnel
