#pragma once

#include <cstdint>

#include "kernels/elementwise.h"

namespace runnel {

// Vector loops that move and convert data. A word is any element of four bytes.

// out[i] = flags[i] ? a[i] : b[i], where an operand that repeats is a single word.
void SelectWords(const bool* flags, const void* a, bool a_repeats, const void* b, bool b_repeats, void* out,
                 int64_t count);

// to[column * to_stride + row] = from[row * from_stride + column].
void TransposeWords(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
                    int64_t columns);

// Null unless the conversion is a common one.
UnaryLoop FindVectorCast(DType from, DType to);

}  // namespace runnel
