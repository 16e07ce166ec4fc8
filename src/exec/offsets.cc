#include "exec/offsets.h"

#include <algorithm>
#include <vector>

namespace runnel {

// The largest go first, each to the lowest gap that holds it.
size_t AssignOffsets(std::span<Lifetime> buffers, size_t alignment) {
  std::vector<Lifetime*> waiting;
  for (Lifetime& buffer : buffers) waiting.push_back(&buffer);
  std::ranges::stable_sort(waiting, std::greater(), &Lifetime::bytes);
  const auto end_of = [&](const Lifetime& buffer) {
    return (buffer.offset + buffer.bytes + alignment - 1) / alignment * alignment;
  };
  std::vector<const Lifetime*> placed;  // By offset.
  size_t span = 0;
  for (Lifetime* buffer : waiting) {
    buffer->offset = 0;
    for (const Lifetime* other : placed) {
      if (other->end <= buffer->begin || buffer->end <= other->begin) continue;
      if (other->offset >= end_of(*buffer)) break;
      buffer->offset = std::max(buffer->offset, end_of(*other));
    }
    placed.insert(std::ranges::upper_bound(placed, buffer->offset, {}, &Lifetime::offset), buffer);
    span = std::max(span, end_of(*buffer));
  }
  return span;
}

}  // namespace runnel
