#pragma once

#include <string_view>

#include "kernels/elementwise.h"
#include "ops/array/gather.h"

namespace runnel {

// How an update meets the value that is there, from the end of an op's name: "Add", "Sub", "Mul", "Div",
// "Min", "Max", or "Update", whose loop is null.
BinaryLoop FindScatterLoop(std::string_view op, DType dtype);

// Applies the updates at the positions that the last axis of `indices` holds.
void ScatterNdInto(Tensor& target, const Tensor& indices, const Tensor& updates, BinaryLoop combine,
                   BadIndices policy);

}  // namespace runnel
