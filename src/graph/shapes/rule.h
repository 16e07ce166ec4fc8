#pragma once

// What an op's shape rule is written with. A rule is a formula in the op's signature, or a function of a
// ShapeContext. It need not check the node: an output that it has not set stays unknown, and any exception
// but NotKnown makes them all so.

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "graph/shapes/infer.h"

namespace runnel {

// The sizes of a tensor's axes. A negative size is a symbol, or kUnknown.
using Sizes = std::vector<int64_t>;
inline constexpr int64_t kUnknown = -1;

// Thrown where a rule needs something that is not known. The outputs that it has not set stay unknown.
struct NotKnown {};

// One node, as its rule sees it. Inputs are numbered flat, and a negative number counts from the last.
struct ShapeContext {
  const Node& node;
  const Signature& signature;
  std::vector<const TensorFacts*> inputs;
  std::vector<TensorFacts> outputs;

  const Attrs& attrs() const { return node.attrs; }
  const TensorFacts& input(int index) const { return *inputs.at(index < 0 ? index + inputs.size() : index); }
  // An input's shape; all its elements; and its only element. Each may throw NotKnown.
  Sizes Dims(int index) const;
  Sizes Ints(int index) const;
  int64_t Int(int index) const;
  // The shape that an input's elements spell.
  Sizes Spelled(int index) const;
  void Set(int output, Sizes sizes) { outputs.at(output).shape = PartialShape(std::move(sizes)); }
};

Sizes DimsOf(const PartialShape& shape);
// `shape` with kUnknown for every negative size, so that none passes for a symbol.
PartialShape Declared(PartialShape shape);
// A slice of `sizes`. Negative ends count from the back.
Sizes Part(const Sizes& sizes, int64_t begin, int64_t end = INT64_MAX);
Sizes operator+(Sizes head, const Sizes& tail);
Sizes Broadcast(Sizes a, Sizes b);
// Arithmetic on sizes, which gives kUnknown where it cannot tell.
inline int64_t Times(int64_t a, int64_t b) {
  return a == 1 ? b : b == 1 ? a : a < 0 || b < 0 ? kUnknown : a * b;
}
inline int64_t Plus(int64_t a, int64_t b) { return b == 0 ? a : a < 0 ? kUnknown : a + b; }
inline int64_t Over(int64_t a, int64_t b) { return b == 1 ? a : a < 0 || b <= 0 ? kUnknown : a / b; }
inline int64_t Shorter(int64_t a, int64_t b) {
  return a == b ? a : a < 0 || b < 0 ? kUnknown : std::min(a, b);
}
int64_t Product(const Sizes& sizes);

// Sets every output that `formula` can tell. It has a shape in braces for each output argument, and the last
// serves the rest. A shape is a row of terms, of which each adds some axes, so {} is a scalar. The letters
// a, b, c... stand for the input arguments. A list of outputs goes through a list of inputs one by one.
//
//   a  a[1]  a[:-2]   an input's axes, or some of them      3  ?      a size, and an unknown one
//   *a                the sizes that an input holds         #a        its rank, as a size
//   ?a                an unknown size for each of its axes  ~a        the axes of the variable behind it
//   a|b[1:]           the broadcast of some terms           @name     an attribute's size or shape
//   ...               any number of axes                    =a        alone: the input itself, with all
//                                                                     that is known of its elements
void ApplyFormula(std::string_view formula, ShapeContext& c);

}  // namespace runnel
