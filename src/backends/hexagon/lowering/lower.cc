#include "backends/hexagon/lowering/lower.h"

#include "backends/hexagon/lowering/context.h"
#include "base/error.h"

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

Tables LowerToTables(const Graph& graph, const GraphFacts& facts, const std::vector<std::string>& input_names,
                     const std::vector<std::string>& output_names) {
  const std::vector<Node*> order = TopologicalOrder(graph);
  std::vector<Tables::Port> ports(input_names.size());
  for (Node* node : order) {
    if (node->op != "_Arg") continue;
    const int64_t index = node->attrs.Int("index");
    ports.at(index) = {input_names.at(index), facts.ShapeOf({node}), facts.TypeOf({node})};
  }
  TableBuilder tables(std::move(ports));
  LoweredValues values;
  std::vector<Endpoint> outputs(output_names.size());
  for (const Node* node : order) {
    if (node->op == "_Arg") values[{node->id, 0}] = tables.Input(node->attrs.Int("index"));
    if (node->op == "_Retval") outputs.at(node->attrs.Int("index")) = node->inputs[0];
    if (node->op == "_Arg" || node->op == "_Retval") continue;
    InContext(
        [&] {
          const LowerFunction lower = AllLowerings().Find(node->op);
          if (lower == nullptr) throw Unimplemented("the device has no such op");
          lower(Lowering(*node, facts, values, tables));
        },
        *node);
  }
  std::vector<TableBuilder::Output> results;
  results.reserve(outputs.size());
  for (const Endpoint output : outputs)
    results.push_back({output_names[results.size()], Lowering::Find(output, values, tables)});
  return std::move(tables).Finish(results);
}

}  // namespace runnel
