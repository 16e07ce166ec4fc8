#include "compute/dnn/algorithm_choice.h"

#include <bit>
#include <map>
#include <mutex>

#include "compute/dnn/panel.h"
#include "compute/dnn/winograd.h"

namespace runnel {
namespace {

constexpr double kFewestMultiplyAdds = 8e6;
constexpr int64_t kFewestChannels = 16;
constexpr int64_t kFewestTiles = 12;
// A large transformed filter is worth its memory only if much work uses it.
constexpr int64_t kLargeFilterBytes = 6 << 20;
constexpr int64_t kFewestTilesOfLargeFilter = 64;
constexpr size_t kMostChoices = 4096;
// A larger tile rounds worse and has a larger filter, so it must win clearly.
constexpr double kMargin = 0.9;
// A trial finds its filter in the cache, but a step reads it from memory.
constexpr double kMemoryBytesPerNs = 20;

int Measure(const ConvShape& shape, absl::FunctionRef<double(int)> time_ns) {
  int best = 0;
  double best_ns = time_ns(0);
  for (const int size : {2, 4}) {
    const int64_t filter_bytes = shape.input_channels * shape.output_channels * (size + 2) * (size + 2) * 4;
    const double reading_ns = static_cast<double>(filter_bytes) / kMemoryBytesPerNs;
    const int64_t fewest_tiles = filter_bytes > kLargeFilterBytes ? kFewestTilesOfLargeFilter : kFewestTiles;
    if (Winograd(shape, size).tiles() < fewest_tiles || reading_ns > kMargin * best_ns) break;
    if (const double ns = std::max(time_ns(size), reading_ns); ns < kMargin * best_ns)
      std::tie(best, best_ns) = std::pair(size, ns);
  }
  return best;
}

}  // namespace

int ChooseTileSize(const ConvShape& shape, absl::FunctionRef<double(int)> time_ns) {
  if (!Winograd::Suits(shape) || shape.MultiplyAdds() < kFewestMultiplyAdds ||
      NativePanelFormat().lanes == 1 ||
      std::min(shape.input_channels, shape.output_channels) < kFewestChannels) {
    return 0;
  }
  // Beyond this, the tiles at the edge no longer count.
  constexpr int64_t kWideImage = 32;
  const Window& window = shape.window;
  const std::array<int64_t, 5> key = {
      shape.input_channels, shape.output_channels, std::min(window.axes[1].output, kWideImage),
      std::min(window.axes[2].output, kWideImage),
      static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(window.batch * window.OutputPixels())))};
  static std::mutex mutex;
  static auto& choices = *new std::map<std::array<int64_t, 5>, int>;
  const std::lock_guard lock(mutex);
  if (const auto found = choices.find(key); found != choices.end()) return found->second;
  return choices.size() < kMostChoices ? choices.emplace(key, Measure(shape, time_ns)).first->second : 0;
}

}  // namespace runnel
