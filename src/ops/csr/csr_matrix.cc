// The CSR value, and the ops that make it and take it apart.

#include "ops/csr/csr_matrix.h"

#include <algorithm>
#include <numeric>

#include "kernels/copy.h"
#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

void CheckMatrixShape(const Shape& shape) {
  Require(shape.rank() == 2 || shape.rank() == 3, "a CSR matrix must have rank 2 or 3, but its shape is ",
          shape);
  Require(std::ranges::max(shape.dims()) < INT32_MAX,
          "a CSR matrix's sizes must fit in 32 bits, but they are ", shape);
}

// Where each coordinate lies among the elements of a dense tensor.
std::vector<int64_t> DensePositions(const Shape& shape, const Tensor& indices) {
  CheckMatrixShape(shape);
  Require(indices.rank() == 2 && indices.dim(1) == shape.rank(),
          "indices must have a column for each axis of ", shape, ", but it is ", indices);
  std::vector<int64_t> positions(indices.dim(0));
  const int64_t* index = indices.data<int64_t>();
  for (int64_t& position : positions) {
    for (const int64_t size : shape) {
      Require(*index >= 0 && *index < size, "the index ", *index, " is out of bounds for the shape ", shape);
      position = position * size + *index++;
    }
  }
  return positions;
}

Tensor ValuesAt(const Tensor& x, const std::vector<int64_t>& positions) {
  Tensor picked(x.dtype(), {std::ssize(positions)});
  if (!positions.empty()) GatherRows(x, 1, x.elements(), 1, positions, picked);
  return picked;
}

void FromDense(KernelContext& c) {
  const Tensor& dense = c.input(0);
  SetCsrOutput(c, CsrMatrix::FromEntries(dense.shape(), c.input(1),
                                         ValuesAt(dense, DensePositions(dense.shape(), c.input(1)))));
}

void ToDense(KernelContext& c) {
  const CsrMatrix& matrix = CsrMatrix::In(c.input(0), c.output_dtype(0));
  Tensor& dense = c.SetOutput(0, Tensor::Zeros(matrix.dtype(), matrix.shape()));
  ScatterRows(nullptr, matrix.values(), {}, DensePositions(matrix.shape(), matrix.Indices()), 1, dense);
}

void ToSparseTensor(KernelContext& c) {
  const CsrMatrix& matrix = CsrMatrix::In(c.input(0), c.output_dtype(1));
  c.SetOutput(0, matrix.Indices());
  c.SetOutput(1, matrix.values());
  SetIndexVector(c, 2, matrix.shape().dims());
}

void Components(KernelContext& c) {
  const CsrMatrix& matrix = CsrMatrix::In(c.input(0), c.output_dtype(2));
  const int64_t index = ReadScalarIndex(c.input(1), "index");
  Require(index >= 0 && index < matrix.batch(), "index (", index, ") not in [0, ", matrix.batch(), ")");
  for (int output = 0; const Tensor& part : matrix.Parts(index)) c.SetOutput(output++, part);
}

void CountValues(KernelContext& c) {
  const CsrMatrix& matrix = CsrMatrix::In(c.input(0));
  Dims counts;
  for (int64_t index = 0; index < matrix.batch(); ++index)
    counts.push_back(matrix.Parts(index)[2].elements());
  SetIndexOutput(c, 0, matrix.shape().Sub(0, matrix.shape().rank() - 2), counts);
}

CsrMatrix NoValues(DType dtype, const Shape& shape) {
  return CsrMatrix::FromEntries(shape, Tensor(DType::kInt64, {0, shape.rank()}), Tensor(dtype, {0}));
}

class Zeros : public Kernel {
 public:
  explicit Zeros(const KernelSetup& setup) : dtype_(setup.attrs.Type("type")) {}
  void Run(KernelContext& c) const override {
    SetCsrOutput(c, NoValues(dtype_, WithRank(c.input(0), 1, "dense_shape").ToShape()));
  }

 private:
  DType dtype_;
};

// As the library loads, since a graph's constants are decoded before any op is looked up.
[[gnu::constructor]] void RegisterDecoderOfCsr() {
  RegisterVariantDecoder(std::string(CsrMatrix::kTypeName), CsrMatrix::Decode);
}

}  // namespace

CsrMatrix::CsrMatrix(const Shape& shape, Tensor batch_pointers, Tensor row_pointers, Tensor columns,
                     Tensor values)
    : shape_(shape),
      batch_pointers_(std::move(batch_pointers)),
      row_pointers_(std::move(row_pointers)),
      columns_(std::move(columns)),
      values_(std::move(values)) {
  CheckMatrixShape(shape_);
  WithWideType(dtype(), []<class T>() {});
  const auto points_into = [](std::span<const int32_t> pointers, int64_t count) {
    return pointers.front() == 0 && pointers.back() == count && std::ranges::is_sorted(pointers);
  };
  Require(batch_pointers_.shape() == Shape{batch() + 1} &&
              row_pointers_.shape() == Shape{batch() * (rows() + 1)} && values_.rank() == 1 &&
              columns_.shape() == values_.shape() &&
              points_into(batch_pointers_.span<int32_t>(), values_.elements()),
          "the parts of a CSR matrix of shape ", shape_, " do not fit each other");
  for (int64_t matrix = 0; matrix < batch(); ++matrix) {
    const auto [pointers, places, own] = Parts(matrix);
    Require(points_into(pointers.span<int32_t>(), own.elements()),
            "a CSR matrix's row pointers do not fit its values");
    for (int64_t row = 0; row < rows(); ++row) {
      int64_t last = -1;
      for (int32_t at = pointers.data<int32_t>()[row]; at < pointers.data<int32_t>()[row + 1]; ++at) {
        const int64_t column = places.data<int32_t>()[at];
        Require(std::exchange(last, column) < column && column < this->columns(),
                "a row of a CSR matrix of shape ", shape_, " has the column ", column,
                " twice, out of order or out of bounds");
      }
    }
  }
}

CsrMatrix CsrMatrix::FromEntries(const Shape& shape, const Tensor& indices, const Tensor& values) {
  const std::vector<int64_t> positions = DensePositions(shape, indices);
  Require(values.shape() == Shape{std::ssize(positions)} && positions.size() < INT32_MAX,
          "values must have an element for each of the indices ", indices, ", but it is ", values);
  std::vector<int64_t> order(positions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t entry) { return positions[entry]; });
  const int64_t batch = shape.rank() == 3 ? shape[0] : 1;
  const int64_t rows = shape[shape.rank() - 2];
  Tensor starts = Tensor::Zeros(DType::kInt32, {batch + 1});
  Tensor pointers = Tensor::Zeros(DType::kInt32, {batch * (rows + 1)});
  const std::span<int32_t> by_matrix = starts.mutable_span<int32_t>();
  const std::span<int32_t> by_row = pointers.mutable_span<int32_t>();
  std::vector<int32_t> columns;
  for (const int64_t entry : order) {
    const int64_t row = positions[entry] / shape.back();
    columns.push_back(static_cast<int32_t>(positions[entry] % shape.back()));
    ++by_matrix[row / rows + 1];
    ++by_row[row + row / rows + 1];
  }
  std::partial_sum(by_matrix.begin(), by_matrix.end(), by_matrix.begin());
  for (auto first = by_row.begin(); first != by_row.end(); first += rows + 1)
    std::partial_sum(first, first + rows + 1, first);
  return {shape, starts, pointers, Tensor::Vector(columns), ValuesAt(values, order)};
}

const CsrMatrix& CsrMatrix::In(const Tensor& input, DType dtype) {
  const auto& matrix =
      VariantAs<CsrMatrix>(WithRank(input, 0, "a CSR matrix's variant").scalar<Variant>().get());
  Require(dtype == DType::kInvalid || dtype == matrix.dtype(), "the CSR matrix holds ", matrix.dtype(),
          ", but ", dtype, " is expected");
  return matrix;
}

// TensorFlow's metadata is a struct of a bool, which says that the matrix is valid, and the dtype.
EncodedVariant CsrMatrix::Encode() const {
  return {std::string(kTypeName),
          {1, 0, 0, 0, static_cast<char>(dtype()), 0, 0, 0},
          {Tensor::Vector<int64_t>({shape_.begin(), shape_.end()}), batch_pointers_, row_pointers_, columns_,
           values_}};
}

Variant CsrMatrix::Decode(const EncodedVariant& encoded) {
  const std::vector<Tensor>& parts = encoded.tensors;
  Require(parts.size() == 5, "a CSR matrix has 5 parts, not ", parts.size());
  return std::make_shared<CsrMatrix>(parts[0].ToShape(), parts[1], parts[2], parts[3], parts[4]);
}

Variant CsrMatrix::ZerosLike() const { return std::make_shared<CsrMatrix>(NoValues(dtype(), shape_)); }
Variant CsrMatrix::Plus(const VariantValue& other) const {
  return std::make_shared<CsrMatrix>(Combined(1, VariantAs<CsrMatrix>(&other), 1));
}

std::array<Tensor, 3> CsrMatrix::Parts(int64_t matrix) const {
  const int32_t* const range = batch_pointers_.data<int32_t>() + matrix;
  const Shape count{range[1] - range[0]};
  return {row_pointers_.View(matrix * (rows() + 1), {rows() + 1}), columns_.View(range[0], count),
          values_.View(range[0], count)};
}

Tensor CsrMatrix::Indices() const {
  Tensor indices(DType::kInt64, {values_.elements(), shape_.rank()});
  int64_t* out = indices.mutable_data<int64_t>();
  const int32_t* column = columns_.data<int32_t>();
  for (int64_t matrix = 0; matrix < batch(); ++matrix) {
    const int32_t* const pointers = row_pointers_.data<int32_t>() + matrix * (rows() + 1);
    for (int64_t row = 0; row < rows(); ++row) {
      for (int32_t at = pointers[row]; at < pointers[row + 1]; ++at) {
        if (shape_.rank() == 3) *out++ = matrix;
        *out++ = row;
        *out++ = *column++;
      }
    }
  }
  return indices;
}

void AddCsrMatrixOps(OpRegistry& ops) {
  ops.Add(
      "DenseToCSRSparseMatrix(dense_input: T, indices: int64) -> (sparse_output: variant) where T: type => "
      "{}",
      FromDense);
  ops.Add(
      "SparseTensorToCSRSparseMatrix(indices: int64, values: T, dense_shape: int64) -> (sparse_matrix: "
      "variant) where T: type => {}",
      [](KernelContext& c) {
        SetCsrOutput(c, CsrMatrix::FromEntries(WithRank(c.input(2), 1, "dense_shape").ToShape(), c.input(0),
                                               c.input(1)));
      });
  ops.Add<Zeros>("SparseMatrixZeros(dense_shape: int64) -> (sparse_matrix: variant) where type: type => {}");
  ops.Add("CSRSparseMatrixToDense(sparse_input: variant) -> (dense_output: type) where type: type => {...}",
          ToDense);
  ops.Add(
      "CSRSparseMatrixToSparseTensor(sparse_matrix: variant) -> (indices: int64, values: type, dense_shape: "
      "int64) where type: type => {? ?} {?}",
      ToSparseTensor);
  ops.Add(
      "CSRSparseMatrixComponents(csr_sparse_matrix: variant, index: int32) -> (row_ptrs: int32, col_inds: "
      "int32, values: type) where type: type => {?}",
      Components);
  ops.Add("SparseMatrixNNZ(sparse_matrix: variant) -> (nnz: int32) => {...}", CountValues);
}

}  // namespace runnel
