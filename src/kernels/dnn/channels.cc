#include "kernels/dnn/channels.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/allocator.h"
#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/channels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

void MapRows(const float* x, int64_t begin, int64_t end, int64_t channels, const ChannelMap& shared_map,
             float* out) {
  const ChannelMap map = shared_map;  // A local copy, which no store can alias.
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const int64_t left = channels - channel;
      const int64_t offset = row * channels + channel;
      Floats tile[1][1] = {{LoadUpTo(x + offset, left)}};
      if (map.center != nullptr) tile[0][0] = hn::Sub(tile[0][0], LoadUpTo(map.center + channel, left));
      StoreTile(tile, map.epilogue.From(channel), out, offset, 0, left);
    }
  }
}

void AddFewRows(const float* x, int64_t rows, int64_t stride, int64_t channels, const Epilogue& epilogue,
                void* out) {
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const int64_t left = channels - channel;
    Floats tile[1][1] = {{LoadUpTo(x + channel, left)}};
    for (int64_t row = 1; row < rows; ++row) tile[0][0] += LoadUpTo(x + row * stride + channel, left);
    StoreTile<true>(tile, epilogue.From(channel), {channel, 0}, out, {channel, 0}, left);
  }
}

void SumRows(const ChannelProduct& p, int64_t begin, int64_t end, int64_t channels, int64_t first_channel,
             int64_t end_channel, float* sums) {
  const FloatTag d;
  for (int64_t channel = first_channel; channel < end_channel; channel += kLanes) {
    const int64_t left = channels - channel;
    const Floats x_center = p.x_center != nullptr ? LoadUpTo(p.x_center + channel, left) : hn::Zero(d);
    const Floats y_center = p.y_center != nullptr ? LoadUpTo(p.y_center + channel, left) : hn::Zero(d);
    Floats sum = hn::Zero(d);
    for (int64_t offset = begin * channels + channel; offset < end * channels; offset += channels) {
      const Floats x = hn::Sub(LoadUpTo(p.x + offset, left), x_center);
      sum = p.y != nullptr ? hn::MulAdd(x, hn::Sub(LoadUpTo(p.y + offset, left), y_center), sum)
                           : hn::Add(x, sum);
    }
    StoreUpTo(sum, sums + channel, left);
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace {

HWY_EXPORT(MapRows);
HWY_EXPORT(AddFewRows);
HWY_EXPORT(SumRows);

// So many narrow rows are joined into one, which fills whole vectors.
constexpr int64_t kJoinedRows = 16;

double RowCostNs(int64_t channels) { return 1 + 0.1 * static_cast<double>(channels); }

void MapNarrowRows(const float* x, int64_t rows, int64_t channels, const ChannelMap& map, float* out) {
  using Row = std::array<float, kJoinedRows * kJoinedRows>;
  const int64_t width = kJoinedRows * channels;
  const auto repeat = [&](const float*& values, Row& row) {
    if (values == nullptr) return;
    for (int64_t i = 0; i < width; i += channels) std::copy_n(values, channels, &row[i]);
    values = row.data();
  };
  ChannelMap joined = map;
  std::array<Row, 3> repeated;
  repeat(joined.center, repeated[0]);
  repeat(joined.epilogue.scale, repeated[1]);
  repeat(joined.epilogue.bias, repeated[2]);
  MapChannels(x, rows / kJoinedRows, width, joined, out);
  HWY_DYNAMIC_DISPATCH(MapRows)(x, rows - rows % kJoinedRows, rows, channels, map, out);
}

}  // namespace

void MapChannels(const float* x, int64_t rows, int64_t channels, const ChannelMap& map, float* out) {
  if (channels == 0) return;
  if (channels < kJoinedRows && rows >= 8 * kJoinedRows) return MapNarrowRows(x, rows, channels, map, out);
  ParallelFor(rows, RowCostNs(channels), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(MapRows)(x, begin, end, channels, map, out);
  });
}

void AddRows(const float* x, int64_t rows, int64_t stride, int64_t channels, const Epilogue& epilogue,
             void* out) {
  HWY_DYNAMIC_DISPATCH(AddFewRows)(x, rows, stride, channels, epilogue, out);
}

// Sums blocks of rows, then the blocks' sums. That keeps rounding errors small.
void SumChannels(const ChannelProduct& product, int64_t rows, int64_t channels, float* sums) {
  constexpr int64_t kBlockRows = 64;
  constexpr int64_t kStripChannels = 512;
  if (channels == 0) return;
  const int64_t blocks = std::max<int64_t>((rows + kBlockRows - 1) / kBlockRows, 1);
  const int64_t strips = (channels + kStripChannels - 1) / kStripChannels;
  std::optional<Scratch<float>> partial;
  float* const out = blocks > 1 ? partial.emplace(blocks * channels).data() : sums;
  const double part_ns = static_cast<double>(std::min(rows, kBlockRows)) * RowCostNs(channels / strips);
  ParallelFor(blocks * strips, part_ns, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t block = part / strips;
      const int64_t first = part % strips * kStripChannels;
      HWY_DYNAMIC_DISPATCH(SumRows)
      (product, block * kBlockRows, std::min(rows, (block + 1) * kBlockRows), channels, first,
       std::min(channels, first + kStripChannels), out + block * channels);
    }
  });
  if (blocks > 1) SumChannels({.x = out}, blocks, channels, sums);
}

}  // namespace runnel
#endif
