#pragma once

#include <absl/functional/function_ref.h>

#include "kernels/matrix/algebra.h"
#include "runtime/kernel.h"

namespace runnel {

// The attributes of the matrix ops. Each op declares those that it reads.
struct MatrixOptions {
  explicit MatrixOptions(const KernelSetup& setup);

  bool adjoint;
  bool lower;
  bool fast;
  bool full_matrices;
  bool with_vectors;
  bool partial_pivoting;
  bool perturb_singular;
};

template <void (*kRun)(KernelContext&, const MatrixOptions&)>
class MatrixKernel : public Kernel {
 public:
  explicit MatrixKernel(const KernelSetup& setup) : options_(setup) {}
  void Run(KernelContext& c) const override { kRun(c, options_); }

 private:
  MatrixOptions options_;
};

// The first inputs of a call, as matrices on their last two axes. They are handed out as double or
// complex128.
class MatrixBatch {
 public:
  enum Outer { kSame, kBroadcast };
  MatrixBatch(KernelContext& c, int inputs, Outer outer = kSame);

  int64_t rows(int input = 0) const { return c_.input(input).dim(c_.input(input).rank() - 2); }
  int64_t columns(int input = 0) const { return c_.input(input).shape().back(); }
  // Of the first input, which must be square.
  int64_t SquareSize() const;
  // Throws unless the second input has this many rows.
  void CheckRightSide(int64_t wanted) const;

  bool is_complex() const;
  const MatrixAlgebra& algebra() const { return is_complex() ? ComplexAlgebra() : RealAlgebra(); }
  // The precision of the inputs.
  double epsilon() const;
  Tensor Identity(int64_t size) const;
  Tensor Zeros(const Shape& shape) const;
  Tensor NotANumber(const Shape& shape) const;

  // Sets each output to a batch of the matching shape. `solve` returns at least that many results, of any
  // numeric dtype, and is not called if all would be empty. Further outputs are a scalar zero.
  void Produce(const std::vector<Shape>& shapes, absl::FunctionRef<Matrices(const Matrices&)> solve) const;

 private:
  DType working_dtype() const { return is_complex() ? DType::kComplex128 : DType::kDouble; }

  KernelContext& c_;
  int inputs_;
  Shape outer_;
};

}  // namespace runnel
