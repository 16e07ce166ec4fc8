#pragma once

#include "compute/dnn/epilogue.h"
#include "compute/dnn/panel.h"
#include "compute/dnn/weight_cache.h"
#include "compute/loop_nest.h"
#include "tensor/tensor.h"

namespace runnel {

// How many elements apart a matrix's rows and columns lie.
struct MatrixStrides {
  int64_t row = 0;
  int64_t column = 0;

  // Those of a dense [rows, columns] matrix, which when `transposed` is stored as [columns, rows].
  static MatrixStrides Dense(int64_t rows, int64_t columns, bool transposed) {
    return transposed ? MatrixStrides{1, rows} : MatrixStrides{columns, 1};
  }
};

// c[m, n] = a[m, k] * b[k, n] for each turn of `batch`, whose offsets are those into a, b and c.
// The products together fill c, each row of n elements lying in one piece.
struct MatMulShape {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
  MatrixStrides a;
  MatrixStrides b;
  int64_t c_row_stride = 0;
  LoopNest batch;
  // Only for float, with no batch and the strides {0, 1} for `a`.
  Patches patches;

  // Turns the innermost batch loop into more rows, if it shares `b` and its rows follow one another.
  void AbsorbBatch();
};

// One node's matrix products, with what it keeps between steps. Thread-safe.
class MatMul {
 public:
  explicit MatMul(WeightTraits b_traits = {})
      : scale_(std::move(b_traits.scale)), is_packed_(b_traits.is_packed), packed_b_(b_traits.is_constant) {}

  // The three tensors have one numeric dtype, and `c` is not empty. Only float takes an epilogue.
  void Run(const MatMulShape& shape, const Tensor& a, const Tensor& b, const Epilogue& epilogue,
           Tensor& c) const;

 private:
  void RunFloat(const MatMulShape& shape, const Tensor& a, const Tensor& b, const Epilogue& epilogue,
                Tensor& c) const;

  const Tensor scale_;
  const bool is_packed_;
  mutable WeightCache packed_b_;
};

// A float matrix whose rows are the last axis of `b`, as the panels that MatMul reads, and back. `scale` has
// a factor for each column, or no value.
bool CanPackInPlace(int64_t columns);
void PackInPlace(Tensor& b, const Tensor& scale);
Tensor Unpacked(const Tensor& b);

// For double, complex and int64.
void MultiplyWide(const MatMulShape& shape, const Tensor& a, const Tensor& b, Tensor& c);

// Some rows of one product, on the calling thread.
void MultiplyDoubleRows(const MatMulShape& shape, int64_t rows, const double* a, const double* b, double* c);

}  // namespace runnel
