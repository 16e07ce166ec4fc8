#pragma once

#include <span>

#include "kernels/elementwise.h"
#include "tensor/tensor.h"

namespace runnel {

// For each i in order, combines row sources[i] of `from` into row targets[i] of `to`; rows are `length`
// elements. With no `sources` it reads row i, with no `combine` it overwrites, and a negative target is
// skipped. The caller checks that the other rows exist.
void ScatterRows(BinaryLoop combine, const Tensor& from, std::span<const int64_t> sources,
                 std::span<const int64_t> targets, int64_t length, Tensor& to);

// The same for a `combine` that may be regrouped. A long run of one target is combined in blocks, and those
// then with one another, so that a sum keeps its digits.
void ReduceRows(BinaryLoop combine, const Tensor& from, std::span<const int64_t> sources,
                std::span<const int64_t> targets, int64_t length, Tensor& to);

}  // namespace runnel
