#pragma once

#include <span>
#include <vector>

#include "compiler/partition/destination.h"

namespace runnel {

// A copy of some nodes as a graph of its own, which can be lowered for any shapes of what they read.
class Piece {
 public:
  // `originals` has producers first.
  Piece(std::span<Node* const> originals, const OffloadSurvey& survey);

  // In the original graph, and valid only while that is being split. Constants are no inputs.
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;

  Graph graph;
  // In `graph`: the copies of the nodes, an _Arg for each input, and what each output's _Retval reads.
  std::vector<Node*> nodes;
  std::vector<Node*> arguments;
  std::vector<Endpoint> results;
};

}  // namespace runnel
