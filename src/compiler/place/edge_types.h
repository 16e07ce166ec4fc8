#pragma once

#include <optional>
#include <vector>

#include "graph/check.h"

namespace runnel {

// What flows along each edge of a graph that may hold ops which only a stock task knows.
class EdgeTypes {
 public:
  EdgeTypes(const Graph& graph, const SignatureSource& ops);

  // Null for an unknown op, a malformed node, or a node that was added later.
  const NodeTypes* Of(const Node& node) const;
  std::optional<PortType> Output(Endpoint value) const;
  // As the consumer declares it, or else as the producer does. Empty if neither is known.
  std::optional<PortType> Input(const Node& consumer, size_t index) const;

 private:
  std::vector<std::optional<NodeTypes>> types_;
};

// The dtype of one tensor. UNIMPLEMENTED if its op is unknown.
DType OutputType(Endpoint value, const SignatureSource& ops);

// Whether a port carries the way to some state, which only its own device can follow.
inline bool LeadsToState(PortType type) { return type.is_ref || type.dtype == DType::kResource; }

}  // namespace runnel
