#pragma once

#include <memory>
#include <span>
#include <vector>

#include "transfer/destinations/destination.h"
#include "transfer/lowering/lower.h"

namespace runnel {

// A copy of some nodes of a graph, which can be lowered for any shapes of what they read.
class Piece {
 public:
  // `nodes` has producers first. `uses` and `facts` are those of their graph.
  Piece(std::span<Node* const> nodes, const std::vector<std::vector<Use>>& uses, const GraphFacts& facts);

  // In the original graph. Constants are no inputs.
  const std::vector<Endpoint>& inputs() const { return inputs_; }
  const std::vector<Endpoint>& outputs() const { return outputs_; }

  // Also gives the outputs' true shapes.
  Tables Lower(const std::vector<PartialShape>& input_shapes, std::vector<Shape>& output_shapes);

 private:
  std::vector<Endpoint> inputs_;
  std::vector<Endpoint> outputs_;
  Graph copy_;
  std::vector<Node*> nodes_;
  std::vector<NamedEndpoint> arguments_;
  std::vector<NamedEndpoint> results_;
};

// Loads the piece on the destination for each set of shapes that a step brings. Its outputs have their true
// shapes.
std::shared_ptr<OffloadedPart> LoadOnDemand(Piece piece, std::shared_ptr<const Destination> destination);

}  // namespace runnel
