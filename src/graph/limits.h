#pragma once

#include <cstddef>

#include "base/error.h"

namespace runnel {

// Of one graph or function, before inlining.
inline constexpr size_t kMostNodes = 5'000'000;

inline void CheckNodeCount(size_t count) {
  if (count > kMostNodes)
    throw ResourceExhausted("a graph has ", count, " nodes, and the limit is ", kMostNodes,
                            "; use loops or functions");
}

}  // namespace runnel
