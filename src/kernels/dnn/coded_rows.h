#pragma once

// Loops over rows of floats in any coding, on the calling thread.

#include <cstdint>

#include "kernels/dnn/epilogue.h"

namespace runnel {

// to = epilogue(from), in the coding of `to`. A residual has the stride of `to`.
void MoveRows(CodedRows from, int64_t rows, int64_t columns, Epilogue epilogue, CodedRows to);

// Gives each row of floats the int8 codes that suit it alone, around kMiddleCode, and stores their step as a
// float in the last word of the row's stride. A row that is not finite gets a step that is not either.
inline constexpr int kMiddleCode = 128;
void QuantizeEachRow(CodedRows from, int64_t rows, int64_t columns, CodedRows to);

// sums[columns] = the sum of the rows.
void SumCodedRows(CodedRows from, int64_t rows, int64_t columns, float* sums);

// NaN if any value is.
float LargestMagnitude(const float* values, int64_t count);

}  // namespace runnel
