#pragma once

#include <Eigen/SparseCore>
#include <vector>

#include "kernels/cast.h"
#include "ops/state/containers.h"
#include "tensor/complex.h"

namespace runnel {

template <class T>
using SparseRows = Eigen::SparseMatrix<T, Eigen::RowMajor, int32_t>;

// A matrix or a batch of matrices in compressed sparse rows, with the parts that TensorFlow's has. It is
// valid from its construction on, and never changes.
class CsrMatrix : public VariantValue {
 public:
  static constexpr std::string_view kTypeName = "tensorflow::CSRSparseMatrix";
  static Variant Decode(const EncodedVariant& encoded);

  // Each matrix's row pointers count from its own first value. Throws INVALID_ARGUMENT if the parts disagree.
  CsrMatrix(const Shape& shape, Tensor batch_pointers, Tensor row_pointers, Tensor columns, Tensor values);
  // From the coordinates of the values, in any order. None may be repeated.
  static CsrMatrix FromEntries(const Shape& shape, const Tensor& indices, const Tensor& values);
  // Of a rank of 2 or 3.
  template <class T>
  static CsrMatrix Of(DType dtype, const Shape& shape, std::vector<SparseRows<T>> matrices);
  static const CsrMatrix& In(const Tensor& input, DType dtype = DType::kInvalid);

  EncodedVariant Encode() const override;
  Variant ZerosLike() const override;
  Variant Plus(const VariantValue& other) const override;

  const Shape& shape() const { return shape_; }
  DType dtype() const { return values_.dtype(); }
  int64_t batch() const { return shape_.rank() == 3 ? shape_[0] : 1; }
  int64_t rows() const { return shape_[shape_.rank() - 2]; }
  int64_t columns() const { return shape_.back(); }
  const Tensor& values() const { return values_; }

  // One matrix's row pointers, columns and values.
  std::array<Tensor, 3> Parts(int64_t matrix) const;
  // The coordinates of every value.
  Tensor Indices() const;
  CsrMatrix WithValues(Tensor values) const {
    return {shape_, batch_pointers_, row_pointers_, columns_, std::move(values)};
  }
  // alpha * this + beta * other.
  CsrMatrix Combined(Complex128 alpha, const CsrMatrix& other, Complex128 beta) const;

  // T is double or Complex128, as WithWideType chooses.
  template <class T>
  SparseRows<T> Matrix(int64_t matrix) const;

 private:
  Shape shape_;
  Tensor batch_pointers_;
  Tensor row_pointers_;
  Tensor columns_;
  Tensor values_;
};

// Eigen is slow to compile, so it works in two types only.
template <class Body>
auto WithWideType(DType dtype, const Body& body) {
  const bool is_complex =
      Dispatch<Join<NativeFloatTypes, ComplexTypes>>(dtype, []<class T>() { return kIsComplex<T>; });
  return is_complex ? body.template operator()<Complex128>() : body.template operator()<double>();
}

inline void SetCsrOutput(KernelContext& c, CsrMatrix matrix) {
  c.SetOutput(0, Tensor::Scalar<Variant>(std::make_shared<CsrMatrix>(std::move(matrix))));
}

template <class T>
SparseRows<T> CsrMatrix::Matrix(int64_t matrix) const {
  const auto [pointers, places, values] = Parts(matrix);
  const Tensor wide = CastTo(kDTypeOf<T>, values);
  return Eigen::Map<const SparseRows<T>>(rows(), columns(), wide.elements(), pointers.data<int32_t>(),
                                         places.data<int32_t>(), wide.data<T>());
}

template <class T>
CsrMatrix CsrMatrix::Of(DType dtype, const Shape& shape, std::vector<SparseRows<T>> matrices) {
  std::vector<int32_t> starts = {0}, pointers, places;
  std::vector<T> values;
  for (SparseRows<T>& matrix : matrices) {
    matrix.makeCompressed();
    pointers.insert(pointers.end(), matrix.outerIndexPtr(), matrix.outerIndexPtr() + matrix.rows() + 1);
    places.insert(places.end(), matrix.innerIndexPtr(), matrix.innerIndexPtr() + matrix.nonZeros());
    values.insert(values.end(), matrix.valuePtr(), matrix.valuePtr() + matrix.nonZeros());
    starts.push_back(static_cast<int32_t>(values.size()));
  }
  return {shape, Tensor::Vector(starts), Tensor::Vector(pointers), Tensor::Vector(places),
          CastTo(dtype, Tensor::Vector(values))};
}

}  // namespace runnel
