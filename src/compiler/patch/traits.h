#pragma once

// What a rewrite must respect of each node: whether it is pure, whether it may be dead, and what it is
// ordered after. It follows from the op's own traits, the node's types and its ancestors, and errs on the
// safe side.

#include <absl/functional/function_ref.h>

#include "graph/check.h"
#include "graph/edges.h"

namespace runnel {

struct Traits {
  // These follow from the node alone. An unknown or malformed node has no types, and is left as it is.
  NodeTypes types;
  OpTraits op;
  bool is_known = false;
  // Its outputs depend on its inputs alone, and running it has no other purpose.
  bool is_pure = false;
  bool has_effect = false;

  // These also follow from its ancestors.
  // The node and all its ancestors are pure or feeds, so it is never dead and nothing is ordered through it.
  bool is_free = false;
  bool follows_effect = false;
  bool may_be_dead = false;
  // Its outputs may share a ref variable's storage, and so change while they wait to be read.
  bool is_volatile = false;
  bool reads_volatile = false;
  int loop_depth = 0;  // Of its outputs.
  // The node or an ancestor, from which a control edge puts a constant in the frame of the node's outputs.
  Node* frame_anchor = nullptr;
};

// What a loop variable may inherit from later in the loop.
struct GraphTraits {
  bool has_effects = false;
  bool has_refs = false;
  // A partial run's feeds arrive during the step, so waiting for one means something.
  bool has_late_feeds = false;
};

using TraitsOf = absl::FunctionRef<const Traits&(const Node&)>;

// Sets the first group of traits. The node's attributes must have their defaults.
void DescribeAlone(const Node& node, const SignatureSource& ops, Traits& traits);
// Sets the second, and makes a node unknown whose inputs do not fit it.
void DescribeInGraph(Node& node, const GraphTraits& graph, TraitsOf traits_of, Traits& traits);

// Whether the node runs only once all its edges have arrived, and is dead if any of them is.
bool NeedsAllEdges(const Node& node);

}  // namespace runnel
