#pragma once

#include <array>
#include <vector>

#include "kernels/dnn/window.h"

namespace runnel {

// For each pixel on one side of a window, the pixels on the other side that it is linked to, and by which
// taps. Along each axis these are an arithmetic progression.
struct WindowLinks {
  struct Progression {
    int64_t count = 0;
    int64_t first_tap = 0;
    int64_t first_pixel = 0;
  };
  // Taps and pixels are numbered flat, so an axis's figures add up to those of a link.
  struct Axis {
    std::vector<Progression> by_position;
    int64_t tap_step = 0;
    int64_t pixel_step = 0;
    // Away from the edges, positions a period apart have the same taps, and links that lie a period_step
    // apart.
    int64_t period = 1;
    int64_t period_step = 0;
  };

  // From each output pixel to the inputs that it reads, and from each input pixel to the outputs that read
  // it.
  static WindowLinks OfOutputs(const Window& window);
  static WindowLinks OfInputs(const Window& window);

  int64_t batch = 0;
  // In one image, on this side and on the other.
  int64_t pixels = 0;
  int64_t linked_pixels = 0;
  // For each pixel on average, roughly.
  double links = 0;
  std::array<Axis, 3> axes;
};

}  // namespace runnel
