#pragma once

// Holds a model's restored variables once, although later steps may still read or write any of them. Equal
// variables share their elements, since Keras exports each weight twice. A variable that a frozen plan has
// packed gives up its value, and gets it back by unpacking before any step can miss it.

#include <map>
#include <memory>
#include <vector>

#include "graph/graph.h"
#include "runtime/device.h"

namespace runnel {

// The place of the resource variable that `node` names, or null if it names none.
std::shared_ptr<ResourceSlot> VariableOf(const Node& node, const Device& device);

// Not thread-safe.
class RestoredVariables {
 public:
  using Slots = std::vector<std::shared_ptr<ResourceSlot>>;

  // The resource variables that a lowered graph names.
  static Slots NamedBy(const Graph& graph, const Device& device);

  // No step may have been planned on their device.
  void Add(const Slots& slots);
  // Packs a fused graph's filters, and takes the values of the variables that they came from. Returns whether
  // there were any filters.
  bool PackFiltersOf(Graph& graph);
  // Gives variables their values back, so that a graph can be frozen from them.
  void Unpack(const Slots& slots);
  // The same, for variables that a step reads as it runs. They keep their values from then on.
  void Pin(const Slots& slots);
  void PinAll();

 private:
  // The packed form of each variable that has given up its value.
  std::map<std::shared_ptr<ResourceSlot>, Tensor> packed_;
};

}  // namespace runnel
