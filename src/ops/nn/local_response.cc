// Local response normalisation: y = x / (bias + alpha * the sum of x^2 over nearby channels)^beta.

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class LocalResponse : public Kernel {
 protected:
  explicit LocalResponse(const KernelSetup& setup)
      : radius_(setup.attrs.Int("depth_radius")),
        bias_(setup.attrs.Float("bias")),
        alpha_(setup.attrs.Float("alpha")),
        beta_(setup.attrs.Float("beta")) {
    Require(radius_ >= 0 && radius_ <= INT32_MAX,
            "depth_radius must not be negative and must fit in 32 bits, but it is ", radius_);
  }

  // Sets the output by calling body(offset, channels, out) for each pixel. `out` starts as zeros.
  void ForEachPixel(KernelContext& c, absl::FunctionRef<void(int64_t, int64_t, float*)> body) const {
    const Shape& shape = c.input(0).shape();
    Require(shape.rank() == 4, "the input must be 4-dimensional, but its shape is ", shape);
    Tensor result = Tensor::Zeros(DType::kFloat, shape);
    const int64_t channels = shape.back();
    const int64_t pixels = channels == 0 ? 0 : shape.elements() / channels;
    ParallelFor(pixels, 15 * static_cast<double>(channels), [&](int64_t begin, int64_t end) {
      for (int64_t offset = begin * channels; offset < end * channels; offset += channels) {
        body(offset, channels, result.mutable_data<float>() + offset);
      }
    });
    c.SetOutput(0, CastTo(c.output_dtype(0), result));
  }

  int64_t First(int64_t channel) const { return std::max<int64_t>(0, channel - radius_); }
  int64_t End(int64_t channel, int64_t channels) const { return std::min(channels, channel + radius_ + 1); }

  float Norm(const float* pixel, int64_t channel, int64_t channels) const {
    float sum = 0;
    for (int64_t i = First(channel); i < End(channel, channels); ++i) sum += pixel[i] * pixel[i];
    return bias_ + alpha_ * sum;
  }

  float InversePower(float norm) const {
    if (beta_ == 0.5F) return 1 / std::sqrt(norm);
    if (beta_ == 0.75F) return 1 / (std::sqrt(norm) * std::sqrt(std::sqrt(norm)));
    return std::pow(norm, -beta_);
  }

  const int64_t radius_;
  const float bias_;
  const float alpha_;
  const float beta_;
};

class Lrn : public LocalResponse {
 public:
  explicit Lrn(const KernelSetup& setup) : LocalResponse(setup) {}

  void Run(KernelContext& c) const override {
    const Tensor input = CastTo(DType::kFloat, c.input(0));
    ForEachPixel(c, [&](int64_t offset, int64_t channels, float* y) {
      const float* x = input.data<float>() + offset;
      for (int64_t i = 0; i < channels; ++i) y[i] = x[i] * InversePower(Norm(x, i, channels));
    });
  }
};

class LrnGrad : public LocalResponse {
 public:
  explicit LrnGrad(const KernelSetup& setup) : LocalResponse(setup) {}

  void Run(KernelContext& c) const override {
    const Tensor gradient = CastTo(DType::kFloat, c.input(0));
    const Tensor input = CastTo(DType::kFloat, c.input(1));
    const Tensor output = CastTo(DType::kFloat, c.input(2));
    Require(input.shape() == gradient.shape() && output.shape() == gradient.shape(),
            "the three inputs must have one shape, but they are ", gradient, ", ", input, " and ", output);
    ForEachPixel(c, [&](int64_t offset, int64_t channels, float* dx) {
      const float* x = input.data<float>() + offset;
      const float* y = output.data<float>() + offset;
      const float* dy = gradient.data<float>() + offset;
      for (int64_t i = 0; i < channels; ++i) {
        const float norm = Norm(x, i, channels);
        dx[i] += dy[i] * InversePower(norm);
        const float through_norm = -2 * alpha_ * beta_ * y[i] / norm * dy[i];
        for (int64_t j = First(i); j < End(i, channels); ++j) dx[j] += through_norm * x[j];
      }
    });
  }
};

}  // namespace

#define LRN_ATTRS                                                                                       \
  " -> (output: T) where depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5, " \
  "T: type = float"

void AddLocalResponseOps(OpRegistry& ops) {
  ops.Add<Lrn>("LRN(input: T)" LRN_ATTRS " => {a}");
  ops.Add<LrnGrad>("LRNGrad(input_grads: T, input_image: T, output_image: T)" LRN_ATTRS " => {a}");
}

}  // namespace runnel
