#pragma once

#include <cstdint>

#include "kernels/dnn/epilogue.h"

namespace runnel {

inline constexpr int64_t kMaxPanelWidth = 64;
// The most products that one running sum takes. Longer sums add up such blocks, and so lose fewer digits.
inline constexpr int64_t kBlockDepth = 512;

inline int64_t CeilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

// A panel is a strip of the right-hand matrix, as many columns wide as the registers can accumulate.
struct PanelFormat {
  int64_t lanes;      // Floats in a vector.
  int64_t width;      // Columns in a full panel.
  int64_t tile_rows;  // Rows of the result that are computed at once.

  int64_t Padded(int64_t columns) const { return (columns + lanes - 1) & -lanes; }
};
const PanelFormat& NativePanelFormat();

// A left-hand matrix that is read from the windows of an image. Each row is made of runs of `run_length`
// elements, and run j of row i starts at row_offsets[i] + run_offsets[j].
struct Patches {
  const int64_t* row_offsets = nullptr;
  const int64_t* run_offsets = nullptr;
  int64_t run_length = 1;
  // So many elements of the first run are left out.
  int64_t skipped = 0;

  // The part from this row and this depth on.
  Patches From(int64_t row, int64_t depth) const {
    return {row_offsets + row, run_offsets + depth / run_length, run_length, depth % run_length};
  }
};

// c[rows, columns] = epilogue(a[rows, depth] * b[depth, columns] + earlier), with columns at most a panel's
// width.
struct PanelProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  const float* a;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  Patches patches;  // Takes the place of a_row_stride if it has offsets.
  // Each row must be readable up to a whole number of vectors.
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  Epilogue epilogue;
  // The sums over earlier depths, in rows as wide as a full panel. It may be null, or `c`.
  const float* earlier = nullptr;
  // The memory that the caller reads next, which is fetched into the cache meanwhile. May be empty.
  const float* upcoming = nullptr;
  int64_t upcoming_count = 0;
};
void MultiplyPanel(const PanelProduct& product);

// sums[i * sums_stride] = the dot product of `vector` and row i of `matrix`, for a product too thin for
// panels.
void MultiplyByVector(const float* matrix, int64_t rows, int64_t row_stride, const float* vector,
                      int64_t depth, float* sums, int64_t sums_stride);

// Copies b[depth, columns] to rows of Padded(columns) floats, filled up with zeros.
void PackPanel(const float* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
               float* panel);

}  // namespace runnel
