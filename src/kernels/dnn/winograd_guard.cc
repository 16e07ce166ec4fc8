#include "kernels/dnn/winograd_guard.h"

#include <algorithm>
#include <cmath>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/dnn/panel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/winograd_guard.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

// Looks at the 3x3 kernels of one input channel. For each output channel it counts those that are not all
// zero, and those that look trained. Returns the sum of the squares of the weights.
float SurveyKernels(const float* filter, int64_t tap_stride, int64_t outputs, float* used, float* trained) {
  const hn::RebindToUnsigned<FloatTag> words;
  Floats energy = Splat(0);
  for (int64_t output = 0; output < outputs; output += kLanes) {
    const int64_t count = outputs - output;
    Floats sizes[9];
    Floats total = Splat(0);
    ForEach<3, 3>([&](int y, int x) RUNNEL_INLINE_LAMBDA {
      const Floats size = sizes[3 * y + x] =
          hn::Abs(LoadUpTo(filter + (3 * y + x) * tap_stride + output, count));
      energy = hn::MulAdd(size, size, energy);
      total += size;
    });
    // A number of 16 significant bits or fewer, zero among them, can be summed exactly.
    const auto is_long = [&](int tap) RUNNEL_INLINE_LAMBDA {
      return hn::RebindMask(
          FloatTag(), hn::Ne(hn::And(hn::BitCast(words, sizes[tap]), hn::Set(words, 0xFF)), hn::Zero(words)));
    };
    auto looks_trained = is_long(4);
    constexpr int kRing[] = {0, 2, 8, 6, 1, 5, 7, 3};
    ForEach<8, 1>([&](int at, int) RUNNEL_INLINE_LAMBDA {
      // Each corner or edge is compared with the next one round, and with the one opposite.
      const int next = kRing[at / 4 * 4 + (at + 1) % 4];
      const auto differs =
          hn::And(hn::Ne(sizes[kRing[at]], sizes[next]), hn::Ne(sizes[kRing[at]], sizes[8 - kRing[at]]));
      looks_trained = hn::And(looks_trained, hn::And(is_long(kRing[at]), differs));
    });
    StoreUpTo(LoadUpTo(used + output, count) + hn::IfThenElseZero(hn::Gt(total, Splat(0)), Splat(1)),
              used + output, count);
    StoreUpTo(LoadUpTo(trained + output, count) + hn::IfThenElseZero(looks_trained, Splat(1)),
              trained + output, count);
  }
  return hn::GetLane(hn::SumOfLanes(FloatTag(), energy));
}

// Each pixel's sum of squares, with its channels weighted.
void MeasurePixels(const float* input, int64_t pixels, int64_t channels, const float* weights,
                   float* energies) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel, input += channels) {
    Floats sum = Splat(0);
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const Floats value =
          LoadUpTo(input + channel, channels - channel) * LoadUpTo(weights + channel, channels - channel);
      sum = hn::MulAdd(value, value, sum);
    }
    energies[pixel] = hn::GetLane(hn::SumOfLanes(FloatTag(), sum));
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace {

HWY_EXPORT(SurveyKernels);
HWY_EXPORT(MeasurePixels);

// Energies within these bounds can neither overflow in the transforms nor vanish.
constexpr float kLeastEnergy = 1e-30F;
constexpr float kMostEnergy = 1e24F;
constexpr float kLeastChannelWeight = 1e-6F;
// The largest pixel of a tile may be 16 times the size of the smallest.
constexpr float kMostEnergyRatio = 256;

// The pixels [y, end_y) x [x, end_x) of one image's energies.
bool IsEven(const float* energies, int64_t width, int64_t y, int64_t end_y, int64_t x, int64_t end_x) {
  float least = kMostEnergy;
  float most = 0;
  bool is_odd = false;
  for (int64_t row = y; row < end_y; ++row) {
    const float* const line = energies + row * width;
    for (int64_t column = x; column < end_x; ++column) {
      const float energy = line[column];
      least = std::min(least, energy);
      most = std::max(most, energy);
      is_odd |= std::isnan(energy) || (column > x && energy == line[column - 1]) ||
                (row > y && energy == line[column - width]);
    }
  }
  return !is_odd && least > kLeastEnergy && most < std::min(kMostEnergy, kMostEnergyRatio * least);
}

}  // namespace

Tensor ChannelWeightsIfTrained(const ConvShape& shape, const Tensor& filter) {
  const int64_t inputs = shape.input_channels;
  const int64_t outputs = shape.output_channels;
  std::vector<float> used(outputs);
  std::vector<float> trained(outputs);
  std::vector<float> energies(inputs);
  bool is_fit = true;
  for (int64_t input = 0; input < inputs; ++input) {
    energies[input] = HWY_DYNAMIC_DISPATCH(SurveyKernels)(
        filter.data<float>() + input * outputs, inputs * outputs, outputs, used.data(), trained.data());
    is_fit &= energies[input] < kMostEnergy;
  }
  for (int64_t output = 0; output < outputs; ++output) {
    // An output that reads nothing is zero either way.
    is_fit &= used[output] == 0 || 2 * trained[output] > static_cast<float>(inputs);
  }
  const float most = *std::ranges::max_element(energies);
  if (!is_fit || most < kLeastEnergy) return {DType::kFloat, {0}};
  for (float& weight : energies) weight = std::max(std::sqrt(weight / most), kLeastChannelWeight);
  return Tensor::Vector(energies);
}

TileDivision DivideTiles(const ConvShape& shape, int tile_size, const float* input,
                         const float* channel_weights) {
  const WindowAxis& h = shape.window.axes[1];
  const WindowAxis& w = shape.window.axes[2];
  const int64_t channels = shape.input_channels;
  const Scratch<float> energies(shape.window.batch * h.input * w.input);
  ParallelFor(shape.window.batch * h.input * w.input, 2 + static_cast<double>(channels) / 16,
              [&](int64_t begin, int64_t end) {
                HWY_DYNAMIC_DISPATCH(MeasurePixels)
                (input + begin * channels, end - begin, channels, channel_weights, &energies[begin]);
              });

  const int64_t down = CeilDiv(h.output, tile_size);
  const int64_t across = CeilDiv(w.output, tile_size);
  const int64_t tiles = shape.window.batch * down * across;
  const Scratch<bool> is_even(tiles);
  ParallelFor(tiles, 2.0 * (tile_size + 2) * (tile_size + 2), [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t y = h.Start(tile / across % down * tile_size);
      const int64_t x = w.Start(tile % across * tile_size);
      // A window at the edge must still hold four pixels, or it might be little more than padding.
      is_even[tile] = y >= -1 && x >= -1 &&
                      std::min(h.Start(h.output - 1), y + tile_size - 1) + 2 <= h.input &&
                      std::min(w.Start(w.output - 1), x + tile_size - 1) + 2 <= w.input &&
                      IsEven(&energies[tile / (across * down) * h.input * w.input], w.input,
                             std::max<int64_t>(y, 0), std::min(h.input, y + tile_size + 2),
                             std::max<int64_t>(x, 0), std::min(w.input, x + tile_size + 2));
    }
  });

  TileDivision division;
  division.even_tiles.reserve(tiles);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    if (is_even[tile]) {
      division.even_tiles.push_back(tile);
      continue;
    }
    const int64_t top = tile / across % down * tile_size;
    const int64_t left = tile % across * tile_size;
    for (int64_t y = top; y < std::min(h.output, top + tile_size); ++y) {
      for (int64_t x = left; x < std::min(w.output, left + tile_size); ++x)
        division.direct_pixels.push_back((tile / (across * down) * h.output + y) * w.output + x);
    }
  }
  return division;
}

}  // namespace runnel
#endif
