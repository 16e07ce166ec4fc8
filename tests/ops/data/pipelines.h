#pragma once

#include <string>
#include <vector>

#include "graph/spec.h"
#include "support/op_harness.h"

namespace runnel::test {

// Datasets of int64 values, each made by a program that has ended by the time it is read.

Tensor Number(int64_t value);
// `attrs` and the structure of one int64 of any shape.
Attrs Typed(Attrs attrs = {});
// The inputs are `input` and then `numbers`.
Tensor Apply(const std::string& op, Tensor input, const std::vector<int64_t>& numbers, Attrs attrs = {});
Tensor Range(int64_t start, int64_t stop, int64_t step = 1);
// An op whose function `f` or `predicate` is one of these, of the element n:
// "square", "never" (false), "spin" (an endless reduce), "count" (the range to n) and "recur" (itself,
// nested).
Tensor Calling(const std::string& op, const std::string& function, Tensor input,
               const std::vector<int64_t>& numbers = {}, Attrs attrs = {});
// An endless generator.
Tensor SquaresOfSeven();

// The values of the first `limit` elements, in a row.
std::vector<int64_t> Values(const Tensor& dataset, int limit = 100);

}  // namespace runnel::test
