#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace runnel {

// How a filter or pooling window slides along one spatial axis. Output position p reads the input at
// p * stride - padding + tap * dilation, for each tap in [0, size) that falls inside it.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;

  int64_t Start(int64_t position) const { return position * stride - padding; }
  int64_t Extent() const { return (size - 1) * dilation + 1; }
  int64_t PaddingAfter() const { return std::max<int64_t>(0, Start(output - 1) + Extent() - input); }

  // The taps [FirstTap, EndTap) of a position are those inside the input.
  int64_t FirstTap(int64_t position) const { return std::min(size, TapsBefore(0, position)); }
  int64_t EndTap(int64_t position) const { return std::min(size, TapsBefore(input, position)); }
  int64_t TapsBefore(int64_t limit, int64_t position) const {
    const int64_t distance = std::max<int64_t>(0, limit - Start(position));
    return dilation == 1 ? distance : (distance + dilation - 1) / dilation;
  }

  friend bool operator==(const WindowAxis&, const WindowAxis&) = default;
};

// A window over images laid out as [batch, depth, height, width, channels]. Flat images have depth 1.
struct Window {
  int64_t batch = 1;
  std::array<WindowAxis, 3> axes;

  int64_t InputPixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t OutputPixels() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t Taps() const { return axes[0].size * axes[1].size * axes[2].size; }
  bool IsFlat() const { return axes[0] == WindowAxis(); }

  // Calls visit(tap, input pixel) for what an output pixel reads. Pixels count on through the batch.
  template <class Visit>
  void ForEachTap(int64_t output_pixel, const Visit& visit) const {
    const WindowAxis& d = axes[0];
    const WindowAxis& h = axes[1];
    const WindowAxis& w = axes[2];
    const int64_t x = output_pixel % w.output;
    const int64_t y = output_pixel / w.output % h.output;
    const int64_t z = output_pixel / (w.output * h.output) % d.output;
    const int64_t image = output_pixel / OutputPixels();
    for (int64_t i = d.FirstTap(z); i < d.EndTap(z); ++i) {
      const int64_t plane = image * d.input + d.Start(z) + i * d.dilation;
      for (int64_t j = h.FirstTap(y); j < h.EndTap(y); ++j) {
        const int64_t row = plane * h.input + h.Start(y) + j * h.dilation;
        for (int64_t k = w.FirstTap(x), end = w.EndTap(x); k < end; ++k) {
          visit((i * h.size + j) * w.size + k, row * w.input + w.Start(x) + k * w.dilation);
        }
      }
    }
  }

  friend bool operator==(const Window&, const Window&) = default;
};

// The filter is laid out as [taps, input channels of one group, output channels], which is TensorFlow's
// order for ordinary, grouped and depthwise filters alike.
struct ConvShape {
  Window window;
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  int64_t groups = 1;

  int64_t GroupInputs() const { return input_channels / groups; }
  int64_t GroupOutputs() const { return output_channels / groups; }
  double MultiplyAdds() const {
    return static_cast<double>(window.batch * window.OutputPixels() * output_channels) *
           static_cast<double>(window.Taps() * GroupInputs());
  }

  friend bool operator==(const ConvShape&, const ConvShape&) = default;
};

enum class ConvPass { kForward, kInputGradient, kFilterGradient };
enum class PoolKind { kMax, kAverage };

}  // namespace runnel
