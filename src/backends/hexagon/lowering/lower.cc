#include "backends/hexagon/lowering/lower.h"

#include "backends/hexagon/lowering/context.h"
#include "base/error.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

const LoweringTable& AllLowerings() {
  static const LoweringTable* const table = [] {
    auto* all = new LoweringTable;
    for (const auto add : {AddMathsLowerings, AddLayerLowerings, AddMovementLowerings}) add(*all);
    return all;
  }();
  return *table;
}

}  // namespace

bool HasLowering(std::string_view op) { return AllLowerings().Find(op) != nullptr; }

LoweredGraph LowerToTables(Graph graph, const std::vector<PartialShape>& input_shapes) {
  const GraphFacts facts{CheckGraph(graph, AllOps()), {graph, AllOps(), {input_shapes}}};
  const std::vector<Node*> order = TopologicalOrder(graph);
  std::vector<Tables::Port> ports(input_shapes.size());
  for (Node* node : order) {
    if (node->op == "_Arg")
      ports.at(node->attrs.Int("index")) = {node->name, facts.ShapeOf({node}), node->attrs.Type("T")};
  }
  TableBuilder tables(std::move(ports));
  LoweredValues values;
  std::map<int64_t, const Node*> results;
  for (const Node* node : order) {
    if (node->op == "_Arg") values[{node->id, 0}] = tables.Input(node->attrs.Int("index"));
    if (node->op == "_Retval") results[node->attrs.Int("index")] = node;
    if (node->op == "_Arg" || node->op == "_Retval") continue;
    InContext(
        [&] {
          const LowerFunction lower = AllLowerings().Find(node->op);
          if (lower == nullptr) throw Unimplemented("the device has no such op");
          lower(Lowering(*node, facts, values, tables));
        },
        *node);
  }
  std::vector<TableBuilder::Output> outputs;
  std::vector<Shape> shapes;
  for (const auto& [index, result] : results) {
    outputs.push_back({result->name, Lowering::Find(result->inputs[0], values, tables)});
    shapes.push_back(facts.ShapeOf(result->inputs[0]));
  }
  return {std::move(tables).Finish(outputs), std::move(shapes)};
}

}  // namespace runnel
