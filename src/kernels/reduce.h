#pragma once

#include <span>

#include "kernels/elementwise.h"
#include "tensor/tensor.h"

namespace runnel {

// On bools, kMax is "any" and kMin is "all". Both let NaN win.
enum class Reduction : uint8_t { kSum, kProduct, kMax, kMin };

// Reduces each of `rows` adjacent runs of `length` > 0 elements to one.
using FoldLoop = void (*)(const void* x, int64_t rows, int64_t length, void* out);

struct Reducer {
  FoldLoop fold = nullptr;
  BinaryLoop combine = nullptr;
  // A scalar: the reduction of nothing. For the extremes of floats it is infinite.
  Tensor identity;
};

// Throws UNIMPLEMENTED for a dtype that the reduction does not apply to.
Reducer FindReducer(Reduction reduction, DType dtype);

// Reduces the axes whose flag is set, into `out`, of which only the element count matters. The sum is a
// tree, so its error grows slowly with the length, and is the same whatever the number of threads.
void Reduce(const Reducer& reducer, const Tensor& x, std::span<const bool> is_reduced, Tensor& out);

// Null where there is no vector code.
FoldLoop FindVectorFold(Reduction reduction, DType dtype);

}  // namespace runnel
