// Sums, products and factors of CSR matrices.

#include <Eigen/OrderingMethods>
#include <Eigen/SparseCholesky>
#include <algorithm>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/csr/csr_matrix.h"
#include "ops/math/elementwise_op.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// How a product takes one of its matrices.
struct Flip {
  Flip(bool transposes, bool conjugates) : transposes(transposes), conjugates(conjugates) {}
  Flip(const Attrs& attrs, const std::string& side)
      : Flip(attrs.Bool("transpose_" + side) || attrs.Bool("adjoint_" + side),
             attrs.Bool("adjoint_" + side)) {
    Require(!attrs.Bool("transpose_" + side) || !conjugates, "Only one of adjoint_", side, " and transpose_",
            side, " may be true.");
  }

  Shape Of(Shape shape) const {
    if (!transposes) return shape;
    shape.Insert(shape.rank() - 2, shape.back());
    shape.Erase(shape.rank() - 1);
    return shape;
  }
  template <class T>
  SparseRows<T> Of(SparseRows<T> matrix) const {
    if (conjugates)
      std::transform(matrix.valuePtr(), matrix.valuePtr() + matrix.nonZeros(), matrix.valuePtr(),
                     Conjugate<T>);
    return transposes ? SparseRows<T>(matrix.transpose()) : matrix;
  }
  template <class T>
  Tensor OfDense(const Tensor& matrices) const {
    Dims order = matrices.rank() == 2 ? Dims{0, 1} : Dims{0, 1, 2};
    if (transposes) std::swap(order.back(), order[order.size() - 2]);
    Tensor result = Transposed(CastTo(kDTypeOf<T>, matrices), order);
    if (!conjugates) return result;
    result = result.Clone();
    std::ranges::transform(result.span<T>(), result.mutable_data<T>(), Conjugate<T>);
    return result;
  }

  bool transposes;
  bool conjugates;
};

// A batch of one matrix serves for any.
Shape ProductShape(const Shape& a, const Shape& b) {
  Require(a.rank() == b.rank(), "Ranks of a and b must match, saw: ", a.rank(), " vs. ", b.rank());
  Require(a.rank() == 2 || a[0] == b[0] || a[0] == 1 || b[0] == 1, "Batch sizes of A and B do not agree: ", a,
          " vs. ", b);
  Require(a.back() == b[b.rank() - 2], "Inner product dimensions of A and B do not agree. Shapes are: ", a,
          " vs. ", b);
  Shape shape = a;
  if (a.rank() == 3 && a[0] == 1) shape.Set(0, b[0]);
  shape.Set(a.rank() - 1, b.back());
  return shape;
}

// make<T>(index) gives each matrix of the result.
template <class Make>
CsrMatrix EachMatrix(DType dtype, const Shape& shape, const Make& make) {
  return WithWideType(dtype, [&]<class T>() {
    std::vector<SparseRows<T>> matrices;
    for (int64_t index = 0; index < shape.Product(0, shape.rank() - 2); ++index)
      matrices.push_back(make.template operator()<T>(index));
    return CsrMatrix::Of(dtype, shape, std::move(matrices));
  });
}

class CsrProduct : public Kernel {
 public:
  explicit CsrProduct(const KernelSetup& setup) : a_(setup.attrs, "a"), b_(setup.attrs, "b") {}

 protected:
  const Flip a_, b_;
};

class TimesDense : public CsrProduct {
 public:
  explicit TimesDense(const KernelSetup& setup)
      : CsrProduct(setup),
        output_(setup.attrs.Bool("transpose_output"), setup.attrs.Bool("conjugate_output")) {}

  void Run(KernelContext& c) const override {
    const CsrMatrix& a = CsrMatrix::In(c.input(0), c.output_dtype(0));
    const Shape shape = ProductShape(a_.Of(a.shape()), b_.Of(WithRankAtLeast(c.input(1), 2, "b").shape()));
    WithWideType(a.dtype(), [&]<class T>() {
      const Tensor b = b_.OfDense<T>(c.input(1));
      Tensor product = Tensor::Zeros(kDTypeOf<T>, shape);
      const int64_t width = shape.back();
      T* out = product.mutable_data<T>();
      for (int64_t index = 0; product.elements() > 0 && index < shape.Product(0, shape.rank() - 2); ++index) {
        const SparseRows<T> left = a_.Of(a.Matrix<T>(index % a.batch()));
        const T* const right = b.data<T>() + index % b.shape().Product(0, b.rank() - 2) * left.cols() * width;
        for (int64_t row = 0; row < left.rows(); ++row, out += width) {
          for (typename SparseRows<T>::InnerIterator entry(left, row); entry; ++entry) {
            for (int64_t i = 0; i < width; ++i) out[i] += entry.value() * right[entry.col() * width + i];
          }
        }
      }
      c.SetOutput(0, CastTo(a.dtype(), output_.OfDense<T>(product)));
    });
  }

 private:
  Flip output_;
};

class TimesSparse : public CsrProduct {
 public:
  using CsrProduct::CsrProduct;

  void Run(KernelContext& c) const override {
    const CsrMatrix& a = CsrMatrix::In(c.input(0));
    const CsrMatrix& b = CsrMatrix::In(c.input(1), a.dtype());
    SetCsrOutput(
        c,
        EachMatrix(a.dtype(), ProductShape(a_.Of(a.shape()), b_.Of(b.shape())), [&]<class T>(int64_t index) {
          return SparseRows<T>(a_.Of(a.Matrix<T>(index % a.batch())) * b_.Of(b.Matrix<T>(index % b.batch())));
        }));
  }
};

class CsrTranspose : public Kernel {
 public:
  explicit CsrTranspose(const KernelSetup& setup) : flip_(true, setup.attrs.Bool("conjugate")) {}

  void Run(KernelContext& c) const override {
    const CsrMatrix& a = CsrMatrix::In(c.input(0));
    SetCsrOutput(c, EachMatrix(a.dtype(), flip_.Of(a.shape()),
                               [&]<class T>(int64_t index) { return flip_.Of(a.Matrix<T>(index)); }));
  }

 private:
  Flip flip_;
};

void WeightedSum(KernelContext& c) {
  const auto weight = [&](int input, const char* name) {
    return CastTo(DType::kComplex128, WithRank(c.input(input), 0, name)).scalar<Complex128>();
  };
  SetCsrOutput(c, CsrMatrix::In(c.input(0), c.input(2).dtype())
                      .Combined(weight(2, "alpha"), CsrMatrix::In(c.input(1)), weight(3, "beta")));
}

const CsrMatrix& SquareInput(const KernelContext& c) {
  const CsrMatrix& a = CsrMatrix::In(c.input(0));
  Require(a.rows() == a.columns(), "sparse matrix must be square; got: ", a.rows(), " != ", a.columns());
  return a;
}

using Permutation = Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int32_t>;

// An order of approximately minimum degree, in which a Cholesky factor stays sparse.
void OrderForFactoring(KernelContext& c) {
  const CsrMatrix& a = SquareInput(c);
  Tensor ones(DType::kDouble, a.values().shape());
  FillWith(Tensor::Scalar(1.0), ones);
  const CsrMatrix pattern = a.WithValues(ones);
  int32_t* out = c.Allocate(0, a.shape().Sub(0, a.shape().rank() - 1)).mutable_data<int32_t>();
  for (int64_t index = 0; a.rows() > 0 && index < a.batch(); ++index) {
    Permutation order;
    const Eigen::SparseMatrix<double> by_columns = pattern.Matrix<double>(index);
    Eigen::AMDOrdering<int32_t>()(by_columns.selfadjointView<Eigen::Lower>(), order);
    out = std::copy_n(order.indices().data(), a.rows(), out);
  }
}

// Of the matrix whose lower triangle is given, with its rows and columns taken in the given order.
void Factor(KernelContext& c) {
  const CsrMatrix& a = SquareInput(c);
  Require(c.input(1).shape() == a.shape().Sub(0, a.shape().rank() - 1),
          "permutation must have an element for each row of ", a.shape(), ", but it is ", c.input(1));
  SetCsrOutput(
      c, EachMatrix(a.dtype(), a.shape(), [&]<class T>(int64_t index) {
        std::vector<int32_t> place(a.rows(), -1);
        for (int32_t row = 0;
             const int32_t source : c.input(1).span<int32_t>().subspan(index * a.rows(), a.rows())) {
          Require(source >= 0 && source < a.rows() && place[source] < 0,
                  "permutation must hold each row's number once");
          place[source] = row++;
        }
        const SparseRows<T> given = a.Matrix<T>(index);
        std::vector<Eigen::Triplet<T>> upper;
        for (int64_t row = 0; row < a.rows(); ++row) {
          for (typename SparseRows<T>::InnerIterator entry(given, row); entry && entry.col() <= row;
               ++entry) {
            const auto [near, far] = std::minmax(place[row], place[entry.col()]);
            upper.emplace_back(near, far, near == place[row] ? entry.value() : Conjugate(entry.value()));
          }
        }
        if (a.rows() == 0) return given;
        Eigen::SparseMatrix<T> permuted(a.rows(), a.rows());
        permuted.setFromTriplets(upper.begin(), upper.end());
        const Eigen::SimplicialLLT<Eigen::SparseMatrix<T>, Eigen::Upper, Eigen::NaturalOrdering<int32_t>>
            factors(permuted);
        Require(factors.info() == Eigen::Success, "Sparse Cholesky factorization failed for batch index ",
                index, ". The input might not be valid.");
        return SparseRows<T>(factors.matrixL().nestedExpression());
      }));
}

}  // namespace

CsrMatrix CsrMatrix::Combined(Complex128 alpha, const CsrMatrix& other, Complex128 beta) const {
  Require(shape() == other.shape() && dtype() == other.dtype(), "the CSR matrices ", dtype(), shape(),
          " and ", other.dtype(), other.shape(), " cannot be added");
  return EachMatrix(dtype(), shape(), [&]<class T>(int64_t index) {
    const auto weight = [](Complex128 value) {
      return CastTo(kDTypeOf<T>, Tensor::Scalar(value)).template scalar<T>();
    };
    return SparseRows<T>(weight(alpha) * Matrix<T>(index) + weight(beta) * other.Matrix<T>(index));
  });
}

void AddCsrAlgebraOps(OpRegistry& ops) {
  constexpr std::string_view kFlips =
      "transpose_a: bool = false, transpose_b: bool = false, adjoint_a: bool = false, adjoint_b: bool = "
      "false";
  ops.Add<TimesDense>(Cat("SparseMatrixMatMul(a: variant, b: T) -> (output: T) where T: type, ", kFlips,
                          ", transpose_output: bool = false, conjugate_output: bool = false => {?b}"));
  ops.Add<TimesSparse>(
      Cat("SparseMatrixSparseMatMul(a: variant, b: variant) -> (c: variant) where type: type, ", kFlips,
          " => {}"));
  ops.Add<CsrTranspose>(
      "SparseMatrixTranspose(input: variant) -> (output: variant) where conjugate: bool = false, type: type "
      "=> {}");
  ops.Add("SparseMatrixAdd(a: variant, b: variant, alpha: T, beta: T) -> (c: variant) where T: type => {}",
          WeightedSum);
  ops.Add("SparseMatrixOrderingAMD(input: variant) -> (output: int32) => {...}", OrderForFactoring);
  ops.Add(
      "SparseMatrixSparseCholesky(input: variant, permutation: int32) -> (output: variant) where type: type "
      "=> {}",
      Factor);
}

}  // namespace runnel
