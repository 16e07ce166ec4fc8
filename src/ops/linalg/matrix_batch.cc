#include "ops/linalg/matrix_batch.h"

#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "tensor/complex.h"

namespace runnel {

MatrixOptions::MatrixOptions(const KernelSetup& setup) {
  Dispatch<Join<FloatTypes, ComplexTypes>>(setup.input_types[0].dtype, []<class T>() {});
  const auto flag = [&](std::string_view name) { return setup.attrs.Has(name) && setup.attrs.Bool(name); };
  adjoint = flag("adjoint");
  lower = flag("lower");
  fast = flag("fast");
  full_matrices = flag("full_matrices");
  with_vectors = flag("compute_uv") || flag("compute_v");
  partial_pivoting = flag("partial_pivoting");
  perturb_singular = flag("perturb_singular");
}

MatrixBatch::MatrixBatch(KernelContext& c, int inputs, Outer outer) : c_(c), inputs_(inputs) {
  for (int i = 0; i < inputs; ++i) {
    const Shape& shape = c.input(i).shape();
    Require(shape.rank() >= 2, "Input tensor ", i, " must have rank >= 2, got ", shape.rank());
    const Shape own = shape.Sub(0, shape.rank() - 2);
    Require(i == 0 || outer == kBroadcast || own == outer_, "All input tensors must have the same ",
            own.rank() == outer_.rank() ? "outer dimensions" : "rank", ", but there are both ",
            c.input(0).shape(), " and ", shape);
    const std::optional<Shape> joined = TryBroadcastShapes(outer_, own);
    if (!joined) {
      throw InvalidArgument("In[0] and In[1] must have compatible batch dimensions: ", c.input(0).shape(),
                            " vs. ", shape);
    }
    outer_ = *joined;
  }
}

int64_t MatrixBatch::SquareSize() const {
  Require(rows() == columns(), "Input matrix must be square, but the shape is ", c_.input(0).shape());
  return rows();
}

void MatrixBatch::CheckRightSide(int64_t wanted) const {
  Require(rows(1) == wanted, "Input matrix and rhs are incompatible: ", c_.input(0).shape(), " and ",
          c_.input(1).shape(), "; give the rhs ", wanted, " rows");
}

bool MatrixBatch::is_complex() const {
  return c_.input(0).dtype() == DType::kComplex64 || c_.input(0).dtype() == DType::kComplex128;
}

double MatrixBatch::epsilon() const {
  return c_.input(0).dtype() == working_dtype() ? std::numeric_limits<double>::epsilon()
                                                : std::numeric_limits<float>::epsilon();
}

Tensor MatrixBatch::Identity(int64_t size) const {
  Tensor identity = Tensor::Zeros(DType::kDouble, {size, size});
  for (int64_t i = 0; i < size; ++i) identity.mutable_data<double>()[i * size + i] = 1;
  return CastTo(working_dtype(), identity);
}

Tensor MatrixBatch::Zeros(const Shape& shape) const { return Tensor::Zeros(working_dtype(), shape); }

Tensor MatrixBatch::NotANumber(const Shape& shape) const {
  Tensor result(working_dtype(), shape);
  FillWith(CastTo(working_dtype(), Tensor::Scalar(Complex128(NAN, NAN))), result);
  return result;
}

void MatrixBatch::Produce(const std::vector<Shape>& shapes,
                          absl::FunctionRef<Matrices(const Matrices&)> solve) const {
  bool has_work = false;
  for (int i = 0; i < c_.num_outputs(); ++i) {
    if (i < std::ssize(shapes)) {
      has_work |= c_.Allocate(i, JoinShapes(outer_, shapes[i], 0)).elements() != 0;
    } else {
      c_.SetOutput(i, Tensor::Zeros(c_.output_dtype(i), {}));
    }
  }
  if (!has_work) return;

  std::vector<Dims> strides;
  double cost_ns = 500;
  for (int i = 0; i < inputs_; ++i) {
    strides.push_back(BroadcastStrides(c_.input(i).shape().Sub(0, c_.input(i).rank() - 2), outer_));
    cost_ns += static_cast<double>(rows(i) * columns(i)) * std::min(rows(), columns());
  }
  ParallelFor(outer_.elements(), cost_ns, [&](int64_t begin, int64_t end) {
    Matrices in(inputs_);
    for (int64_t item = begin; item < end; ++item) {
      for (int i = 0; i < inputs_; ++i) {
        int64_t source = 0;
        for (int64_t axis = outer_.rank() - 1, rest = item; axis >= 0; rest /= outer_[axis--]) {
          source += rest % outer_[axis] * strides[i][axis];
        }
        const Shape shape{rows(i), columns(i)};
        in[i] = CastTo(working_dtype(), c_.input(i).View(source * shape.elements(), shape));
      }
      const Matrices out = solve(in);
      for (int i = 0; i < std::ssize(shapes); ++i) {
        const int64_t count = shapes[i].elements();
        CopyElements(CastTo(c_.output_dtype(i), out[i]), 0, c_.output(i), item * count, count);
      }
    }
  });
}

}  // namespace runnel
