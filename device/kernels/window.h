#pragma once

#include "device/image.h"

namespace runnel::device {

// Calls visit(tap, pixel) for each tap of the window at (y, x) that falls inside an image of `input`. Taps
// count along the rows of the window, and pixels on through the batch.
template <class Visit>
void ForEachTap(const Window& window, const Buffer& input, int32_t image, int32_t y, int32_t x,
                const Visit& visit) {
  const int32_t start[2] = {y * window.stride[0] - window.padding[0],
                            x * window.stride[1] - window.padding[1]};
  int32_t first[2];
  int32_t end[2];
  for (int axis = 0; axis < 2; ++axis) {
    const auto taps_before = [&](int32_t limit) {
      const int32_t distance = limit - start[axis];
      if (distance <= 0) return 0;
      const int32_t taps = window.dilation[axis] == 1 ? distance : (distance - 1) / window.dilation[axis] + 1;
      return taps < window.size[axis] ? taps : window.size[axis];
    };
    first[axis] = taps_before(0);
    end[axis] = taps_before(input.dims[axis + 1]);
  }
  for (int32_t i = first[0]; i < end[0]; ++i) {
    const int32_t row = image * input.dims[1] + start[0] + i * window.dilation[0];
    for (int32_t j = first[1]; j < end[1]; ++j)
      visit(static_cast<uint32_t>(i) * window.size[1] + j,
            row * input.dims[2] + start[1] + j * window.dilation[1]);
  }
}

}  // namespace runnel::device
