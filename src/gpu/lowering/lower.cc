#include "gpu/lowering/lower.h"

#include <algorithm>

#include "exec/executable.h"
#include "gpu/lowering/context.h"
#include "ops/all_ops.h"

namespace runnel::cuda {
namespace {

const LoweringRules& AllRules() {
  static const LoweringRules* const rules = [] {
    auto* all = new LoweringRules;
    for (const auto add :
         {AddElementwiseRules, AddReductionRules, AddProductRules, AddImageRules, AddMovementRules})
      add(*all);
    return all;
  }();
  return *rules;
}

bool Measures(const Node& node) { return IsOneOf(node.op, {"Shape", "Size", "Rank"}); }

bool Allows(Takes takes, DType dtype) {
  const std::optional<Type> type = TypeFor(dtype);
  return type && (takes == Takes::kAnything || (takes == Takes::kNumbers && type != Type::kBool) ||
                  Widened(*type) == Type::kFloat);
}

// Arithmetic on the shapes of tensors that move goes with them, or it would cut their part in two. Lowering
// does it, once.
void CheckShapeArithmetic(const Node& node, const OffloadSurvey& survey) {
  const auto is_int = [](const PortType& port) {
    return port.dtype == DType::kInt32 || port.dtype == DType::kInt64;
  };
  const bool is_plain =
      AllRules().Find(node.op) != nullptr || IsOneOf(node.op, {"Fill", "Range"}) ||
      (std::ranges::all_of(survey.facts.types[node.id].outputs, is_int) &&
       IsOneOf(node.op, {"Shape", "Size", "Rank", "FloorDiv", "FloorMod", "BroadcastArgs"}));
  if (!is_plain ||
      std::ranges::none_of(node.inputs, [&](Endpoint input) { return survey.can_move[input.node->id]; }))
    throw Unimplemented("the host works it out from shapes");
}

std::vector<Tensor> RunOnHost(const Node& node, const NodeTypes& types) {
  Graph graph;
  std::vector<Endpoint> inputs;
  inputs.reserve(node.inputs.size());
  for (const Endpoint input : node.inputs)
    inputs.push_back({graph.AddConstant(input.node->name, *ConstantValue(input)), 0});
  Node* copy = graph.Add(node.name, node.op, inputs, node.attrs);
  for (int port = 0; port < std::ssize(types.outputs); ++port)
    graph.targets.push_back(graph.Add(node.name, "_Retval", {{copy, port}},
                                      {{"T", types.outputs[port].dtype}, {"index", int64_t{port}}}));
  return Executable(std::move(graph), AllOps(), std::make_shared<Device>(), nullptr)
      .Run(std::make_shared<runnel::Step>(), {});
}

Tensor Measure(const Node& node, const Shape& shape) {
  const Dims values =
      node.op == "Shape" ? SizesOf(shape) : Dims{node.op == "Size" ? shape.elements() : shape.rank()};
  const Shape own = node.op == "Shape" ? Shape{shape.rank()} : Shape();
  if (node.attrs.Has("out_type") && node.attrs.Type("out_type") == DType::kInt64)
    return Tensor::Of(own, values);
  Require(shape.elements() <= INT32_MAX, "the shape ", shape, " is too large for an int32");
  return Tensor::Of(own, std::vector<int32_t>(values.begin(), values.end()));
}

class PieceLowering {
 public:
  PieceLowering(const Piece& piece, std::span<const Tensor> inputs)
      : graph_(piece.graph.Clone()),
        types_(CheckGraph(graph_, AllOps())),
        shapes_(graph_, AllOps(), {ShapesOf(inputs), false}),
        draft_{shapes_, lowered_} {}

  void Bake(const Node& original, const std::vector<Tensor>& values) {
    for (int port = 0; port < std::ssize(values); ++port) {
      Node* constant = constants_[{original.id, port}] = graph_.AddConstant(original.name, values[port]);
      shapes_.Update(*constant);
    }
  }

  void Lower(const Node& original) {
    Node& node = *graph_.node(original.id);
    for (Endpoint& input : node.inputs) input = Resolve(input);
    shapes_.Update(node);
    if (Measures(node)) return Bake(node, {Measure(node, draft_.ShapeOf(node.inputs[0]))});
    if (std::ranges::all_of(node.inputs, ConstantValue)) return Bake(node, RunOnHost(node, types_[node.id]));
    const LoweringRule* rule = AllRules().Find(node.op);
    if (rule == nullptr) throw Unimplemented("the GPU has no such op");
    rule->lower(Lowering(node, types_[node.id], draft_));
  }

  void AddResult(Endpoint original) {
    const Endpoint value = Resolve(original);
    if (const Tensor* constant = ConstantValue(value))
      return lowered_.results.push_back({.constant = *constant});
    Net& net = lowered_.net;
    View view = draft_.Find(value);
    const auto is_among = [&](const std::vector<int>& buffers) {
      return std::ranges::count(buffers, view.buffer) > 0;
    };
    if (!net.IsWhole(view) || net.buffers[view.buffer].constant != nullptr || is_among(net.inputs) ||
        is_among(net.outputs)) {
      const View copy = net.AddBuffer(net.TypeOf(view), view.sizes);
      net.steps.push_back({value.node->name, value.node->op, CopyMap(net, view, copy)});
      view = copy;
    }
    net.outputs.push_back(view.buffer);
    lowered_.results.push_back({types_[value.node->id].outputs[value.port].dtype, Shape(view.sizes)});
  }

  LoweredPiece Finish() { return std::move(lowered_); }

 private:
  static std::vector<PartialShape> ShapesOf(std::span<const Tensor> inputs) {
    std::vector<PartialShape> shapes;
    for (const Tensor& input : inputs) shapes.emplace_back(input.shape());
    return shapes;
  }

  Endpoint Resolve(Endpoint value) const {
    const auto found = constants_.find({value.node->id, value.port});
    return found != constants_.end() ? Endpoint{found->second, 0}
                                     : Endpoint{graph_.node(value.node->id), value.port};
  }

  // It has the piece's node ids.
  Graph graph_;
  const std::vector<NodeTypes> types_;
  ShapeInference shapes_;
  LoweredPiece lowered_;
  Draft draft_;
  std::map<std::pair<int, int>, Node*> constants_;
};

}  // namespace

bool NeedsValue(const Node& node, int input) {
  const LoweringRule* rule = AllRules().Find(node.op);
  if (rule == nullptr) return !Measures(node);
  return std::ranges::any_of(
      rule->known, [&](int known) { return known == input || known + std::ssize(node.inputs) == input; });
}

void CheckLowering(const Node& node, const OffloadSurvey& survey) {
  const NodeTypes& types = survey.facts.types[node.id];
  for (const std::vector<PortType>* ports : {&types.inputs, &types.outputs}) {
    for (const PortType& port : *ports) {
      if (!TypeFor(port.dtype)) throw Unimplemented("the GPU takes no ", port.dtype);
    }
  }
  if (survey.follows_from_shapes[node.id]) return CheckShapeArithmetic(node, survey);
  const LoweringRule* rule = AllRules().Find(node.op);
  if (rule == nullptr) throw Unimplemented("the GPU has no such op");
  if (const DType dtype = types.inputs[0].dtype; !Allows(rule->takes, dtype))
    throw Unimplemented("the GPU does not run this op on ", dtype);
  bool has_only_scalars = true;
  for (int index = 0; index < std::ssize(node.inputs); ++index) {
    const Endpoint input = node.inputs[index];
    if (NeedsValue(node, index) && !survey.follows_from_shapes[input.node->id])
      throw Unimplemented("its input ", index, " can change from step to step, and the GPU needs it fixed");
    has_only_scalars &=
        survey.facts.FactsOf(input).shape == PartialShape(Shape()) && !survey.can_move[input.node->id];
  }
  if (has_only_scalars) throw Unimplemented("it works on the host's scalars, such as a loop's counter");
  if (rule->check != nullptr) rule->check(node, survey.uses[node.id]);
}

LoweredPiece LowerPiece(const Piece& piece, std::span<const Tensor> inputs, const std::vector<bool>& baked) {
  PieceLowering lowering(piece, inputs);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (baked[index]) lowering.Bake(*piece.arguments[index], {inputs[index]});
  }
  for (const Node* node : piece.nodes) InContext([&] { lowering.Lower(*node); }, *node);
  for (const Endpoint result : piece.results) lowering.AddResult(result);
  return lowering.Finish();
}

}  // namespace runnel::cuda
