#pragma once

#include "compute/dnn/matmul.h"
#include "compute/dnn/onednn.h"
#include "compute/dnn/weight_cache.h"
#include "compute/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// One node's convolutions, with what it keeps between steps. Thread-safe.
//
// Images have their channels last. The tensors of a call share one dtype, a floating one or int32, and
// hold as many elements as the shape says. The last is the result, which may be empty.
class Convolution {
 public:
  explicit Convolution(const WeightTraits& filter_traits = {})
      : scale_(filter_traits.scale),
        allows_any_algorithm_(filter_traits.allows_any_algorithm),
        is_packed_(filter_traits.is_packed),
        packed_filter_(filter_traits.is_constant),
        matmul_(filter_traits) {}

  // Only float takes an epilogue.
  void Forward(const ConvShape& shape, const Tensor& input, const Tensor& filter, const Epilogue& epilogue,
               Tensor& output) const;
  void InputGradient(const ConvShape& shape, const Tensor& output_gradient, const Tensor& filter,
                     Tensor& input_gradient) const;
  void FilterGradient(const ConvShape& shape, const Tensor& input, const Tensor& output_gradient,
                      Tensor& filter_gradient) const;

 private:
  int FastestTileSize(const ConvShape& shape, const Tensor& input, const Tensor& filter) const;
  // By Winograd's algorithm if `tile_size` is not 0 and the values allow it.
  void ForwardFloat(int tile_size, const ConvShape& shape, const Tensor& input, const Tensor& filter,
                    const Epilogue& epilogue, Tensor& output) const;
  bool TryWinograd(int tile_size, const ConvShape& shape, const Tensor& input, const Tensor& filter,
                   const Epilogue& epilogue, Tensor& output) const;
  // For empty tensors, other dtypes and windows that oneDNN cannot take.
  void RunUncommon(ConvPass pass, const ConvShape& shape, const Tensor& first, const Tensor& second,
                   Tensor& result) const;
  Tensor ScaledFilter(const Tensor& filter) const;
  Tensor PackedFilter(const onednn::Convolution& primitive, const Tensor& filter) const;

  const Tensor scale_;
  const bool allows_any_algorithm_;
  const bool is_packed_;
  mutable WeightCache packed_filter_;
  mutable onednn::PrimitiveCache<onednn::Convolution> primitives_;
  const MatMul matmul_;
};

}  // namespace runnel
