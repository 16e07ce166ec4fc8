#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/partition/transfers.h"

namespace runnel {

// One of a step's feeds or fetches, by its position among them, and its rendezvous key.
struct ClientEdge {
  size_t index = 0;
  std::string key;
};

// What one task runs for a step.
struct Partition {
  std::string task;
  GraphSpec graph;
  std::vector<ClientEdge> feeds;
  std::vector<ClientEdge> fetches;
};

// Splits a placed and lowered graph by task. Feeds and fetches travel in the RunGraph of the task that has
// them. A stock worker keeps stateful kernels by name for a whole session, so each new name takes a
// number from `last_name_number`, which must last as long.
std::vector<Partition> PartitionGraph(Graph graph, const SignatureSource& ops, const TransferOptions& options,
                                      int64_t& last_name_number);

}  // namespace runnel
