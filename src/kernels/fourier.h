#pragma once

#include <cstdint>

#include "tensor/complex.h"

namespace runnel {

// Discrete Fourier transforms of `rows` adjacent rows of `length` > 0 values, in n log n time at any length.

// In place. The inverse divides by the length.
void TransformRows(Complex128* x, int64_t rows, int64_t length, bool is_inverse);

// Each row of `out` holds the first length / 2 + 1 frequencies.
void TransformRealRows(const double* x, int64_t rows, int64_t length, Complex128* out);

}  // namespace runnel
