#pragma once

#include <span>
#include <vector>

#include "graph/attrs.h"
#include "kernels/dnn/window.h"

namespace runnel {

// Fusion gives this attribute to a convolution whose input and output are [batch, length, channels].
inline constexpr char kAlongSequence[] = "_along_sequence";

// A node's data_format. Kernels work with the channels last, and convert at their edges.
class ImageLayout {
 public:
  // `usual_rank` is for an op that has no data_format.
  explicit ImageLayout(const Attrs& attrs, int usual_rank = 4);

  bool channels_first() const { return channels_first_; }
  int rank() const { return rank_; }

  // These two throw unless the rank is right. `what` names the tensor in the message.
  Shape ToChannelsLast(const Shape& shape, std::string_view what) const;
  Tensor ToChannelsLast(const Tensor& image, std::string_view what) const;
  Tensor FromChannelsLast(Tensor image) const;

  // A list with one value for each axis, reordered to have the channels last.
  std::vector<int64_t> AxisValues(std::vector<int64_t> values, std::string_view what) const;

 private:
  bool channels_first_ = false;
  int rank_;
};

// A node's padding and dilations, which with sizes and strides place a window on an image.
class WindowAttrs {
 public:
  WindowAttrs(const Attrs& attrs, const ImageLayout& layout);

  // `input` has its channels last. `sizes` and `strides` hold a value for each spatial axis.
  Window Place(const Shape& input, std::span<const int64_t> sizes, std::span<const int64_t> strides) const;

 private:
  enum Padding { kValid, kSame, kExplicit };

  Padding padding_;
  std::vector<int64_t> before_;
  std::vector<int64_t> after_;
  std::vector<int64_t> dilations_;
};

// The spatial part of per-axis values with the channels last. They must be positive, and 1 elsewhere.
std::vector<int64_t> SpatialSteps(const std::vector<int64_t>& values, std::string_view what);

// The shape, of this rank and with the channels last, of what a window gives.
Shape OutputShape(const Window& window, int rank, int64_t channels);

// Throws unless a gradient has the shape of the output that it belongs to.
void CheckGradientShape(const Shape& gradient, const Shape& output);

}  // namespace runnel
