#pragma once

#include <array>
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
  // By Precision: whether the processor can multiply in it.
  std::array<bool, 3> has_instructions;
  // The kernel takes each int8 code for so much less.
  int code_offset;

  bool Has(Precision precision) const { return has_instructions[static_cast<size_t>(precision)]; }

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

// What the operands of a product hold. The kernel steps through both in words of four bytes, and all their
// sizes and strides count words: a float, two bfloat16 values, or four bytes that are codes on the left and
// signed weights on the right.
struct Arithmetic {
  Precision precision = Precision::kFloat32;
  // For int8: what each column's sum starts from, up to a whole number of vectors. May be null.
  const int32_t* starts = nullptr;
  // For int8: the sums are stored as int32, with no epilogue.
  bool keeps_integers = false;
  // A factor for each row's sums. May be null.
  const float* row_scales = nullptr;
  int64_t row_scale_stride = 1;

  // For the part of the product from this row, column and depth on.
  Arithmetic From(int64_t row, int64_t column, int64_t depth) const {
    Arithmetic part = *this;
    part.starts = starts != nullptr && depth == 0 ? starts + column : nullptr;
    if (row_scales != nullptr) part.row_scales += row * row_scale_stride;
    return part;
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
  void* c;
  int64_t c_stride;
  Epilogue epilogue;
  Arithmetic arithmetic;
  // That of `c`, if it is zero.
  int64_t residual_stride = 0;
  // The sums over earlier depths, in rows as wide as a full panel. It may be null, or `c`.
  const float* earlier = nullptr;
  // The memory that the caller reads next, which is fetched into the cache meanwhile. May be empty.
  const float* upcoming = nullptr;
  int64_t upcoming_count = 0;
  // Where the result will end up, if that is not in the cache yet. Each tile fetches its part.
  CodedRows cold_result;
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
