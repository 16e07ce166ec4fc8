#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"

namespace runnel {

struct ArgumentPlace {
  std::string device;
  // Only that device has the value. Any other can be handed to whichever devices read it.
  bool is_fixed = false;
};
// Attributes of a placed function's _Arg: which member of its argument it is, and whether that is fixed.
inline constexpr char kMember[] = "_member";
inline constexpr char kIsFixed[] = "_is_fixed";

struct PlacerOptions {
  // Full names, best first.
  std::vector<std::string> devices;
  // A request for a device that its task lacks gets another of that task's.
  bool is_soft = false;
  // Before lowering, a node that runs functions need not lie with its resources, since its body can.
  bool is_lowered = false;
  // For a TensorFlow 2 function: an argument's device holds its resource, and an op that only hands resources
  // to a function, as a dataset does, need not lie with them.
  bool is_function = false;
  // For a function. A packed argument has a member on each of several devices; any other has one place.
  std::vector<std::vector<ArgumentPlace>> arguments;
};

// Gives every node a full device name that honours its request, its `_class` and the state that it uses.
// A node that uses a variable or a queue goes to that resource's device, whatever it requests. A node that
// cannot be placed is INVALID_ARGUMENT.
void PlaceGraph(Graph& graph, const SignatureSource& ops, const PlacerOptions& options);

}  // namespace runnel
