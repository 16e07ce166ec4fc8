#pragma once

#include "runtime/rendezvous.h"

namespace runnel {

struct ParsedKey {
  TransferEdge edge;
  FramePosition position;
};

// The inverse of RendezvousKey. A malformed key is INVALID_ARGUMENT.
ParsedKey ParseRendezvousKey(std::string_view key);

}  // namespace runnel
