#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/reduce.h"
#include "ops/arguments.h"
#include "ops/linalg/fused_tail.h"
#include "ops/nn/image_attrs.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class BiasKernel : public Kernel {
 protected:
  BiasKernel(const KernelSetup& setup, DType sum_dtype)
      : sum_(FindReducer(Reduction::kSum, sum_dtype)), layout_(setup.attrs) {}

  int ChannelAxis(const Tensor& x) const { return layout_.channels_first() ? 1 : x.rank() - 1; }

  const Reducer sum_;

 private:
  ImageLayout layout_;
};

class BiasAdd : public BiasKernel {
 public:
  explicit BiasAdd(const KernelSetup& setup) : BiasKernel(setup, setup.output_types[0].dtype) {}

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    Tensor bias = c.input(1);
    CheckBias(x.shape(), ChannelAxis(x), bias);
    for (int axis = ChannelAxis(x) + 1; axis < x.rank(); ++axis)
      bias.Reshape(JoinShapes(bias.shape(), {1}, 0));
    ApplyBinary(sum_.combine, kVectorElementNs, x, bias, c.AllocateInPlace(0, x.shape(), {0}));
  }
};

class BiasAddGrad : public BiasKernel {
 public:
  explicit BiasAddGrad(const KernelSetup& setup)
      : BiasKernel(setup, WidenedDType(setup.output_types[0].dtype)) {}

  void Run(KernelContext& c) const override {
    const Tensor x = WidenFloat16(c.input(0));
    Require(x.rank() >= 2, "the input must have at least 2 axes, but it is ", x);
    const int axis = ChannelAxis(x);
    const Shape grouped = {x.shape().Product(0, axis), x.dim(axis), x.shape().Product(axis + 1, x.rank())};
    Tensor sums(x.dtype(), {x.dim(axis)});
    Reduce(sum_, x.Reshaped(grouped), std::array{true, false, true}, sums);
    c.SetOutput(0, CastTo(c.output_dtype(0), sums));
  }
};

}  // namespace

void AddBiasOps(OpRegistry& ops) {
  ops.Add<BiasAdd>(
      "cheap BiasAdd(value: T, bias: T) -> (output: T) where T: type, data_format: string = 'NHWC' => {a}");
  ops.Add<BiasAdd>("BiasAddV1(value: T, bias: T) -> (output: T) where T: type => {a}");
  ops.Add<BiasAddGrad>(
      "BiasAddGrad(out_backprop: T) -> (output: T) where T: type, data_format: string = 'NHWC'",
      shapes::BiasGradient);
}

}  // namespace runnel
