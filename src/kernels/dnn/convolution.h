#pragma once

#include "kernels/dnn/matmul.h"
#include "kernels/dnn/weight_cache.h"
#include "kernels/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// One node's convolutions, with what it keeps between steps. Thread-safe.
//
// Images have their channels last. The tensors of a call share one dtype, a floating one or int32, and
// hold as many elements as the shape says. The last is the result, which may be empty.
class Convolution {
 public:
  explicit Convolution(const WeightTraits& filter_traits = {})
      : allows_any_algorithm_(filter_traits.allows_any_algorithm),
        is_packed_(filter_traits.is_packed),
        derived_filter_(filter_traits.is_constant),
        turned_filter_(filter_traits.is_constant),
        matmul_(filter_traits) {}

  // Whether Forward may take a quicker way than the product of all patches and the filter.
  static bool HasShortcut(const ConvShape& shape);

  // Only float takes an epilogue.
  void Forward(const ConvShape& shape, const Tensor& input, const Tensor& filter, const Epilogue& epilogue,
               Tensor& output) const;
  void InputGradient(const ConvShape& shape, const Tensor& output_gradient, const Tensor& filter,
                     Tensor& input_gradient) const;
  void FilterGradient(const ConvShape& shape, const Tensor& input, const Tensor& output_gradient,
                      Tensor& filter_gradient) const;

 private:
  // Each is false, with the residual intact, if the shape or the values call for the direct sum.
  bool TrySpreading(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                    const Epilogue& epilogue, Tensor& output) const;
  bool TryWinograd(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                   const Epilogue& epilogue, Tensor& output) const;
  void ForwardInGroups(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                       const Epilogue& epilogue, Tensor& output) const;
  // As the transpose of the forward product, whose patches are then added up.
  void InputGradientByPatches(const ConvShape& shape, const Tensor& output_gradient, const Tensor& filter,
                              Tensor& input_gradient) const;
  // For empty tensors, other dtypes and windows that are mostly padding.
  void RunUncommon(ConvPass pass, const ConvShape& shape, const Tensor& first, const Tensor& second,
                   Tensor& result) const;
  Tensor PlainFilter(const Tensor& filter) const { return is_packed_ ? Unpacked(filter) : filter; }

  const bool allows_any_algorithm_;
  const bool is_packed_;
  mutable WeightCache derived_filter_;
  // The filter with which a forward pass gives the input's gradient.
  mutable WeightCache turned_filter_;
  const MatMul matmul_;
};

// Any pass by its definition, in a plain loop, for float, double and int32. No tensor is empty.
void ConvolveDirectly(ConvPass pass, const ConvShape& shape, const Tensor& first, const Tensor& second,
                      Tensor& result);

}  // namespace runnel
