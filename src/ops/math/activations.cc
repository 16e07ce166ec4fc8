#include <cmath>

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "ops/math/elementwise_op.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

constexpr double kSeluScale = 1.0507009873554804934193349852946;
constexpr double kSeluScaleTimesAlpha = 1.7580993408473768599402175208123;

constexpr auto kLogistic = []<class T>(T x) { return T(1) / (T(1) + std::exp(-x)); };
// This and the gradients of roots keep a zero `dy` where the slope is infinite, so that a mask hides a pole.
constexpr auto kReciprocalGradient = []<class T>(T y, T dy) {
  return dy == T(0) ? T(0) : -dy * Conjugate(y * y);
};

// Alpha is the second operand of a binary loop.
class LeakyRelu : public Kernel {
 public:
  explicit LeakyRelu(const KernelSetup& setup)
      : alpha_(CastTo(setup.input_types[0].dtype, Tensor::Scalar(setup.attrs.Float("alpha")))),
        loop_(FindVectorLoop(VectorBinary::kLeakyRelu, alpha_.dtype())) {
    if (loop_ != nullptr) return;
    using Leak = decltype([](auto x, auto alpha) { return x > 0 ? x : x * alpha; });
    loop_ = Dispatch<FloatTypes>(alpha_.dtype(),
                                 []<class T>() -> BinaryLoop { return &PlainBinaryLoop<T, Leak>; });
  }

  void Run(KernelContext& c) const override {
    ApplyBinary(loop_, kVectorElementNs, c.input(0), alpha_, c.AllocateInPlace(0, c.input(0).shape(), {0}));
  }

 private:
  Tensor alpha_;
  BinaryLoop loop_;
};

class LeakyReluGrad : public Kernel {
 public:
  explicit LeakyReluGrad(const KernelSetup& setup) : alpha_(setup.attrs.Float("alpha")) {}

  void Run(KernelContext& c) const override {
    const Shape& shape = c.input(0).shape();
    Require(shape == c.input(1).shape(), "gradients and features must have the same size and shape, but are ",
            shape, " and ", c.input(1).shape());
    Tensor& out = c.AllocateInPlace(0, shape, {0, 1});
    Dispatch<FloatTypes>(out.dtype(), [&]<class T>() {
      const T* dy = c.input(0).data<T>();
      const T* x = c.input(1).data<T>();
      T* dx = out.mutable_data<T>();
      const float slopes[] = {alpha_, 1};
      for (int64_t i = 0; i < out.elements(); ++i) dx[i] = T(dy[i] * slopes[x[i] > 0 ? 1 : 0]);
    });
  }

 private:
  float alpha_;
};

void AddForward(OpRegistry& ops) {
  using enum VectorUnary;
  AddUnary<RealTypes, kRelu>(ops, "idempotent Relu(features: T) -> (activations: T) where T: type",
                             []<class T>(T x) { return kLarger(x, T(0)); });
  AddUnary<RealTypes, kRelu6>(ops, "idempotent Relu6(features: T) -> (activations: T) where T: type",
                              []<class T>(T x) { return kSmaller(kLarger(x, T(0)), T(6)); });
  AddUnary<FloatTypes, kElu>(ops, "Elu(features: T) -> (activations: T) where T: type",
                             [](auto x) { return x < 0 ? std::expm1(x) : x; });
  AddUnary<FloatTypes>(ops, "Selu(features: T) -> (activations: T) where T: type", []<class T>(T x) {
    return x < 0 ? T(kSeluScaleTimesAlpha) * std::expm1(x) : T(kSeluScale) * x;
  });
  AddUnary<FloatTypes, kSoftplus>(
      ops, "Softplus(features: T) -> (activations: T) where T: type",
      []<class T>(T x) { return kLarger(x, T(0)) + std::log1p(std::exp(-std::abs(x))); });
  AddUnary<FloatTypes, kSoftsign>(ops, "Softsign(features: T) -> (activations: T) where T: type",
                                  [](auto x) { return x / (1 + std::abs(x)); });
  AddUnary<FloatAndComplexTypes, kSigmoid>(ops, "Sigmoid", kLogistic);
  AddUnary<FloatAndComplexTypes, kTanh>(ops, "Tanh", [](auto x) { return std::tanh(x); });
  ops.Add<LeakyRelu>(
      "elementwise LeakyRelu(features: T) -> (activations: T) where alpha: float = 0.2, T: type = float");
}

void AddGradientsOfInputs(OpRegistry& ops) {
  AddGradient<RealTypes, VectorBinary::kReluGrad>(
      ops, "ReluGrad(gradients: T, features: T) -> (backprops: T) where T: type",
      []<class T>(T dy, T x) { return dy * T(x > 0); });
  AddGradient<RealTypes, VectorBinary::kRelu6Grad>(
      ops, "Relu6Grad(gradients: T, features: T) -> (backprops: T) where T: type",
      []<class T>(T dy, T x) { return dy * T(x > 0 && x < 6); });
  AddGradient<FloatTypes>(ops, "SoftplusGrad(gradients: T, features: T) -> (backprops: T) where T: type",
                          [](auto dy, auto x) { return dy * kLogistic(x); });
  AddGradient<FloatTypes>(ops, "SoftsignGrad(gradients: T, features: T) -> (backprops: T) where T: type",
                          [](auto dy, auto x) { return dy / ((1 + std::abs(x)) * (1 + std::abs(x))); });
  ops.Add<LeakyReluGrad>(
      "elementwise LeakyReluGrad(gradients: T, features: T) -> (backprops: T) where alpha: float = 0.2, "
      "T: type = float");
}

void AddGradientsOfOutputs(OpRegistry& ops) {
  using List = FloatAndComplexTypes;
  AddGradient<FloatTypes, VectorBinary::kEluGrad>(
      ops, "EluGrad(gradients: T, outputs: T) -> (backprops: T) where T: type",
      [](auto dy, auto y) { return y < 0 ? dy * (y + 1) : dy; });
  AddGradient<FloatTypes>(
      ops, "SeluGrad(gradients: T, outputs: T) -> (backprops: T) where T: type",
      []<class T>(T dy, T y) { return dy * (y < 0 ? y + T(kSeluScaleTimesAlpha) : T(kSeluScale)); });
  // These two are given the conjugate of y by the graph. The others take it themselves.
  AddGradient<List, VectorBinary::kTanhGrad>(ops, "TanhGrad(y: T, dy: T) -> (z: T) where T: type",
                                             []<class T>(T y, T dy) { return dy * (T(1) - y * y); });
  AddGradient<List, VectorBinary::kSigmoidGrad>(ops, "SigmoidGrad(y: T, dy: T) -> (z: T) where T: type",
                                                []<class T>(T y, T dy) { return dy * y * (T(1) - y); });
  AddGradient<List, VectorBinary::kSqrtGrad>(
      ops, "SqrtGrad(y: T, dy: T) -> (z: T) where T: type",
      []<class T>(T y, T dy) { return dy == T(0) ? T(0) : T(0.5) * dy / Conjugate(y); });
  AddGradient<List, VectorBinary::kRsqrtGrad>(
      ops, "RsqrtGrad(y: T, dy: T) -> (z: T) where T: type", []<class T>(T y, T dy) {
        return dy == T(0) ? T(0) : T(-0.5) * (dy * Conjugate(y)) * Conjugate(y * y);
      });
  AddGradient<List>(ops, "ReciprocalGrad(y: T, dy: T) -> (z: T) where T: type", kReciprocalGradient);
  AddGradient<List>(ops, "InvGrad(y: T, dy: T) -> (z: T) where T: type", kReciprocalGradient);
}

}  // namespace

void AddActivationOps(OpRegistry& ops) {
  AddForward(ops);
  AddGradientsOfInputs(ops);
  AddGradientsOfOutputs(ops);
}

}  // namespace runnel
