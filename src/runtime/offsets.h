#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace runnel {

// A buffer that is in use from `begin` until just before `end`.
struct Lifetime {
  size_t bytes = 0;
  int64_t begin = 0;
  int64_t end = 0;
  size_t offset = 0;
};

// Sets the offsets, as multiples of `alignment`, so that buffers in use at one time lie apart. Returns the
// bytes that they span. Its time grows with the pairs of buffers that are in use together.
size_t AssignOffsets(std::span<Lifetime> buffers, size_t alignment);

}  // namespace runnel
