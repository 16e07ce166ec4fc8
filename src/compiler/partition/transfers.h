#pragma once

#include <map>
#include <string>

#include "graph/graph.h"
#include "graph/signature.h"
#include "runtime/rendezvous.h"

namespace runnel {

struct TransferOptions {
  // For each device that the graph uses.
  std::map<std::string, uint64_t> incarnations;
  // Each device gets its own copy of a constant, in place of a transfer in every step.
  bool copies_constants = false;
  // Floats cross between tasks as bfloat16.
  bool truncates_floats = false;
};

// Rewrites a placed and lowered graph so that no edge joins two devices. A tensor is sent once to each
// device that reads it, and each device that takes part in a loop gets a small loop that turns with it.
// An _Arg is repeated on each device that reads it, and a _Retval moves to its value.
void AddTransfers(Graph& graph, const SignatureSource& ops, const TransferOptions& options);

// Turns `node` into one end of `edge`: a _Send if it has an input, else a _Recv.
void MakeTransfer(Node& node, const TransferEdge& edge, DType dtype, bool is_client_terminated);

}  // namespace runnel
