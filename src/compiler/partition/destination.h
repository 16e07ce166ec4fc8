#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/offloaded_part.h"

namespace runnel {

// An accelerator, as the compiler sees it: it says which nodes it can run, and takes parts of graphs. A back
// end supplies one, and a Device that has one offloads all that it can. Thread-safe.
class Destination {
 public:
  virtual ~Destination() = default;

  // As a device's name has it: "HEXAGON".
  virtual std::string device_type() const = 0;
  // Throws an Error that says why, unless it can run the first node of `part` on inputs of these shapes.
  virtual void Check(Graph part, const std::vector<PartialShape>& input_shapes) const = 0;
  // A step may bring inputs of any shapes.
  virtual std::shared_ptr<OffloadedPart> Take(Graph part) const = 0;

  // Whether to list on stderr where each node runs, and why it stays on the host.
  bool logs_placement = false;
};

}  // namespace runnel
