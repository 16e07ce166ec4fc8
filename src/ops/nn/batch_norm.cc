#include <cmath>

#include "kernels/cast.h"
#include "kernels/dnn/channels.h"
#include "ops/nn/cell_matrices.h"
#include "ops/nn/image_attrs.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// An image as float rows of channels.
struct Rows {
  explicit Rows(const Tensor& image)
      : values(CastTo(DType::kFloat, image)),
        channels(image.shape().back()),
        count(image.shape().Product(0, image.rank() - 1)) {}

  const float* data() const { return values.data<float>(); }

  Tensor Sum(const ChannelProduct& product) const {
    Tensor sums(DType::kFloat, {channels});
    SumChannels(product, count, channels, sums.mutable_data<float>());
    return sums;
  }

  // NaN when there are no rows.
  Tensor Mean(const ChannelProduct& product) const {
    const Tensor sums = Sum(product);
    return Tabulate({channels}, [&](int64_t i) { return sums.data<float>()[i] / static_cast<float>(count); });
  }

  Tensor values;
  int64_t channels;
  int64_t count;
};

class BatchNormKernel : public Kernel {
 protected:
  explicit BatchNormKernel(const KernelSetup& setup)
      : layout_(setup.attrs),
        epsilon_(setup.attrs.Float("epsilon")),
        is_training_(setup.attrs.Bool("is_training")) {
    const DType dtype = setup.input_types[0].dtype;
    if (WidenedDType(dtype) != DType::kFloat) ThrowUnsupportedDType(dtype);
  }

  static const float* Parameter(const Tensor& tensor, std::string_view name, int64_t channels) {
    Require(tensor.rank() == 1 && tensor.elements() == channels, name,
            " must be a vector with a value for each of ", channels, " channels, but it is ", tensor);
    return tensor.data<float>();
  }

  float InverseDeviation(float variance) const { return 1 / std::sqrt(variance + epsilon_); }

  void SetImage(KernelContext& c, const Tensor& image) const {
    c.SetOutput(0, layout_.FromChannelsLast(CastTo(c.output_dtype(0), image)));
  }

  const ImageLayout layout_;
  const float epsilon_;
  const bool is_training_;
};

class FusedBatchNorm : public BatchNormKernel {
 public:
  explicit FusedBatchNorm(const KernelSetup& setup)
      : BatchNormKernel(setup), new_share_(setup.attrs.Float("exponential_avg_factor")) {}

  void Run(KernelContext& c) const override {
    const Rows x(layout_.ToChannelsLast(c.input(0), "x"));
    const float* scale = Parameter(c.input(1), "scale", x.channels);
    const float* offset = Parameter(c.input(2), "offset", x.channels);
    if (!is_training_ || new_share_ != 1) {
      Parameter(c.input(3), "mean", x.channels);
      Parameter(c.input(4), "variance", x.channels);
    }

    const Tensor mean = is_training_ ? x.Mean({.x = x.data()}) : Stable(c.input(3));
    const float* center = mean.data<float>();
    const Tensor variance = is_training_ ? x.Mean({x.data(), center, x.data(), center}) : Stable(c.input(4));
    const Tensor factor = Tabulate(
        {x.channels}, [&](int64_t i) { return scale[i] * InverseDeviation(variance.data<float>()[i]); });
    Tensor y(DType::kFloat, x.values.shape());
    MapChannels(x.data(), x.count, x.channels, {center, {factor.data<float>(), offset}},
                y.mutable_data<float>());

    const float unbias = static_cast<float>(x.count) / static_cast<float>(std::max<int64_t>(x.count - 1, 1));
    SetImage(c, y);
    c.SetOutput(1, is_training_ ? Running(c.input(3), mean, 1) : mean);
    c.SetOutput(2, is_training_ ? Running(c.input(4), variance, unbias) : variance);
    c.SetOutput(3, mean);
    c.SetOutput(4, variance);
    if (c.num_outputs() > 5) c.SetOutput(5, Tensor::Scalar(0.0F));
  }

 private:
  Tensor Running(const Tensor& old, const Tensor& batch, float correction) const {
    return Tabulate({batch.elements()}, [&](int64_t i) {
      const float fresh = batch.data<float>()[i] * correction;
      return new_share_ == 1 ? fresh : (1 - new_share_) * old.data<float>()[i] + new_share_ * fresh;
    });
  }

  float new_share_;
};

class FusedBatchNormGrad : public BatchNormKernel {
 public:
  explicit FusedBatchNormGrad(const KernelSetup& setup) : BatchNormKernel(setup) {}

  void Run(KernelContext& c) const override {
    const Rows dy(layout_.ToChannelsLast(c.input(0), "y_backprop"));
    const Rows x(layout_.ToChannelsLast(c.input(1), "x"));
    CheckGradientShape(dy.values.shape(), x.values.shape());
    const int64_t channels = x.channels;
    const float* scale = Parameter(c.input(2), "scale", channels);
    const float* mean = Parameter(c.input(3), "reserve_space_1", channels);
    const float* variance = Parameter(c.input(4), "reserve_space_2", channels);

    const Tensor offset_gradient = x.Sum({.x = dy.data()});
    const Tensor correlation = x.Sum({.x = x.data(), .x_center = mean, .y = dy.data()});
    const Tensor factor =
        Tabulate({channels}, [&](int64_t i) { return scale[i] * InverseDeviation(variance[i]); });

    Tensor dx(DType::kFloat, x.values.shape());
    float* out = dx.mutable_data<float>();
    if (is_training_) {
      // The batch's own mean and variance depend on x too.
      const auto share = [&](int64_t i) { return -factor.data<float>()[i] / static_cast<float>(x.count); };
      const Tensor through_variance = Tabulate({channels}, [&](int64_t i) {
        return share(i) * correlation.data<float>()[i] / (variance[i] + epsilon_);
      });
      const Tensor through_mean =
          Tabulate({channels}, [&](int64_t i) { return share(i) * offset_gradient.data<float>()[i]; });
      MapChannels(x.data(), x.count, channels,
                  {mean, {through_variance.data<float>(), through_mean.data<float>()}}, out);
    }
    MapChannels(dy.data(), x.count, channels,
                {.epilogue = {.scale = factor.data<float>(), .residual = is_training_ ? out : nullptr}}, out);

    SetImage(c, dx);
    c.SetOutput(1, Tabulate({channels}, [&](int64_t i) {
                  return x.count == 0 ? 0 : correlation.data<float>()[i] * InverseDeviation(variance[i]);
                }));
    c.SetOutput(2, offset_gradient);
    c.Allocate(3, {0});
    c.Allocate(4, {0});
  }
};

}  // namespace

#define COMMON_ATTRS \
  "T: type, epsilon: float = 0.0001, data_format: string = 'NHWC', is_training: bool = true"
#define FORWARD_ATTRS COMMON_ATTRS ", exponential_avg_factor: float = 1"
#define FORWARD_PORTS(U)                                                                       \
  "(x: T, scale: " U ", offset: " U ", mean: " U ", variance: " U ") -> (y: T, batch_mean: " U \
  ", batch_variance: " U ", reserve_space_1: " U ", reserve_space_2: " U

void AddBatchNormOps(OpRegistry& ops) {
  ops.Add<FusedBatchNorm>("cheap FusedBatchNorm" FORWARD_PORTS("T") ") where " FORWARD_ATTRS
                                                                    " => {a} {b} {b} {...}");
  ops.Add<FusedBatchNorm>("cheap FusedBatchNormV2" FORWARD_PORTS("U") ") where U: type, " FORWARD_ATTRS
                                                                      " => {a} {b} {b} {...}");
  ops.Add<FusedBatchNorm>("cheap FusedBatchNormV3" FORWARD_PORTS(
      "U") ", reserve_space_3: U) where U: type, " FORWARD_ATTRS " => {a} {b} {b} {...}");
  ops.Add<FusedBatchNormGrad>(
      "FusedBatchNormGrad(y_backprop: T, x: T, scale: T, reserve_space_1: T, reserve_space_2: T) -> "
      "(x_backprop: T, scale_backprop: T, offset_backprop: T, reserve_space_3: T, reserve_space_4: T) "
      "where " COMMON_ATTRS " => {a} {c} {c} {...}");
  ops.Add<FusedBatchNormGrad>(
      "FusedBatchNormGradV2(y_backprop: T, x: T, scale: float, reserve_space_1: U, reserve_space_2: U) -> "
      "(x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_3: U, reserve_space_4: U) "
      "where U: type, " COMMON_ATTRS " => {a} {c} {c} {...}");
  ops.Add<FusedBatchNormGrad>(
      "FusedBatchNormGradV3(y_backprop: T, x: T, scale: float, reserve_space_1: U, reserve_space_2: U, "
      "reserve_space_3: U) -> (x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_4: U, "
      "reserve_space_5: U) where U: type, " COMMON_ATTRS " => {a} {c} {c} {...}");
}

}  // namespace runnel
