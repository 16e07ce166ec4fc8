#include "compiler/gradients/gradients.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "compiler/gradients/rules.h"
#include "compiler/passes/values.h"
#include "graph/attr_key.h"
#include "graph/check.h"
#include "graph/function_gradient.h"
#include "graph/import.h"
#include "ops/all_ops.h"

namespace runnel {
namespace gradients {

Endpoint Step::SumTo(Endpoint gradient, Endpoint like) const {
  const Endpoint axes = Op("BroadcastGradientArgs", Shape(like), Shape(gradient));
  return Op("Reshape", Op("Sum", gradient, axes), Shape(like));
}

Attrs Step::SharedAttrs(const std::string& op) const {
  Attrs attrs;
  for (const AttrSpec& spec : AllOps().FindSignature(op)->attrs) {
    if (const Attr* value = node.attrs.Find(spec.name)) attrs.Set(spec.name, *value);
  }
  return attrs;
}

}  // namespace gradients

namespace {

using Port = std::pair<Node*, int>;

const gradients::Rules& GradientRules() {
  static const gradients::Rules* const all = [] {
    auto* rules = new gradients::Rules();
    for (const auto add : {gradients::AddArrayRules, gradients::AddMathRules, gradients::AddNetworkRules})
      add(*rules);
    return rules;
  }();
  return *all;
}

bool CarriesGradient(Endpoint value) {
  const DType dtype = DTypeOf(value);
  return IsRealFloat(dtype) || dtype == DType::kComplex64 || dtype == DType::kComplex128 ||
         dtype == DType::kResource;
}

// The nodes that `ys` need, producers first. A loop's back edge is not followed.
std::vector<Node*> ProducersFirst(const Endpoints& ys) {
  std::vector<Node*> order;
  absl::flat_hash_set<Node*> seen;
  std::vector<std::pair<Node*, size_t>> stack;
  for (const Endpoint y : ys) {
    if (seen.insert(y.node).second) stack.emplace_back(y.node, 0);
    while (!stack.empty()) {
      auto& [node, next] = stack.back();
      if (next == node->inputs.size()) {
        order.push_back(node);
        stack.pop_back();
      } else if (Node* const input = node->inputs[next++].node; seen.insert(input).second) {
        stack.emplace_back(input, 0);
      }
    }
  }
  return order;
}

// The forward pass of a function, written again so that its values can be used.
Endpoints EmitForward(Emitter& emit, const FunctionAttr& function, const FunctionLibrary* library,
                      const Endpoints& arguments) {
  if (AllOps().FindSignature(function.name) != nullptr)
    return emit.Ops(function.name, arguments, function.attrs != nullptr ? *function.attrs : Attrs());
  Graph body = ImportFunction(function, {std::shared_ptr<void>(), library}, AllOps());
  CheckGraph(body, AllOps());
  std::vector<Endpoints> copies(body.size());
  Endpoints results;
  for (const Node* node : TopologicalOrder(body)) {
    Endpoints inputs;
    for (const Endpoint input : node->inputs) {
      if (IsOp(*input.node, "NextIteration"))
        throw Unimplemented("a loop has no symbolic gradient; take it in TensorFlow");
      inputs.push_back(copies[input.node->id].at(input.port));
    }
    if (node->op == "_Retval") {
      results.resize(std::max<size_t>(results.size(), node->attrs.Int("index") + 1));
      results[node->attrs.Int("index")] = inputs[0];
    } else if (const Tensor* constant = ConstantValue({body.node(node->id), 0})) {
      copies[node->id] = {emit.Constant(*constant)};
    } else {
      copies[node->id] = node->op == "_Arg" ? Endpoints{arguments.at(node->attrs.Int("index"))}
                                            : emit.Ops(node->op, inputs, node->attrs);
    }
  }
  return results;
}

}  // namespace

Endpoints EmitGradients(Emitter& emit, const Endpoints& ys, const Endpoints& dys, const Endpoints& xs) {
  const std::vector<Node*> order = ProducersFirst(ys);
  absl::flat_hash_set<Port> sources;
  for (const Endpoint x : xs) sources.emplace(x.node, x.port);
  absl::flat_hash_set<Node*> depends;
  const auto varies = [&](Endpoint value) {
    return sources.contains(Port(value.node, value.port)) ||
           (depends.contains(value.node) && CarriesGradient(value));
  };
  for (Node* node : order) {
    if (std::ranges::any_of(node->inputs, varies)) depends.insert(node);
  }

  absl::flat_hash_map<Port, Endpoints> terms;
  for (size_t index = 0; index < ys.size(); ++index)
    terms[{ys[index].node, ys[index].port}].push_back(dys.at(index));
  const auto total = [&](Endpoint value) {
    const Endpoints& parts = terms[{value.node, value.port}];
    return parts.empty() ? Endpoint() : parts.size() == 1 ? parts[0] : emit.Op("AddN", parts);
  };
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    Node& node = **next;
    if (!depends.contains(&node)) continue;
    gradients::Step step{emit, node, OutputsOf(&node)};
    std::ranges::transform(step.above, step.above.begin(), total);
    if (std::ranges::count(step.above, nullptr, &Endpoint::node) == std::ssize(step.above)) continue;
    const auto rule = GradientRules().find(node.op);
    if (rule == GradientRules().end())
      throw NotFound("No gradient defined for op: ", node.op, " (node '", node.name,
                     "'); take the gradient in TensorFlow, before the graph is saved");
    const Endpoints below = InContext([&] { return rule->second(step); }, "the gradient of ", node);
    for (size_t index = 0; index < std::min(below.size(), node.inputs.size()); ++index) {
      const Endpoint input = node.inputs[index];
      if (below[index].node != nullptr && varies(input))
        terms[{input.node, input.port}].push_back(below[index]);
    }
  }
  Endpoints dxs(xs.size());
  std::ranges::transform(xs, dxs.begin(), total);
  return dxs;
}

// Its inputs are the function's arguments, and then a gradient for each of its results.
void ExpandSymbolicGradient(Node& node, NewFunctions& functions) {
  const FunctionAttr function = node.attrs.Function("f");
  if (AllOps().FindSignature(function.name) == nullptr) {
    const Attrs& own = FindFunction(functions.library(), function.name).attrs;
    if (own.Has(kGradientFunction))
      return functions.Call(node, {own.String(kGradientFunction), function.attrs});
  }
  const std::vector<DType> dtypes = node.attrs.TypeList("Tout");
  Emitter emit(node.attrs.TypeList("Tin"));
  Require(dtypes.size() <= emit.arguments().size(), "it has more outputs than inputs");
  const Endpoints xs(emit.arguments().begin(), emit.arguments().begin() + std::ssize(dtypes));
  const Endpoints dys(emit.arguments().begin() + std::ssize(dtypes), emit.arguments().end());
  const Endpoints ys = EmitForward(emit, function, functions.library(), xs);
  Require(ys.size() == dys.size(), "'", function.name, "' has ", ys.size(), " results, but ", dys.size(),
          " gradients are given");
  Endpoints dxs = EmitGradients(emit, ys, dys, xs);
  for (size_t index = 0; index < dxs.size(); ++index) {
    if (dxs[index].node != nullptr) continue;
    const bool is_variable = DTypeOf(xs[index]) == DType::kResource;
    dxs[index] = emit.Op(
        "ZerosLike",
        {is_variable ? emit.Op("ReadVariableOp", {xs[index]}, {{"dtype", dtypes[index]}}) : xs[index]});
  }
  functions.Call(node, functions.Add(Cat("gradient_", WireHash(AttrKey(function))), emit, dxs));
}

}  // namespace runnel
