#pragma once

#include <memory>
#include <vector>

#include "kernels/elementwise.h"
#include "runtime/executable.h"

namespace runnel::xla {

using Tensors = std::vector<Tensor>;

// The reducer, comparator or update of an Xla op: a pure function of scalars, applied to whole tensors.
class ElementFunction {
 public:
  ElementFunction(const KernelSetup& setup, std::string_view attr);
  explicit ElementFunction(Graph graph);

  // The arguments have one shape, and so have the results.
  Tensors operator()(Tensors arguments) const;
  // For a function that takes two values of each operand and gives one, or INVALID_ARGUMENT.
  Tensors Combine(Tensors left, const Tensors& right) const;

  // For a function of two arguments: its loop if it is a sum, a product or an extreme, else null; and
  // whether it only returns the second.
  BinaryLoop loop() const { return loop_; }
  bool overwrites() const { return overwrites_; }

  // The function in an attribute, with its calls inlined.
  static Graph Import(const KernelSetup& setup, std::string_view attr);

 private:
  Tensors CallEach(const Tensors& arguments) const;

  std::vector<DType> result_types_;
  BinaryLoop loop_ = nullptr;
  bool overwrites_ = false;
  // Otherwise it is called for each element.
  bool is_elementwise_ = false;
  std::unique_ptr<Executable> executable_;
};

// The value behind any Identity nodes.
Endpoint SourceOf(Endpoint value);

// `count` of a kernel's inputs from `first` on, which must have one shape.
Tensors AlikeInputs(const KernelContext& c, int first, int count);
// The elements at some positions, as a vector.
Tensor ElementsAt(const Tensor& x, std::span<const int64_t> positions);
Tensors ElementsAt(const Tensors& tensors, std::span<const int64_t> positions);

}  // namespace runnel::xla
