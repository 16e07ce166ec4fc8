// The batch normalisation of the first TensorFlow graphs, which is given its mean and variance.

#include <cmath>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

class GlobalNorm : public Kernel {
 public:
  explicit GlobalNorm(const KernelSetup& setup)
      : epsilon_(setup.attrs.Float("variance_epsilon")),
        scales_(setup.attrs.Bool("scale_after_normalization")) {}

  void Run(KernelContext& c) const override {
    const bool is_gradient = c.num_outputs() > 1;
    const Shape& shape = WithRank(c.input(0), 4, "input").shape();
    std::vector<Tensor> in;
    for (int i = 0; i < 5; ++i) {
      const Shape wanted = i == 0 || (is_gradient && i == 4) ? shape : Shape{shape.back()};
      Require(c.input(i).shape() == wanted, "input ", i, " must have shape ", wanted, ", but it is ",
              c.input(i));
      in.push_back(WidenFloat16(c.input(i)));
    }
    std::vector<Tensor> out(c.num_outputs());
    for (int i = 0; i < c.num_outputs(); ++i)
      out[i] = Tensor::Zeros(in[0].dtype(), in[i == 0 ? 0 : 1].shape());
    Dispatch<NativeFloatTypes>(
        in[0].dtype(), [&]<class T>() { is_gradient ? Backward<T>(in, out) : Forward<T>(in, out[0]); });
    for (int i = 0; i < c.num_outputs(); ++i) c.SetOutput(i, CastTo(c.output_dtype(i), out[i]));
  }

 private:
  template <class T>
  std::vector<T> Factors(const Tensor& variance, const Tensor& gamma) const {
    std::vector<T> factors(variance.elements());
    for (size_t i = 0; i < factors.size(); ++i) {
      factors[i] = (scales_ ? gamma.data<T>()[i] : 1) / std::sqrt(variance.data<T>()[i] + epsilon_);
    }
    return factors;
  }

  template <class T>
  void Forward(const std::vector<Tensor>& in, Tensor& out) const {
    const std::vector<T> factors = Factors<T>(in[2], in[4]);
    const T* mean = in[1].data<T>();
    const T* beta = in[3].data<T>();
    for (int64_t first = 0; first < out.elements(); first += factors.size()) {
      const T* x = in[0].data<T>() + first;
      T* y = out.mutable_data<T>() + first;
      for (size_t i = 0; i < factors.size(); ++i) y[i] = (x[i] - mean[i]) * factors[i] + beta[i];
    }
  }

  template <class T>
  void Backward(const std::vector<Tensor>& in, std::vector<Tensor>& out) const {
    const std::vector<T> factors = Factors<T>(in[2], in[3]);
    T* sums = out[3].mutable_data<T>();
    std::vector<T> moments(factors.size());
    for (int64_t at = 0; at < in[0].elements(); ++at) {
      const int64_t i = at % factors.size();
      const T gradient = in[4].data<T>()[at];
      out[0].mutable_data<T>()[at] = gradient * factors[i];
      sums[i] += gradient;
      moments[i] += gradient * (in[0].data<T>()[at] - in[1].data<T>()[i]);
    }
    for (size_t i = 0; i < factors.size(); ++i) {
      const T variance = in[2].data<T>()[i] + epsilon_;
      out[1].mutable_data<T>()[i] = -sums[i] * factors[i];
      out[2].mutable_data<T>()[i] = -moments[i] * factors[i] / (2 * variance);
      if (scales_) out[4].mutable_data<T>()[i] = moments[i] / std::sqrt(variance);
    }
  }

  float epsilon_;
  bool scales_;
};

}  // namespace

#define GLOBAL_NORM_ATTRS " where T: type, variance_epsilon: float, scale_after_normalization: bool"

void AddGlobalNormOps(OpRegistry& ops) {
  ops.Add<GlobalNorm>(
      "BatchNormWithGlobalNormalization(t: T, m: T, v: T, beta: T, gamma: T) -> (result: "
      "T)" GLOBAL_NORM_ATTRS " => {a}");
  ops.Add<GlobalNorm>(
      "BatchNormWithGlobalNormalizationGrad(t: T, m: T, v: T, gamma: T, backprop: T) -> "
      "(dx: T, dm: T, dv: T, db: T, dg: T)" GLOBAL_NORM_ATTRS " => {a} {b}");
}

}  // namespace runnel
