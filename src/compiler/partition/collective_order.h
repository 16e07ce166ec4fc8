#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace runnel {

// Whether a node or a function of the graph takes part in a collective.
bool HasCollectives(const GraphSpec& graph);

// The key that a stock master derives for a step with these partitions, or 0 if they have no collective.
int64_t CollectiveGraphKey(const std::vector<const GraphSpec*>& partitions);

// Makes each device run its first-generation collectives one after another, in an order that all devices
// share: as in stock, the greater instance key first, unless the data says otherwise. Those in a loop or a
// branch are left alone.
void OrderCollectives(Graph& graph);

}  // namespace runnel
