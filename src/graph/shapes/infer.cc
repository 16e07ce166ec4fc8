#include "graph/shapes/infer.h"

#include <algorithm>

#include "graph/shapes/rule.h"

namespace runnel {
namespace {

// Each pass carries facts once more round the loops. After these many, loop variables are given up as
// unknown.
constexpr int kMaxPasses = 12;

using NodeFacts = std::vector<TensorFacts>;

PartialShape Either(PartialShape a, const PartialShape& b) {
  if (!b.known_rank || a.dims.size() != b.dims.size()) return {};
  for (size_t axis = 0; axis < a.dims.size(); ++axis) {
    if (a.dims[axis] != b.dims[axis]) a.dims[axis] = kUnknown;
  }
  return a;
}

bool ComesRoundLoop(Endpoint value) { return IsOp(*value.node, "NextIteration"); }

void ApplyRule(ShapeContext& c) {
  if (c.signature.shape_function != nullptr) return c.signature.shape_function(c);
  if (!c.signature.shape_formula.empty()) ApplyFormula(c.signature.shape_formula, c);
}

// Gives each unknown size a symbol. It must be the same in each pass, or loops would never settle.
void NameUnknownSizes(const Node& node, NodeFacts& outputs) {
  constexpr int64_t kMostPorts = 1 << 16;
  for (int64_t port = 0; port < std::ssize(outputs); ++port) {
    std::vector<int64_t>& sizes = outputs[port].shape.dims;
    if (port >= kMostPorts || sizes.size() > Shape::kMaxRank) {
      outputs[port] = {};
      continue;
    }
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (sizes[axis] >= 0 || IsSymbol(sizes[axis])) continue;
      sizes[axis] = kFirstSymbol - ((node.id * kMostPorts + port) * (Shape::kMaxRank + 1) + axis);
    }
  }
}

}  // namespace

ShapeInference::ShapeInference(const Graph& graph, const SignatureSource& ops, ShapeAssumptions assumptions)
    : ops_(ops), assumptions_(std::move(assumptions)), facts_(graph.size()) {
  const std::vector<Node*> order = TopologicalOrder(graph);
  for (int pass = 0; pass <= kMaxPasses; ++pass) {
    bool loops_changed = false;
    for (const Node* node : order) {
      const bool gives_up = pass == kMaxPasses && IsOp(*node, "Merge");
      const bool changed =
          Store(*node, gives_up ? NodeFacts{nothing_, {PartialShape(Sizes())}} : Infer(*node));
      loops_changed |= changed && IsOp(*node, "NextIteration");
    }
    if (!loops_changed) break;
  }
}

const TensorFacts& ShapeInference::Of(Endpoint value) const {
  if (value.node->id >= std::ssize(facts_)) return nothing_;
  const NodeFacts& facts = facts_[value.node->id];
  return value.port < std::ssize(facts) ? facts[value.port] : nothing_;
}

bool ShapeInference::Update(const Node& node) {
  if (node.id >= std::ssize(facts_)) facts_.resize(node.id + 1);
  if (IsOp(node, "Merge")) {
    // A loop variable's facts come from going round until nothing changes.
    if (std::ranges::any_of(node.inputs, ComesRoundLoop)) return false;
    facts_[node.id].clear();
  }
  return Store(node, Infer(node));
}

void ShapeInference::Refine(Endpoint value, const PartialShape& shape) {
  NodeFacts fresh = facts_.at(value.node->id);
  if (value.port >= std::ssize(fresh)) fresh.resize(value.port + 1);
  fresh[value.port].shape = fresh[value.port].shape.MergedWith(shape);
  Store(*value.node, std::move(fresh));
}

bool ShapeInference::Store(const Node& node, NodeFacts fresh) {
  NameUnknownSizes(node, fresh);
  if (fresh == facts_[node.id]) return false;
  facts_[node.id] = std::move(fresh);
  return true;
}

NodeFacts ShapeInference::Infer(const Node& node) const {
  if (IsOp(node, "Merge")) return {Merged(node), {PartialShape(Sizes())}};
  const Signature* signature = ops_.FindSignature(node.op);
  if (signature == nullptr) return {};
  ShapeContext c{node, *signature};
  for (const Endpoint input : node.inputs) c.inputs.push_back(&Of(input));
  try {
    c.outputs.resize(PortTypes(signature->outputs, node.attrs).size());
    if (node.op == "_Arg") {
      const auto index = static_cast<size_t>(node.attrs.Int("index"));
      if (index < assumptions_.arguments.size()) c.outputs[0].shape = Declared(assumptions_.arguments[index]);
    } else if (assumptions_.trusts_declarations || !signature->traits.declares_shape) {
      ApplyRule(c);
    }
  } catch (const NotKnown&) {
    return std::move(c.outputs);
  } catch (const std::exception&) {
    return NodeFacts(c.outputs.size());
  }
  return std::move(c.outputs);
}

// A Merge's facts from the last pass still count, so that they only ever widen.
TensorFacts ShapeInference::Merged(const Node& merge) const {
  std::optional<TensorFacts> merged;
  if (!facts_[merge.id].empty()) merged = facts_[merge.id][0];
  for (const Endpoint input : merge.inputs) {
    if (ComesRoundLoop(input) && facts_[input.node->id].empty()) continue;
    const TensorFacts& facts = Of(input);
    if (!merged) merged = facts;
    merged->shape = Either(merged->shape, facts.shape);
    merged->contents = Either(merged->contents, facts.contents);
    if (merged->elements != facts.elements) merged->elements.reset();
  }
  return merged.value_or(nothing_);
}

std::vector<std::vector<TensorFacts>> InferShapes(const Graph& graph, const SignatureSource& ops,
                                                  const std::vector<PartialShape>& arguments) {
  const ShapeInference inference(graph, ops, {arguments});
  std::vector<NodeFacts> all;
  all.reserve(graph.size());
  for (const Node* node : graph.nodes()) {
    for (TensorFacts& facts : all.emplace_back(inference.Of(*node))) facts.shape = Declared(facts.shape);
  }
  return all;
}

}  // namespace runnel
