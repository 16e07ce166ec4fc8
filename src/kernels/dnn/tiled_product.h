#pragma once

// Float products, cut into tiles for the panel kernel and shared among threads. The order in which a sum is
// added up follows from the shape alone, and not from whether `b` is packed, so the first call gives the same
// bits as the later ones.

#include <absl/functional/function_ref.h>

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

// A part of a result, as dense floats that have been through the epilogue.
struct ResultBlock {
  float* values;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};
inline constexpr int64_t kMostResultBlockRows = 18;
using BlockSink = absl::FunctionRef<void(const ResultBlock& block)>;

// Where a result goes.
struct ResultPlace {
  // In the epilogue's coding.
  void* data = nullptr;
  // It is scratch space that the thread has just used.
  bool is_cached = false;
  // In place of `data`: it gets each block while that is in the first-level cache, and writes to `sink_rows`.
  // It may overwrite its block, and several threads may call it at once.
  const BlockSink* sink = nullptr;
  CodedRows sink_rows;
};

// An estimate for one thread.
double ProductCostNs(const MatMulShape& shape);

// One product of the batch. No size is zero.
void MultiplyInTiles(const MatMulShape& shape, const float* a, RightOperand b, const Epilogue& epilogue,
                     const ResultPlace& c);

// The same on the calling thread, for the columns [first, end) alone, with which `c` and the epilogue start.
// `first` is a whole number of vectors, and `b` is packed or at most a panel wide. Each sum is added up in an
// order that follows from k alone.
void MultiplyColumns(const MatMulShape& shape, const float* a, RightOperand b, int64_t first, int64_t end,
                     const Epilogue& epilogue, const ResultPlace& c);

}  // namespace runnel
