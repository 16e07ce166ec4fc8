#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "backends/hexagon/facts.h"
#include "runtime/offloaded_part.h"

namespace runnel {

class Piece;

// What is known of a graph while it is split. The lists go by node id.
struct OffloadSurvey {
  OffloadSurvey(Graph& graph, const std::vector<PartialShape>& arguments);

  GraphFacts facts;
  std::vector<Node*> order;
  std::vector<std::vector<Use>> uses;
  // Its outputs follow from constants and from the shapes of tensors.
  std::vector<bool> follows_from_shapes;
  // It is filled in as the nodes are visited, producers first.
  std::vector<bool> can_move;
};

// Somewhere other than the host, where parts of a graph can run. Thread-safe.
class Destination {
 public:
  virtual ~Destination() = default;

  // As a device's name has it: "HEXAGON", "GPU".
  virtual std::string_view device_type() const = 0;
  // Throws an Error that says why, unless the node can run here.
  virtual void CheckNode(Node& node, const OffloadSurvey& survey) const = 0;
  // `device` is its full name, for timelines.
  virtual std::shared_ptr<OffloadedPart> Take(Piece piece, std::string_view device) const = 0;
};

}  // namespace runnel
