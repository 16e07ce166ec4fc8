#pragma once

#include "kernels/dnn/panel.h"
#include "kernels/loop_nest.h"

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
  // Only for float. If it has offsets, they take the place of a.row, and a.column holds within a run.
  Patches patches;
  // Only for MultiplyInTiles and MultiplyColumns, with a packed `b`.
  Arithmetic arithmetic;
  // MultiplyInTiles is to add up each sum in the order in which MultiplyColumns does.
  bool keeps_sums_whole = false;

  bool has_patches() const { return patches.row_offsets != nullptr; }
  // Of one product.
  double MultiplyAdds() const { return static_cast<double>(m * n) * static_cast<double>(k); }

  // Turns the innermost batch loop into more rows, if it shares `b` and its rows follow one another.
  void AbsorbBatch();
};

}  // namespace runnel
