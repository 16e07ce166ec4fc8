#pragma once

#include <cstdint>

#include "compiler/partition/partition.h"
#include "runtime/rendezvous.h"

namespace runnel {

// Rewrites a placed and lowered graph so that no edge joins two devices. A tensor is sent once to each
// device that reads it, and each device that takes part in a loop gets a small loop that turns with it.
// An _Arg is repeated on each device that reads it, unless it is fixed, and a _Retval moves to its value.
// Returns an id that is above those of the graph's own transfers, and not above those of the new ones.
int AddTransfers(Graph& graph, const SignatureSource& ops, const PartitionOptions& options);

// Turns `node` into one end of `edge`: a _Send if it has an input, else a _Recv.
void MakeTransfer(Node& node, const TransferEdge& edge, DType dtype, bool is_client_terminated);

// Gives a transfer a name that no other has had since `last_number` was zero.
void NameTransfer(Node& node, int64_t& last_number);

}  // namespace runnel
