#pragma once

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/matmul_shape.h"
#include "kernels/dnn/weight_cache.h"
#include "tensor/tensor.h"

namespace runnel {

// One node's matrix products, with what it keeps between steps. Thread-safe.
class MatMul {
 public:
  explicit MatMul(const WeightTraits& b_traits = {})
      : is_packed_(b_traits.is_packed), packed_b_(b_traits.is_constant) {}

  // The three tensors have one numeric dtype, and `c` is not empty. Only float takes an epilogue.
  void Run(const MatMulShape& shape, const Tensor& a, const Tensor& b, const Epilogue& epilogue,
           Tensor& c) const;

 private:
  void RunFloat(const MatMulShape& shape, const Tensor& a, const Tensor& b, const Epilogue& epilogue,
                Tensor& c) const;

  const bool is_packed_;
  mutable WeightCache packed_b_;
};

// A float matrix whose rows are the last axis of `b`, as the panels that MatMul reads, and back.
bool CanPackInPlace(int64_t columns);
void PackInPlace(Tensor& b);
Tensor Unpacked(const Tensor& b);

// For double, complex and int64.
void MultiplyWide(const MatMulShape& shape, const Tensor& a, const Tensor& b, Tensor& c);

// One product, on the calling thread.
void MultiplyDoubles(const MatMulShape& shape, const double* a, const double* b, double* c);

}  // namespace runnel
