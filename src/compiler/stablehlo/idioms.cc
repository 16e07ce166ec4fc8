#include "compiler/stablehlo/idioms.h"

#include <algorithm>
#include <cmath>

#include "compiler/passes/values.h"
#include "ops/all_ops.h"

namespace runnel::stablehlo {
namespace {

using Found = std::optional<Endpoint>;

bool HasInts(Endpoint value, const std::vector<int64_t>& wanted) {
  const Tensor* constant = ConstantValue(value);
  return constant != nullptr && constant->ToInts() == wanted;
}

// The operand of a commutative op that is not the scalar `number`.
Found Beside(const Endpoints& operands, double number) {
  if (ScalarOf(operands[1]) == number) return operands[0];
  return ScalarOf(operands[0]) == number ? Found(operands[1]) : std::nullopt;
}

// 1 / (1 + exp(-x)).
Found AsSigmoid(Emitter& emit, const Endpoints& quotient) {
  const Node* sum = ScalarOf(quotient[0]) == 1 ? emit.Match(quotient[1], "AddV2") : nullptr;
  const Found term = sum != nullptr ? Beside(sum->inputs, 1) : std::nullopt;
  const Node* power = term ? emit.Match(*term, "Exp") : nullptr;
  const Node* negation = power != nullptr ? emit.Match(power->inputs[0], "Neg") : nullptr;
  return negation != nullptr ? Found(emit.Op("Sigmoid", negation->inputs)) : std::nullopt;
}

// e / sum(e) for e = exp(x - max(x)), along the last axis.
Found AsSoftmax(Emitter& emit, const Endpoints& quotient, int64_t rank) {
  const auto reduces = [&](Endpoint value, std::string_view op, Endpoint x) {
    const Node* node = emit.Match(value, op);
    return node != nullptr && node->inputs[0] == x && node->attrs.Bool("keep_dims") &&
           HasInts(node->inputs[1], {rank - 1});
  };
  const Node* power = reduces(quotient[1], "Sum", quotient[0]) ? emit.Match(quotient[0], "Exp") : nullptr;
  const Node* shifted = power != nullptr ? emit.Match(power->inputs[0], "Sub") : nullptr;
  if (shifted == nullptr || !reduces(shifted->inputs[1], "Max", shifted->inputs[0])) return std::nullopt;
  return emit.Op("Softmax", {shifted->inputs[0]});
}

// Emits again what lies between `root` and the values in `copies`. `leaf` says what any other source becomes.
template <class Leaf>
Found Replay(Emitter& emit, Endpoint root, absl::flat_hash_map<const Node*, Endpoint>& copies, size_t& budget,
             const Leaf& leaf) {
  if (const auto found = copies.find(root.node); found != copies.end()) return found->second;
  const Node& node = *root.node;
  if (ScalarOf(root)) return root;
  if (!AllOps().TraitsOf(node.op).elementwise && node.op != "SelectV2") return leaf(root);
  if (budget == 0) return std::nullopt;
  --budget;
  Endpoints inputs;
  for (const Endpoint input : node.inputs) {
    const Found copy = Replay(emit, input, copies, budget, leaf);
    if (!copy) return std::nullopt;
    inputs.push_back(*copy);
  }
  return copies[root.node] = emit.Op(node.op, std::move(inputs), node.attrs);
}

// The expansion of erfc(x) is 1 - x * P(x * x) where |x| < 1, and a hundred more ops elsewhere. Its outline
// is matched, and then its values are compared with erfc's on both sides of each of its seams.
Found AsErfc(Emitter& emit, const Endpoints& select) {
  const Node* test = emit.Match(select[0], "Less");
  const Node* size =
      test != nullptr && ScalarOf(test->inputs[1]) == 1 ? emit.Match(test->inputs[0], "Abs") : nullptr;
  const Node* near = size != nullptr && emit.Match(select[2], "SelectV2") != nullptr
                         ? emit.Match(select[1], "Sub")
                         : nullptr;
  if (near == nullptr || ScalarOf(near->inputs[0]) != 1 || DTypeOf(select[1]) != DType::kFloat)
    return std::nullopt;
  std::vector<float> probes;
  for (const float x :
       {0.0F, 0.01F, 0.3F, 0.7F, 0.99F, 1.01F, 1.5F, 1.99F, 2.01F, 3.0F, 5.0F, 8.0F, 20.0F, 1e9F})
    probes.insert(probes.end(), {x, -x});
  Emitter scratch({});
  absl::flat_hash_map<const Node*, Endpoint> copies = {
      {size->inputs[0].node, scratch.Constant(Tensor::Vector(probes))}};
  size_t budget = 200;
  const Found replayed =
      Replay(scratch, emit.Op("SelectV2", select), copies, budget, [](Endpoint) { return Found(); });
  const Tensor* values = replayed && size->inputs[0].port == 0 ? ConstantValue(*replayed) : nullptr;
  const auto agrees = [](float x, float y) { return std::abs(y - std::erfc(x)) <= 1e-5F * std::erfc(x); };
  if (values == nullptr || !std::ranges::equal(probes, values->span<float>(), agrees)) return std::nullopt;
  return emit.Op("Erfc", size->inputs);
}

Found AsFloatIdiom(Emitter& emit, const std::string& op, const Endpoints& inputs, int64_t rank) {
  if (op == "RealDiv") {
    const Found sigmoid = AsSigmoid(emit, inputs);
    return sigmoid ? sigmoid : AsSoftmax(emit, inputs, rank);
  }
  if (op == "Maximum") {
    const Found x = Beside(inputs, 0);
    return x ? emit.Op("Relu", {*x}) : Beside(inputs, -INFINITY);
  }
  if (op == "Minimum") {
    const Found x = Beside(inputs, 6);
    if (const Node* relu = x ? emit.Match(*x, "Relu") : nullptr) return emit.Op("Relu6", relu->inputs);
  }
  if (op == "Mul" && inputs[0] == inputs[1]) return emit.Op("Square", {inputs[0]});
  return op == "SelectV2" ? AsErfc(emit, inputs) : std::nullopt;
}

}  // namespace

Endpoint EmitElementwise(Emitter& emit, const std::string& op, const Endpoints& inputs, int64_t rank) {
  const DType dtype = DTypeOf(inputs.back());
  const Found found = IsRealFloat(dtype) ? AsFloatIdiom(emit, op, inputs, rank) : std::nullopt;
  return found ? *found : emit.Op(op, inputs);
}

Found KeepingReducedAxes(Emitter& emit, Endpoint x, const std::vector<int64_t>& axes) {
  absl::flat_hash_map<const Node*, Endpoint> copies;
  size_t budget = 8;
  if (emit.Match(x, x.node->op) == nullptr || ScalarOf(x)) return std::nullopt;
  return Replay(emit, x, copies, budget, [&](Endpoint leaf) -> Found {
    const Node& node = *leaf.node;
    if (!IsOneOf(node.op, {"Sum", "Max", "Min"}) || emit.Match(leaf, node.op) == nullptr ||
        node.attrs.Bool("keep_dims") || !HasInts(node.inputs[1], axes) ||
        node.attrs.Int(kReducedRank) != axes.back() + 1)
      return std::nullopt;
    return emit.Op(node.op, node.inputs, {{"keep_dims", true}});
  });
}

}  // namespace runnel::stablehlo
