#include "cuda/plan/arena.h"

#include <algorithm>
#include <map>

#include "cuda/plan/passes.h"

namespace runnel::cuda {

Arena::Arena(const Net& net) : offsets(net.buffers.size(), kElsewhere) {
  const Traffic traffic(net);
  const std::vector<bool> is_fixed = FindFixedBuffers(net);
  std::map<int64_t, int64_t> ends_by_start;
  int64_t floor = 0;
  const auto place = [&](int buffer) {
    const int64_t size = Padded(net.buffers[buffer].bytes());
    int64_t start = floor;
    for (auto next = ends_by_start.begin(); next != ends_by_start.end() && next->first < start + size; ++next)
      start = next->second;
    offsets[buffer] = start;
    bytes = std::max(bytes, ends_by_start[start] = start + size);
  };
  for (const int input : net.inputs) {
    place(input);
    ends_by_start.clear();
    floor = bytes;
  }
  for (int index = 0; index < std::ssize(net.steps); ++index) {
    for (const int buffer : WritesOf(net.steps[index].work)) {
      if (!is_fixed[buffer] && offsets[buffer] == kElsewhere) place(buffer);
    }
    for (const int buffer : ReadsOf(net.steps[index].work)) {
      if (traffic.readers[buffer].back() == index) ends_by_start.erase(offsets[buffer]);
    }
  }
}

}  // namespace runnel::cuda
