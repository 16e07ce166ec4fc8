#pragma once

#include <string>
#include <vector>

#include "backends/hexagon/rules/rule.h"
#include "formats/gti.h"

namespace runnel {

// Tables that are known to run, with what each node comes to.
struct CheckedTables {
  // Throws an Error that names the row at fault.
  explicit CheckedTables(Tables unchecked);

  // Every port has a shape and a dtype by now.
  Tables tables;
  // By position among the nodes.
  std::vector<Resolution> resolutions;
  std::vector<Tables::Edge> input_edges;
  std::vector<Tables::Edge> output_edges;
};

// "node 'dense/MatMul' (op MatMul)".
std::string ToString(const Tables::Node& node);

}  // namespace runnel
