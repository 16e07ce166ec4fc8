#pragma once

// Float products, cut into tiles for the panel kernel and shared among threads. The order in which a sum is
// added up follows from the shape alone, and not from whether `b` is packed, so the first call gives the same
// bits as the later ones.

#include "kernels/dnn/matmul_shape.h"
#include "tensor/tensor.h"

namespace runnel {

// All of b's panels, one after another, in k * Padded(n) floats. Only k, n and the strides of `b` count.
void PackPanels(const MatMulShape& shape, const float* b, float* panels);
Tensor PackPanels(const MatMulShape& shape, const float* b);

struct RightOperand {
  const float* data;
  bool is_packed = false;
};

// An estimate for one thread.
double ProductCostNs(const MatMulShape& shape);

// One product of the batch. No size is zero.
void MultiplyInTiles(const MatMulShape& shape, const float* a, RightOperand b, const Epilogue& epilogue,
                     float* c);

}  // namespace runnel
