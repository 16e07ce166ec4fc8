#include "kernels/dnn/window_links.h"

#include <numeric>

namespace runnel {
namespace {

double TapsInside(const Window& window) {
  double taps = 1;
  for (const WindowAxis& axis : window.axes) taps *= static_cast<double>(std::min(axis.size, axis.input));
  return taps;
}

}  // namespace

WindowLinks WindowLinks::OfOutputs(const Window& window) {
  WindowLinks links{window.batch, window.OutputPixels(), window.InputPixels(), TapsInside(window)};
  for (int64_t index = 2, taps = 1, pixels = 1; index >= 0; --index) {
    const WindowAxis& axis = window.axes[index];
    Axis& linked = links.axes[index] = {std::vector<Progression>(axis.output), taps, axis.dilation * pixels,
                                        1, axis.stride * pixels};
    for (int64_t position = 0; position < axis.output; ++position) {
      const int64_t tap = axis.FirstTap(position);
      linked.by_position[position] = {axis.EndTap(position) - tap, tap * taps,
                                      (axis.Start(position) + tap * axis.dilation) * pixels};
    }
    taps *= axis.size;
    pixels *= axis.input;
  }
  return links;
}

WindowLinks WindowLinks::OfInputs(const Window& window) {
  WindowLinks links{window.batch, window.InputPixels(), window.OutputPixels()};
  links.links =
      TapsInside(window) * static_cast<double>(links.linked_pixels) / static_cast<double>(links.pixels);
  for (int64_t index = 2, taps = 1, pixels = 1; index >= 0; --index) {
    const WindowAxis& axis = window.axes[index];
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    Axis& linked = links.axes[index] = {std::vector<Progression>(axis.input), -axis.stride / common * taps,
                                        axis.dilation / common * pixels, axis.stride, pixels};
    for (int64_t position = 0; position < axis.output; ++position) {
      for (int64_t tap = axis.FirstTap(position), end = axis.EndTap(position); tap < end; ++tap) {
        Progression& readers = linked.by_position[axis.Start(position) + tap * axis.dilation];
        if (readers.count++ == 0) readers = {1, tap * taps, position * pixels};
      }
    }
    taps *= axis.size;
    pixels *= axis.output;
  }
  return links;
}

}  // namespace runnel
