#pragma once

#include <map>
#include <string_view>

#include "backends/hexagon/table_builder.h"
#include "base/text.h"
#include "graph/check.h"
#include "graph/shapes/infer.h"

namespace runnel {

// The dtypes and shapes of the graph's tensors.
struct GraphFacts {
  std::vector<NodeTypes> types;
  ShapeInference shapes;

  // Throws UNIMPLEMENTED if only a step can tell.
  Shape ShapeOf(Endpoint value) const;
};

// Where the graph's tensors are in the tables, by node id and port.
using LoweredValues = std::map<std::pair<int, int>, Tables::Edge>;

// The lowering of one node. Shapes here are the true ones. Axes go into the tables counted from the end,
// which means the same with the padding to four as without.
class Lowering {
 public:
  using Edge = Tables::Edge;

  Lowering(const Node& lowered, const GraphFacts& facts, LoweredValues& values, TableBuilder& builder)
      : node(lowered), attrs(lowered.attrs), tables(builder), facts_(facts), values_(values) {}

  Edge In(int index) const { return Find(node.inputs.at(index), values_, tables); }
  std::vector<Edge> Inputs() const;
  Shape InShape(int index) const { return facts_.ShapeOf(node.inputs.at(index)); }
  Shape OutShape(int port = 0) const;
  // Null unless the input is a constant.
  const Tensor* Known(int index) const { return ConstantValue(node.inputs.at(index)); }
  // These throw UNIMPLEMENTED unless the input's numbers are known by now.
  std::vector<int64_t> Ints(int index) const;
  int64_t Int(int index) const;

  Edge Constant(std::string_view role, const Tensor& value) const {
    return tables.Constant(Cat(node.name, "/", role), value);
  }
  Edge IntsConstant(std::string_view role, const std::vector<int64_t>& values) const;
  Edge AxisConstant(int64_t axis, int rank) const;

  // A node of the same type as this one gets its name, and any other a name below that.
  Edge Add(std::string_view type, std::vector<Edge> inputs,
           Tables::Padding padding = Tables::Padding::kNone) const;
  Edge Reshape(Edge value, const Shape& shape) const {
    return tables.Reshape(NameFor("Reshape"), value, shape);
  }
  // Of the last axes. A constant is transposed now.
  Edge Transpose(Edge value, const std::vector<int64_t>& order) const;
  // `amounts` has a pair for each of the last axes.
  Edge Pad(Edge value, const std::vector<int64_t>& amounts, const Tensor* fill = nullptr) const;
  Edge Slice(Edge value, const std::vector<int64_t>& begin, const Shape& sizes) const;

  // Checks the result against the shape that the graph expects.
  void Set(Edge value) const { Set(0, value); }
  void Set(int port, Edge value) const;
  // Each output is the same port of `first`'s node.
  void SetAll(Edge first) const;

  static Edge Find(Endpoint value, LoweredValues& values, TableBuilder& tables);

  const Node& node;
  const Attrs& attrs;
  TableBuilder& tables;

 private:
  std::string NameFor(std::string_view type) const {
    return type == node.op ? node.name : Cat(node.name, "/", type);
  }

  const GraphFacts& facts_;
  LoweredValues& values_;
};

using LowerFunction = void (*)(const Lowering& c);

class LoweringTable {
 public:
  // `ops` are separated by spaces.
  void Add(std::string_view ops, LowerFunction lower);
  LowerFunction Find(std::string_view op) const;

 private:
  std::map<std::string_view, LowerFunction> functions_;
};

void AddMathsLowerings(LoweringTable& table);
void AddLayerLowerings(LoweringTable& table);
void AddMovementLowerings(LoweringTable& table);

}  // namespace runnel
