#include "ops/nn/image_attrs.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "kernels/copy.h"

namespace runnel {
namespace {

// TensorFlow's own limit. It keeps the window's arithmetic clear of overflow.
constexpr int64_t kMaxSize = std::numeric_limits<int32_t>::max();

std::vector<int64_t> Axes(int rank) {
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

ImageLayout::ImageLayout(const Attrs& attrs, int usual_rank) : rank_(usual_rank) {
  if (!attrs.Has("data_format")) return;
  const int format = attrs.Choice("data_format", {"NHWC", "NCHW", "NDHWC", "NCDHW"});
  channels_first_ = format % 2 == 1;
  rank_ = format < 2 ? 4 : 5;
}

Shape ImageLayout::ToChannelsLast(const Shape& shape, std::string_view what) const {
  Require(shape.rank() == rank_, what, " must be ", rank_, "-dimensional, but its shape is ", shape);
  return channels_first_ ? Shape(AxisValues({shape.begin(), shape.end()}, what)) : shape;
}

Tensor ImageLayout::ToChannelsLast(const Tensor& image, std::string_view what) const {
  ToChannelsLast(image.shape(), what);
  return channels_first_ ? Transposed(image, AxisValues(Axes(rank_), what)) : image;
}

Tensor ImageLayout::FromChannelsLast(Tensor image) const {
  if (!channels_first_) return image;
  std::vector<int64_t> order = Axes(rank_);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return Transposed(image, order);
}

std::vector<int64_t> ImageLayout::AxisValues(std::vector<int64_t> values, std::string_view what) const {
  Require(values.size() == rank_, what, " must have ", rank_, " values, but it is ", values);
  if (channels_first_) std::rotate(values.begin() + 1, values.begin() + 2, values.end());
  return values;
}

WindowAttrs::WindowAttrs(const Attrs& attrs, const ImageLayout& layout)
    : padding_(static_cast<Padding>(attrs.Choice("padding", {"VALID", "SAME", "EXPLICIT"}))),
      dilations_(layout.rank() - 2, 1) {
  for (const std::string_view name : {"dilations", "rates"}) {
    if (attrs.Has(name)) dilations_ = SpatialSteps(layout.AxisValues(attrs.Ints(name), name), name);
  }
  std::vector<int64_t> pairs;
  if (attrs.Has("explicit_paddings")) pairs = attrs.Ints("explicit_paddings");
  const size_t wanted = padding_ == kExplicit ? 2 * layout.rank() : 0;
  Require(pairs.size() == wanted, "with ", attrs.String("padding"), " padding, explicit_paddings must have ",
          wanted, " values, but it is ", pairs);
  pairs.resize(2 * layout.rank());
  for (size_t i = 0; i < pairs.size(); ++i) {
    Require(pairs[i] >= 0 && pairs[i] <= kMaxSize, "explicit_paddings must lie in [0, ", kMaxSize,
            "], but it is ", pairs);
    (i % 2 == 0 ? before_ : after_).push_back(pairs[i]);
  }
  for (std::vector<int64_t>* side : {&before_, &after_}) {
    *side = layout.AxisValues(*side, "explicit_paddings");
    Require(side->front() == 0 && side->back() == 0,
            "explicit_paddings must be 0 for the batch and the channels, but it is ", pairs);
  }
}

Window WindowAttrs::Place(const Shape& input, std::span<const int64_t> sizes,
                          std::span<const int64_t> strides) const {
  Window window;
  window.batch = input[0];
  for (size_t i = 0; i < sizes.size(); ++i) {
    WindowAxis& axis = window.axes[window.axes.size() - sizes.size() + i];
    axis = {.input = input[i + 1], .size = sizes[i], .stride = strides[i], .dilation = dilations_[i]};
    Require(axis.size > 0 && axis.size <= kMaxSize && axis.input <= kMaxSize, "cannot slide a window of ",
            sizes, " over ", input, ": its sizes must be positive, and all must be at most ", kMaxSize);
    if (padding_ == kSame) {
      axis.output = (axis.input + axis.stride - 1) / axis.stride;
      axis.padding = axis.PaddingAfter() / 2;
    } else {
      axis.padding = before_[i + 1];
      axis.output = (axis.padding + axis.input + after_[i + 1] - axis.Extent() + axis.stride) / axis.stride;
      Require(axis.output >= 0, "the output size would be negative: a window that spans ", axis.Extent(),
              " does not fit in ", axis.input, ", in an input of shape ", input,
              "; feed a larger image, or pad it");
    }
  }
  return window;
}

std::vector<int64_t> SpatialSteps(const std::vector<int64_t>& values, std::string_view what) {
  for (const int64_t value : values) {
    Require(value > 0 && value <= kMaxSize, what, " must be positive and fit in 32 bits, but it is ", values);
  }
  if (values.front() != 1 || values.back() != 1) {
    throw Unimplemented(what, " must be 1 for the batch and the channels");
  }
  return {values.begin() + 1, values.end() - 1};
}

Shape OutputShape(const Window& window, int rank, int64_t channels) {
  const auto& axes = window.axes;
  if (rank == 4) return {window.batch, axes[1].output, axes[2].output, channels};
  return {window.batch, axes[0].output, axes[1].output, axes[2].output, channels};
}

void CheckGradientShape(const Shape& gradient, const Shape& output) {
  Require(gradient == output, "the gradient has shape ", gradient, " but must have shape ", output,
          ", both with the channels last");
}

}  // namespace runnel
