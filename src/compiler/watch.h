#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"

namespace runnel {

// One of DebugOptions' watches. The node "*" and a negative port stand for all.
struct TensorWatch {
  std::string node;
  int port = 0;
  // "DebugIdentity", "DebugNanCount", or "DebugNumericSummary(lower_bound=0;mute_if_healthy=true)".
  std::vector<std::string> debug_ops;
  std::vector<std::string> urls;
  // A debug op that cannot be made is then left out.
  bool tolerates_failure = false;
};

// Adds a target that dumps each watched tensor before anything else reads it. A watch on a node that the
// graph lacks is meant for another partition.
void InsertWatches(Graph& graph, const std::vector<TensorWatch>& watches, const SignatureSource& ops);

}  // namespace runnel
