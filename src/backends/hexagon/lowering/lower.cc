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

Tables LowerToTables(std::span<Node* const> nodes, const std::vector<NamedEndpoint>& inputs,
                     const std::vector<NamedEndpoint>& outputs, const GraphFacts& facts) {
  std::vector<Tables::Port> ports;
  ports.reserve(inputs.size());
  for (const NamedEndpoint& input : inputs)
    ports.push_back({input.name, facts.ShapeOf(input.value), facts.TypeOf(input.value)});
  TableBuilder tables(std::move(ports));
  LoweredValues values;
  for (int index = 0; const NamedEndpoint& input : inputs)
    values[{input.value.node->id, input.value.port}] = tables.Input(index++);

  for (const Node* node : nodes) {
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
  for (const NamedEndpoint& output : outputs)
    results.push_back({output.name, Lowering::Find(output.value, values, tables)});
  return std::move(tables).Finish(results);
}

}  // namespace runnel
