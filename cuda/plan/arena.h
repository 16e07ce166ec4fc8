#pragma once

#include "cuda/net/net.h"

namespace runnel::cuda {

// Where the buffers that change lie in one block of memory. Two share bytes only if no step, nor any stretch
// between a write and a read, needs both. Inputs share with nothing, so they outlast a run.
struct Arena {
  static constexpr int64_t kAlignmentBytes = 256;
  static constexpr int64_t kElsewhere = -1;

  static int64_t Padded(int64_t bytes) {
    return (bytes + kAlignmentBytes - 1) / kAlignmentBytes * kAlignmentBytes;
  }

  explicit Arena(const Net& net);

  // By buffer. Those that are fixed, or unused, lie elsewhere.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

}  // namespace runnel::cuda
