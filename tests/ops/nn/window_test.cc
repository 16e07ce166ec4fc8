// Convolution and pooling.

#include <cmath>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "support/dice.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

Attrs Sliding(int64_t stride, std::string_view padding, Attrs attrs = {}) {
  attrs.Set("strides", IntList({1, stride, stride, 1}));
  attrs.Set("padding", Str(padding));
  return attrs;
}

Attrs Pooled(int64_t size, int64_t stride, std::string_view padding) {
  return Sliding(stride, padding, {{"ksize", IntList({1, size, size, 1})}});
}

Tensor Sizes(const Shape& shape) { return Tensor::Vector(std::vector<int32_t>(shape.begin(), shape.end())); }
Tensor Nine() { return F32({1, 3, 3, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9}); }

TEST(Convolution, Values) {
  const Tensor filter = F32({2, 2, 1, 1}, {1, 0, 0, 2});
  const Tensor valid = F32({1, 2, 2, 1}, {11, 14, 20, 23});
  const Tensor two = F32({1, 1, 1, 2}, {1, 2});
  std::vector<OpCase> cases = {
      {"Conv2D", {Nine(), filter}, Sliding(2, "SAME"), {F32({1, 2, 2, 1}, {11, 3, 7, 9})}},
      {"Conv2D",
       {Nine(), filter},
       Sliding(1, "VALID", {{"dilations", IntList({1, 2, 2, 1})}}),
       {F32({1, 1, 1, 1}, {19})}},
      {"Conv2D",
       {Nine(), filter},
       Sliding(2, "EXPLICIT", {{"explicit_paddings", IntList({0, 0, 1, 0, 0, 0, 0, 0})}}),
       {F32({1, 2, 1, 1}, {4, 20})}},
      {"Conv2D", {Nine(), filter}, Sliding(INT32_MAX, "VALID"), {F32({1, 1, 1, 1}, {11})}},
      {"Conv2D", {two, F32({1, 1, 1, 2}, {3, 4})}, Sliding(1, "SAME"), {F32({1, 1, 1, 2}, {3, 8})}},
      {"Conv2D", {F32({0, 3, 3, 1}, {}), filter}, Sliding(1, "VALID"), {F32({0, 2, 2, 1}, {})}},
      {"DepthwiseConv2dNative",
       {two, F32({1, 1, 2, 2}, {1, 2, 3, 4})},
       Sliding(1, "SAME"),
       {F32({1, 1, 1, 4}, {1, 2, 6, 8})}},
      {"Conv3D",
       {Nine().Reshaped({1, 3, 1, 3, 1}), filter.Reshaped({2, 1, 2, 1, 1})},
       {{"strides", IntList({1, 1, 1, 1, 1})}, {"padding", Str("VALID")}},
       {valid.Reshaped({1, 2, 1, 2, 1})}},
      {"Conv2DBackpropInput",
       {I32({2}, {2, 2}), filter, F32({1, 1, 1, 1}, {3})},
       Sliding(1, "VALID"),
       {F32({1, 2, 2, 1}, {3, 0, 0, 6})}},
      {"Conv2DBackpropFilter",
       {F32({0, 3, 3, 1}, {}), Sizes(filter.shape()), F32({0, 2, 2, 1}, {})},
       Sliding(1, "VALID"),
       {F32({2, 2, 1, 1}, {0, 0, 0, 0})}},
  };
  for (const DType dtype : {DType::kFloat, DType::kDouble, DType::kHalf, DType::kBFloat16, DType::kInt32}) {
    cases.push_back({"Conv2D",
                     {CastTo(dtype, Nine()), CastTo(dtype, filter)},
                     Sliding(1, "VALID"),
                     {CastTo(dtype, valid)}});
  }
  CheckOps(cases);
}

TEST(Pooling, Values) {
  const Tensor maxima = F32({1, 2, 2, 1}, {5, 6, 8, 9});
  const Tensor gradient = F32({1, 2, 2, 1}, {4, 8, 12, 16});
  const Tensor scattered = F32({1, 3, 3, 1}, {0, 0, 0, 0, 4, 8, 0, 12, 16});
  const Tensor argmax = I64({1, 2, 2, 1}, {4, 5, 7, 8});
  const Tensor flat = F32({1, 2, 2, 1}, {1, 1, 1, 1});
  const Attr by_two_channels = IntList({1, 1, 1, 2});
  CheckOps({
      {"MaxPool", {Nine()}, Pooled(2, 2, "SAME"), {maxima}},
      {"MaxPool", {CastTo(DType::kInt8, Nine())}, Pooled(2, 1, "VALID"), {CastTo(DType::kInt8, maxima)}},
      {"MaxPool", {F32({1, 1, 1, 1}, {-3})}, Pooled(1 << 30, 1, "SAME"), {F32({1, 1, 1, 1}, {-3})}},
      {"MaxPool", {F32({0, 3, 3, 1}, {})}, Pooled(2, 1, "VALID"), {F32({0, 2, 2, 1}, {})}},
      {"MaxPool",
       {F32({1, 1, 1, 4}, {1, 2, 4, 3})},
       {{"ksize", by_two_channels}, {"strides", by_two_channels}, {"padding", Str("VALID")}},
       {F32({1, 1, 1, 2}, {2, 4})}},
      {"MaxPoolV2",
       {Nine(), Sizes({1, 2, 2, 1}), Sizes({1, 1, 1, 1})},
       {{"padding", Str("VALID")}},
       {maxima}},
      {"MaxPoolWithArgmax", {Nine()}, Pooled(2, 2, "SAME"), {maxima, argmax}},
      {"MaxPoolGradWithArgmax", {Nine(), gradient, argmax}, Pooled(2, 2, "SAME"), {scattered}},
      {"MaxPoolGrad", {Nine(), maxima, gradient}, Pooled(2, 2, "SAME"), {scattered}},
      {"MaxPoolGrad",
       {flat, Noise({1, 1, 1, 1}, 1), F32({1, 1, 1, 1}, {5})},
       Pooled(2, 2, "VALID"),
       {F32({1, 2, 2, 1}, {5, 0, 0, 0})}},
      {"MaxPoolGradGrad", {Nine(), maxima, scattered}, Pooled(2, 2, "SAME"), {gradient}},
      {"AvgPool", {Nine()}, Pooled(2, 2, "SAME"), {F32({1, 2, 2, 1}, {3, 4.5, 7.5, 9})}},
      {"AvgPoolGrad",
       {Sizes({1, 3, 3, 1}), gradient},
       Pooled(2, 2, "SAME"),
       {F32({1, 3, 3, 1}, {1, 1, 4, 1, 1, 4, 6, 6, 16})}},
  });
}

TEST(Windows, BadInput) {
  const Tensor filter = Noise({2, 2, 1, 1}, 1);
  const Tensor one = Noise({1, 1, 1, 1}, 1);
  CheckOpFailures({
      {"Conv2D", {Noise({3, 3}, 1), filter}, Sliding(1, "SAME"), "must be 4-dimensional"},
      {"Conv2D", {Noise({1, 3, 3, 3}, 1), Noise({1, 1, 2, 1}, 1)}, Sliding(1, "SAME"), "no multiple"},
      {"Conv2D", {Noise({1, 3, 3, 2}, 1), filter}, Sliding(1, "SAME"), "2 groups"},
      {"Conv2D", {Nine(), Noise({5, 5, 1, 1}, 1)}, Sliding(1, "VALID"), "does not fit"},
      {"Conv2D", {Nine(), F32({0, 1, 1, 1}, {})}, Sliding(1, "VALID"), "must be positive"},
      {"Conv2D", {Nine(), filter}, Sliding(0, "SAME"), "strides must be positive"},
      {"Conv2D", {Nine(), filter}, Sliding(1, "EXPLICIT"), "must have 8 values"},
      {"Conv2D", {Nine(), filter}, Sliding(1, "FULL"), "FULL"},
      {"Conv2D",
       {Nine(), filter},
       Sliding(1, "SAME", {{"dilations", IntList({2, 1, 1, 1})}}),
       "for the batch",
       Code::kUnimplemented},
      {"DepthwiseConv2dNative", {Noise({1, 3, 3, 2}, 1), filter}, Sliding(1, "SAME"), "has 2 channels"},
      {"Conv2DBackpropInput",
       {Sizes({1, 3, 3, 1}), filter, Nine()},
       Sliding(1, "VALID"),
       "must have shape [1,2,2,1]"},
      {"MaxPool", {Nine()}, Pooled(0, 1, "SAME"), "ksize must be positive"},
      {"MaxPoolV2", {Nine(), Sizes({2}), Sizes({1})}, {{"padding", Str("SAME")}}, "ksize must have 4 values"},
      {"MaxPoolGrad", {Nine(), one, Nine()}, Pooled(3, 1, "VALID"), "must have shape [1,1,1,1]"},
      {"MaxPoolGradWithArgmax", {Nine(), one, I64({1, 1, 1, 1}, {9})}, Pooled(3, 1, "VALID"), "outside"},
      {"AvgPoolGrad", {Sizes({1, 3, 3, 1}), Nine()}, Pooled(3, 1, "VALID"), "must have shape [1,1,1,1]"},
  });
}

double Dot(const Tensor& a, const Tensor& b) {
  double sum = 0;
  const float* right = b.data<float>();
  for (const float left : a.span<float>()) sum += left * *right++;
  return sum;
}

// Floats take the tuned paths and doubles a plain loop, so each checks the other.
Tensor RunChecked(const std::string& op, std::vector<Tensor> inputs, const Attrs& attrs) {
  Tensor result = RunOp(op, inputs, attrs)[0];
  for (Tensor& input : inputs) {
    if (input.dtype() == DType::kFloat) input = CastTo(DType::kDouble, input);
  }
  EXPECT_TRUE(TensorsMatch(result, CastTo(DType::kFloat, RunOp(op, inputs, attrs)[0]), 1e-4)) << op;
  return result;
}

struct RandomWindow {
  explicit RandomWindow(Dice& dice, bool is_convolution) {
    const std::string padding =
        dice.Pick<const char*>({"SAME", "VALID", is_convolution ? "EXPLICIT" : "SAME"});
    AttrList strides = {.ints = {1, 1, 1, 1}};
    AttrList dilations = strides;
    AttrList paddings = {.ints = std::vector<int64_t>(padding == "EXPLICIT" ? 8 : 0)};
    for (const int axis : {1, 2}) {
      sizes.Set(axis, dice.Pick({1, 2, 3, 3, 5}));
      strides.ints[axis] = dice.Pick({1, 1, 2, 3});
      if (is_convolution) dilations.ints[axis] = dice.Pick({1, 1, 1, 2, 3});
      const int64_t extent = (sizes[axis] - 1) * dilations.ints[axis] + 1;
      image.Set(axis,
                (padding == "SAME" ? 1 : extent) + dice.Pick({0, dice.Between(1, 5), dice.Between(6, 20)}));
      if (padding != "EXPLICIT") continue;
      for (const int side : {0, 1}) paddings.ints[2 * axis + side] = dice.Between(0, 4);
    }
    image.Set(0, dice.Between(1, 2));
    attrs = {{"padding", padding}, {"strides", strides}};
    if (is_convolution) {
      attrs.Set("dilations", dilations);
      attrs.Set("explicit_paddings", paddings);
    }
    description = Cat(padding, paddings.ints, " strides ", strides.ints, " dilations ", dilations.ints);
  }

  Shape image = {1, 1, 1, 1};
  Shape sizes = {1, 1, 1, 1};
  Attrs attrs;
  std::string description;
};

// A gradient is the transpose of a linear map: <conv(x, w), g> = <x, dx> = <w, dw>.
TEST(Convolution, RandomShapesMatchDoubleAndTheirGradientsAreTransposes) {
  Dice dice(3);
  for (int round = 0; round < 300; ++round) {
    RandomWindow window(dice, true);
    const bool depthwise = dice.OneIn(3);
    const int64_t groups = depthwise ? 1 : dice.Pick({1, 1, 1, 2});
    const int64_t inputs = dice.Pick({1, 3, 8, 16, 21, depthwise ? 80 : 32});
    const int64_t outputs = depthwise ? dice.Pick({1, 1, 1, 2}) : groups * dice.Pick({1, 5, 16, 24, 70});
    window.image.Set(3, inputs * groups);
    const Tensor x = Noise(window.image, round);
    const Tensor w = Noise({window.sizes[1], window.sizes[2], inputs, outputs}, round + 1);
    const std::string op = depthwise ? "DepthwiseConv2dNative" : "Conv2D";
    SCOPED_TRACE(Cat(op, " of ", x, " and ", w, ", ", window.description));

    const Tensor y = RunChecked(op, {x, w}, window.attrs);
    const Tensor g = Noise(y.shape(), round + 2);
    const Tensor dx = RunChecked(op + "BackpropInput", {Sizes(x.shape()), w, g}, window.attrs);
    const Tensor dw = RunChecked(op + "BackpropFilter", {x, Sizes(w.shape()), g}, window.attrs);
    EXPECT_NEAR(Dot(x, dx), Dot(y, g), 1e-2);
    EXPECT_NEAR(Dot(w, dw), Dot(y, g), 1e-2);
  }
}

TEST(Convolution, WideDepthwiseImagesMatchDouble) {
  Dice dice(6);
  for (int round = 0; round < 60; ++round) {
    const int64_t size = dice.Pick({3, 5});
    const int64_t channels = dice.Pick({3, 16, 37, 64});
    RunChecked(
        "DepthwiseConv2dNative",
        {Noise({2, 6, dice.Between(7, 30), channels}, round), Noise({size, size, channels, 1}, round + 1)},
        Sliding(dice.Between(1, 2), dice.OneIn(3) ? "VALID" : "SAME"));
  }
}

TEST(Convolution, DeepFiltersAndVolumesMatchDouble) {
  // Long sums of small whole numbers are exact in float too.
  const auto whole = [](Tensor noise) {
    for (float& value : noise.mutable_span<float>()) value = std::round(4 * value);
    return noise;
  };
  for (const int64_t channels : {130, 400, 1100}) {
    for (const int64_t dilation : {1, 2}) {
      RunChecked("Conv2D", {whole(Noise({2, 9, 8, channels}, 1)), whole(Noise({3, 3, channels, 70}, 2))},
                 Sliding(1, "SAME", {{"dilations", IntList({1, dilation, dilation, 1})}}));
    }
  }
  Dice dice(5);
  for (int round = 0; round < 40; ++round) {
    const auto steps = [&] {
      return IntList({1, dice.Between(1, 2), dice.Between(1, 2), dice.Between(1, 2), 1});
    };
    const Shape filter = {dice.Between(1, 3), dice.Between(1, 3), dice.Between(1, 3), 3, 5};
    RunChecked(
        "Conv3D", {Noise({2, 7, 8, 9, 3}, round), Noise(filter, round + 1)},
        {{"strides", steps()}, {"dilations", steps()}, {"padding", Str(dice.OneIn(3) ? "VALID" : "SAME")}});
  }
}

// These reach the bands of a large image, the groups, and the turned filter in three dimensions.
TEST(Convolution, GradientsOfLargeImagesAndVolumesMatchDouble) {
  struct Case {
    Shape image;
    Shape filter;
    int64_t stride;
  };
  const std::vector<Case> cases = {
      {{2, 120, 90, 3}, {7, 7, 3, 2}, 1},    {{1, 150, 160, 6}, {6, 5, 6, 2}, 2},
      {{1, 1, 9000, 16}, {1, 31, 16, 2}, 3}, {{70, 20, 20, 8}, {5, 5, 4, 4}, 2},
      {{2, 9, 9, 96}, {3, 3, 12, 40}, 1},    {{2, 6, 7, 8, 20}, {3, 2, 3, 20, 5}, 1},
      {{1, 9, 7, 8, 4}, {3, 3, 3, 2, 6}, 2}, {{3, 2, 1, 40}, {3, 3, 40, 24}, 1},
      {{2, 9, 14, 44}, {3, 3, 4, 44}, 1},    {{1, 9, 20, 38}, {3, 5, 2, 38}, 2},
  };
  for (const auto& [image, filter, stride] : cases) {
    SCOPED_TRACE(Cat(image, " by ", filter));
    const bool is_flat = image.rank() == 4;
    const Attrs attrs =
        is_flat ? Sliding(stride, "SAME")
                : Attrs{{"strides", IntList({1, stride, stride, stride, 1})}, {"padding", Str("SAME")}};
    const Tensor x = Noise(image, 1);
    const Tensor w = Noise(filter, 2);
    const Tensor g = Noise(RunChecked(is_flat ? "Conv2D" : "Conv3D", {x, w}, attrs).shape(), 3);
    RunChecked(is_flat ? "Conv2DBackpropInput" : "Conv3DBackpropInputV2", {Sizes(image), w, g}, attrs);
    RunChecked(is_flat ? "Conv2DBackpropFilter" : "Conv3DBackpropFilterV2", {x, Sizes(filter), g}, attrs);
  }
}

TEST(Pooling, RandomShapesMatchDoubleAndTheirGradientsAreTransposes) {
  Dice dice(4);
  for (int round = 0; round < 150; ++round) {
    RandomWindow window(dice, false);
    window.image.Set(3, dice.Pick({1, 3, 16, 37, 117}));
    window.attrs.Set("ksize", AttrList{.ints = {window.sizes.begin(), window.sizes.end()}});
    const Tensor x = Noise(window.image, round);
    SCOPED_TRACE(Cat(x, " by ", window.sizes, ", ", window.description));

    const Tensor largest = RunChecked("MaxPool", {x}, window.attrs);
    const Tensor mean = RunChecked("AvgPool", {x}, window.attrs);
    const Tensor g = Noise(mean.shape(), round + 1);
    EXPECT_NEAR(Dot(x, RunChecked("MaxPoolGrad", {x, largest, g}, window.attrs)), Dot(largest, g), 1e-3);
    EXPECT_NEAR(Dot(x, RunChecked("AvgPoolGrad", {Sizes(x.shape()), g}, window.attrs)), Dot(mean, g), 1e-3);
  }
}

TEST(Convolution, ChannelsFirstIsTheSameTransposed) {
  const std::vector<int64_t> to_first = {0, 3, 1, 2};
  const Tensor x = Noise({2, 5, 6, 3}, 1);
  const Tensor w = Noise({3, 2, 3, 4}, 2);
  const Attrs last = {{"strides", IntList({1, 2, 1, 1})},
                      {"padding", Str("EXPLICIT")},
                      {"explicit_paddings", IntList({0, 0, 1, 2, 0, 1, 0, 0})}};
  const Attrs first = {{"strides", IntList({1, 1, 2, 1})},
                       {"padding", Str("EXPLICIT")},
                       {"explicit_paddings", IntList({0, 0, 0, 0, 1, 2, 0, 1})},
                       {"data_format", Str("NCHW")}};
  CheckOps({{"Conv2D",
             {Transposed(x, to_first), w},
             first,
             {Transposed(RunOp("Conv2D", {x, w}, last)[0], to_first)}}});
}

}  // namespace
}  // namespace runnel::test
