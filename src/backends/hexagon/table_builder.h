#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/hexagon/rules/rule.h"

namespace runnel {

// Writes tables node by node. Each is checked by its op's rule as it is added.
class TableBuilder {
 public:
  using Edge = Tables::Edge;

  struct Output {
    std::string name;
    Edge edge;
  };

  explicit TableBuilder(std::vector<Tables::Port> inputs);

  Edge Input(int index) const { return {1 + index, 0}; }
  Edge Constant(std::string name, const Tensor& value);
  // A constant that carries only its shape.
  Edge ShapeOnly(const Shape& shape);
  // The next node's input number `input`, as an int32 with no stated dtype.
  Edge TrueRank(int rank, int input);

  // Returns the first output. The name need not be unique.
  Edge Add(std::string name, std::string_view type, std::vector<Edge> inputs,
           Tables::Padding padding = Tables::Padding::kNone);
  // Adds nothing if the padded shape stays the same.
  Edge Reshape(std::string name, Edge value, const Shape& shape);

  const TableValue& ValueOf(Edge edge) const { return values_.at(edge.id).at(edge.port); }
  // Null for a constant.
  const Tables::Node* NodeOf(Edge edge) const;

  // Leaves out what the outputs do not need, and makes their names lead to them.
  Tables Finish(const std::vector<Output>& outputs) &&;

 private:
  Edge AddConstant(Tables::Constant constant);
  Edge AddNode(Tables::Node node, std::vector<TableValue> outputs);
  // Returns the id of a node with those values at those ports.
  int32_t NodeWith(const std::string& name, const std::map<int, Edge>& ports);
  void Prune(std::vector<int32_t> needed);
  void MakeNamesUnique(const std::map<std::string, int32_t>& reserved);

  Tables tables_;
  // Both by id.
  std::vector<std::vector<TableValue>> values_;
  std::vector<int> node_positions_;
  std::map<std::string, Edge> shapes_;
};

}  // namespace runnel
