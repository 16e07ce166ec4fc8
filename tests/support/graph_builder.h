#pragma once

#include "graph/graph.h"
#include "support/op_harness.h"

namespace runnel::test {

// A graph, with the values to feed it.
class GraphBuilder {
 public:
  Endpoint Constant(Tensor value);
  Endpoint Feed(Tensor value);
  // Type attributes and the length of a list come from the inputs, where `attrs` leaves them out.
  Endpoint Op(const std::string& op, std::vector<Endpoint> inputs, Attrs attrs = {});
  void Fetch(Endpoint value);

  std::vector<PartialShape> FedShapes() const;
  // The ops that the fetches need, in order, apart from feeds, constants and fetches.
  std::string Ops();
  // Uses the graph up. The results are those of the third step, by which weights are packed and memory
  // planned.
  std::vector<Tensor> Run();

  Graph graph;

 private:
  std::vector<Tensor> feeds_;
};

// `value`, whose node now also waits for `control` if that is not null.
Endpoint After(Node* control, Endpoint value);

// Fetch by fetch.
::testing::AssertionResult RunsAlike(GraphBuilder& actual, GraphBuilder& expected, double tolerance = 1e-5);

}  // namespace runnel::test
