#pragma once

#include "frontends/c/graph/graph.h"

namespace runnel::c_api {

// A node's name and its output, or kControlPort.
using PortName = std::pair<std::string, int>;
inline constexpr int kControlPort = -1;

}  // namespace runnel::c_api

struct TF_ImportGraphDefOptions {
  std::string prefix;
  std::string default_device;
  bool uniquifies_names = false;
  bool uniquifies_prefix = false;
  bool checks_colocation = true;
  std::map<runnel::c_api::PortName, TF_Output> input_map;
  std::vector<TF_Operation*> control_dependencies;
  std::vector<runnel::c_api::PortName> return_outputs;
  std::vector<std::string> return_operations;
};

struct TF_ImportGraphDefResults {
  std::vector<TF_Output> outputs;
  std::vector<TF_Operation*> operations;
  // The keys of the input map that the GraphDef does not have. `missing_names` points into `missing_texts`.
  std::deque<std::string> missing_texts;
  std::vector<const char*> missing_names;
  std::vector<int> missing_indexes;
};

namespace runnel::c_api {

// Adds all of `spec` or nothing. The graph must be locked.
std::unique_ptr<TF_ImportGraphDefResults> ImportInto(TF_Graph& graph, GraphSpec spec,
                                                     const TF_ImportGraphDefOptions& options);

}  // namespace runnel::c_api
