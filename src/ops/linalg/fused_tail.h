#pragma once

#include <absl/functional/function_ref.h>

#include <array>

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/weight_cache.h"
#include "runtime/kernel.h"

// The attributes that FuseKernels gives to each of Runnel's own fused ops, besides the product's.
#define RUNNEL_FUSED_TAIL_ATTRS \
  "num_addends: int, bias_adds: list(int), scale: tensor, activation: string, slope: float"

namespace runnel {

// What follows a matmul or convolution in a fused node: activation(product * scale + addends...).
// The weights are input 1, and up to two addends come after them. On a plain node it does nothing.
class FusedTail {
 public:
  using Product = absl::FunctionRef<void(const Epilogue& epilogue, Tensor& result)>;

  explicit FusedTail(const KernelSetup& setup);

  static Activation ActivationOf(const Attrs& attrs);
  static WeightTraits Weights(const KernelSetup& setup);

  // Sets output 0. The product has `shape`, whose last axes hold `columns` elements. Addends that have
  // the shape of those axes or of the whole go into the epilogue; any others are broadcast afterwards.
  void Produce(KernelContext& c, const Shape& shape, int64_t columns, Product product) const;

  // Sets output 0 from a product that has had no more than its scale, and that nothing else refers to.
  void Finish(KernelContext& c, Tensor product) const;

 private:
  Tensor scale_;  // May have no value.
  int addends_ = 0;
  // By position: whether the addend is that of a BiasAdd, and so may not broadcast.
  std::array<bool, 2> is_bias_add_{};
  Activation activation_;
};

// Throws unless BiasAdd can add `bias` along `axis` of a tensor of this shape.
void CheckBias(const Shape& shape, int axis, const Tensor& bias);

}  // namespace runnel
