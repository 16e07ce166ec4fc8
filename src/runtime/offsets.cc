#include "runtime/offsets.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace runnel {
namespace {

// Finds the placed buffers that are in use at the same time as another, without looking at the rest.
class PlacedBuffers {
 public:
  explicit PlacedBuffers(std::span<Lifetime> buffers)
      : leaves_(std::bit_ceil(buffers.size())), latest_end_(2 * leaves_, INT64_MIN) {
    for (Lifetime& buffer : buffers) by_begin_.push_back(&buffer);
    std::ranges::stable_sort(by_begin_, {}, &Lifetime::begin);
  }

  Lifetime& at(size_t position) const { return *by_begin_[position]; }

  void Place(size_t position) {
    for (size_t node = leaves_ + position; node > 0; node /= 2)
      latest_end_[node] = std::max(latest_end_[node], at(position).end);
  }

  void Find(const Lifetime& buffer, std::vector<const Lifetime*>& found) const {
    Find(buffer, 1, 0, leaves_, found);
  }

 private:
  void Find(const Lifetime& buffer, size_t node, size_t first, size_t count,
            std::vector<const Lifetime*>& found) const {
    if (latest_end_[node] <= buffer.begin || at(first).begin >= buffer.end) return;
    if (count == 1) return found.push_back(&at(first));
    Find(buffer, 2 * node, first, count / 2, found);
    Find(buffer, 2 * node + 1, first + count / 2, count / 2, found);
  }

  std::vector<Lifetime*> by_begin_;
  size_t leaves_;
  // A binary tree over by_begin_.
  std::vector<int64_t> latest_end_;
};

}  // namespace

// The largest go first, each to the lowest gap that holds it.
size_t AssignOffsets(std::span<Lifetime> buffers, size_t alignment) {
  PlacedBuffers placed(buffers);
  std::vector<size_t> waiting(buffers.size());
  for (size_t position = 0; position < waiting.size(); ++position) waiting[position] = position;
  std::ranges::stable_sort(waiting, std::greater(),
                           [&](size_t position) { return placed.at(position).bytes; });
  const auto end_of = [&](const Lifetime& buffer) {
    return (buffer.offset + buffer.bytes + alignment - 1) / alignment * alignment;
  };
  std::vector<const Lifetime*> others;
  size_t span = 0;
  for (const size_t position : waiting) {
    Lifetime& buffer = placed.at(position);
    others.clear();
    placed.Find(buffer, others);
    std::ranges::sort(others, {}, &Lifetime::offset);
    buffer.offset = 0;
    for (const Lifetime* other : others) {
      if (other->offset >= end_of(buffer)) break;
      buffer.offset = std::max(buffer.offset, end_of(*other));
    }
    placed.Place(position);
    span = std::max(span, end_of(buffer));
  }
  return span;
}

}  // namespace runnel
