#include "compiler/gradients/gradients.h"

#include "frontends/c/graph/graph.h"
#include "graph/import.h"
#include "ops/all_ops.h"

using namespace runnel;
using namespace runnel::c_api;

namespace {

// A prefix that the caller chose must be free. Otherwise a number tells this call's nodes from earlier ones.
std::string GradientScope(const TF_Graph& graph, const char* prefix) {
  if (prefix != nullptr) {
    Require(!graph.IsNameTaken(prefix), "prefix [", prefix,
            "] conflicts with existing node in the graph; choose another");
    return prefix;
  }
  std::string scope = "gradients";
  for (int number = 1; graph.IsNameTaken(scope); ++number) scope = Cat("gradients_", number);
  return scope;
}

// The gradients are written over an imported copy, in which a function's name has become a call, and their
// nodes are then added to the graph. Without `dys`, each is all ones.
std::vector<TF_Output> AddGradients(TF_Graph& graph, const std::string& scope, std::span<const TF_Output> ys,
                                    std::span<const TF_Output> xs, std::span<const TF_Output> dys) {
  GraphInterface wanted;
  for (const std::span<const TF_Output> list : {ys, xs, dys}) {
    for (const TF_Output value : list) wanted.fetches.push_back(NameOf(graph.Own(value)));
  }
  const Graph copy = ImportGraph(graph.Since({}), wanted, AllOps());
  const auto fetched = [&](size_t first, size_t count) {
    Endpoints values;
    for (const Node* result : std::span(copy.targets).subspan(first, count))
      values.push_back(result->inputs[0]);
    return values;
  };
  Endpoints captured;
  Emitter emit({}, &captured);
  Endpoints weights = fetched(ys.size() + xs.size(), dys.size());
  for (const Endpoint y : fetched(0, dys.empty() ? ys.size() : 0))
    weights.push_back(emit.Op("OnesLike", {y}));
  Endpoints dxs = EmitGradients(emit, fetched(0, ys.size()), weights, fetched(ys.size(), xs.size()));
  for (size_t index = 0; index < dxs.size(); ++index) {
    Require(dxs[index].node != nullptr, "Cannot compute the partial derivative for node '",
            xs[index].oper->node->name, "' as it's unreachable from the output node(s)");
    dxs[index] = emit.Op("Identity", {dxs[index]});
  }

  std::map<const Node*, TF_Output> added;
  const auto output_of = [&](Endpoint value) {
    return TF_Output{added.at(value.node).oper, added.at(value.node).index + value.port};
  };
  for (const Node* node : emit.NodesFor(dxs)) {
    if (node->op == "_Arg") {
      const Endpoint outer = captured.at(node->attrs.Int("index"));
      added[node] = {graph.Find(outer.node->name), outer.port};
      continue;
    }
    std::vector<TF_Output> inputs(node->inputs.size());
    std::ranges::transform(node->inputs, inputs.begin(), output_of);
    TF_Operation& operation = graph.Declare({Cat(scope, "/", node->name), node->op, {}, node->attrs});
    graph.Connect(operation, inputs, {});
    added[node] = {&operation, 0};
  }
  std::vector<TF_Output> results(dxs.size());
  std::ranges::transform(dxs, results.begin(), output_of);
  return results;
}

}  // namespace

void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix, TF_Output* y, int ny, TF_Output* x,
                               int nx, TF_Output* dx, TF_Status* status, TF_Output* dy) {
  Report(status, [&] {
    const auto lock = Lock(graph);
    const std::span results = Array(dy, nx, "dy");
    const auto add = [&] {
      return AddGradients(*graph, GradientScope(*graph, prefix), Array(y, ny, "y"), Array(x, nx, "x"),
                          Array(dx, dx != nullptr ? ny : 0, "dx"));
    };
    std::ranges::copy(AllOrNothing(*graph, add), results.begin());
  });
}

void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny, TF_Output* x, int nx, TF_Output* dx,
                     TF_Status* status, TF_Output* dy) {
  TF_AddGradientsWithPrefix(graph, nullptr, y, ny, x, nx, dx, status, dy);
}
