#include "device/kernels/kernels.h"
#include "device/kernels/maths.h"
#include "device/kernels/window.h"

namespace runnel::device {
namespace {

// Where an output pixel lies between two of the input's, along one axis.
struct Source {
  int32_t low;
  int32_t high;
  float fraction;
};

Source FindSource(const Call& c, int axis, int32_t position) {
  const Corners corners = c.instruction.corners;
  const int32_t from = c.in(0).dims[axis];
  const int32_t to = c.out().dims[axis];
  const int32_t ends = corners.are_aligned && to > 1 ? 1 : 0;
  const float scale = static_cast<float>(from - ends) / static_cast<float>(to - ends);
  const float shift = corners.has_half_pixels ? 0.5F : 0;
  const float place = (static_cast<float>(position) + shift) * scale;
  const auto inside = [&](float at) {
    return at < 0 ? 0 : at >= static_cast<float>(from) ? from - 1 : static_cast<int32_t>(at);
  };
  if (c.variant<Sampling>() == Sampling::kNearest) {
    const int32_t nearest = inside(corners.are_aligned ? Round(place) : place);
    return {nearest, nearest, 0};
  }
  const float centre = place - shift;
  return {inside(Floor(centre)), inside(-Floor(-centre)), centre - Floor(centre)};
}

}  // namespace

// An average counts only the pixels inside the image.
void Pool(Call& c) {
  const int32_t depth = c.out().dims[3];
  const bool takes_largest = c.variant<Fold>() == Fold::kMax;
  float* y = c.Write();
  ForEachRow(c.out(), [&](int32_t image, int32_t row, int32_t column) {
    for (int32_t i = 0; i < depth; ++i) y[i] = takes_largest ? -kInfinity : 0;
    int32_t count = 0;
    ForEachTap(c.instruction.window, c.in(0), image, row, column, [&](uint32_t, int32_t pixel) {
      const float* x = c.Read(0) + pixel * depth;
      for (int32_t i = 0; i < depth; ++i) y[i] = takes_largest ? Max(y[i], x[i]) : y[i] + x[i];
      ++count;
    });
    for (int32_t i = 0; i < depth && !takes_largest; ++i) y[i] /= static_cast<float>(count);
    y += depth;
  });
}

void PoolCodes(Call& c) {
  const int32_t depth = c.out().dims[3];
  const bool takes_largest = c.variant<Fold>() == Fold::kMax;
  uint8_t* y = c.Write<uint8_t>();
  ForEachRow(c.out(), [&](int32_t image, int32_t row, int32_t column) {
    for (int32_t i = 0; i < depth; ++i) {
      int64_t result = 0;
      int32_t count = 0;
      ForEachTap(c.instruction.window, c.in(0), image, row, column, [&](uint32_t, int32_t pixel) {
        const uint8_t code = c.Read<uint8_t>(0)[pixel * depth + i];
        result = !takes_largest ? result + code : code > result ? code : result;
        ++count;
      });
      *y++ = takes_largest
                 ? result
                 : static_cast<int64_t>(Round(static_cast<float>(result) / static_cast<float>(count)));
    }
  });
}

void Resize(Call& c) {
  const Steps steps(c.in(0));
  const bool blends = c.variant<Sampling>() == Sampling::kBilinear;
  const auto blend = [](float a, float b, float fraction) { return a + (b - a) * fraction; };
  float* y = c.Write();
  ForEachRow(c.out(), [&](int32_t image, int32_t row, int32_t column) {
    const Source down = FindSource(c, 1, row);
    const Source across = FindSource(c, 2, column);
    const auto along_row = [&](int32_t source_row, int32_t i) {
      const float left = c.Read(0)[steps.Row(image, source_row, across.low) + i];
      return blends ? blend(left, c.Read(0)[steps.Row(image, source_row, across.high) + i], across.fraction)
                    : left;
    };
    for (int32_t i = 0; i < c.out().dims[3]; ++i)
      *y++ = blends ? blend(along_row(down.low, i), along_row(down.high, i), down.fraction)
                    : along_row(down.low, i);
  });
}

}  // namespace runnel::device
