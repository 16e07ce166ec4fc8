#include "ops/io/feature_tensors.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/cast.h"

namespace runnel {
namespace {

int64_t Present(int64_t count) { return std::max<int64_t>(count, 0); }

int64_t Longest(const std::vector<int64_t>& counts) {
  return counts.empty() ? 0 : Present(*std::max_element(counts.begin(), counts.end()));
}

// `index` is that of the record, or of the step in a feature list.
[[noreturn]] void ThrowWrongCount(const FeatureColumn& column, int64_t row, int64_t index,
                                  std::string_view fault) {
  const DType dtype = column.values.dtype();
  throw InvalidArgument(RecordName(column.names, row), ", Key: ", column.key, ", Index: ", index,
                        ".  Number of ", dtype == DType::kString ? "bytes" : Cat(dtype), " values ", fault);
}

std::string Unexpected(int64_t count, const Shape& shape) {
  return Cat("!= expected.  values size: ", count, " but output shape: ", shape);
}

Tensor FixedLength(const FeatureColumn& column, Shape batch, const Shape& shape, const Tensor& fallback) {
  Require(fallback.elements() == 0 || fallback.shape() == shape, "the default of feature '", column.key,
          "' has shape ", fallback.shape(), ", not ", shape);
  const int64_t rows = batch.elements();
  const int64_t size = shape.elements();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t count = column.counts[row];
    if (count == FeatureColumn::kAbsent && fallback.elements() == 0) {
      throw InvalidArgument(RecordName(column.names, row), ", Feature: ", column.key,
                            " (data type: ", column.values.dtype(),
                            ") is required but could not be found; add it, or give it a default");
    }
    if (count != FeatureColumn::kAbsent && count != size)
      ThrowWrongCount(column, row, row, Unexpected(count, shape));
  }
  batch.Append(shape);
  if (column.values.elements() == batch.elements()) return column.values.Reshaped(batch);
  Tensor result(column.values.dtype(), batch);
  for (int64_t row = 0, next = 0; row < rows; next += Present(column.counts[row++])) {
    const bool absent = column.counts[row] == FeatureColumn::kAbsent;
    CopyElements(absent ? fallback : column.values, absent ? 0 : next, result, row * size, size);
  }
  return result;
}

// Each record holds any number of blocks of `block` shape, and is padded to the longest.
Tensor VariableLength(const FeatureColumn& column, Shape batch, const Shape& block, const Tensor& padding) {
  Require(padding.elements() == 1, "the padding of feature '", column.key, "' must be a single value, not ",
          padding.shape());
  const int64_t rows = batch.elements();
  const int64_t stride = std::max<int64_t>(block.elements(), 1);
  const int64_t width = Longest(column.counts);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t count = Present(column.counts[row]);
    if (count % stride != 0 || (count > 0 && block.elements() == 0))
      ThrowWrongCount(
          column, row, row,
          Cat("is not a multiple of stride length. It has ", count, " for blocks of shape ", block));
  }
  batch.Append(width / stride);
  batch.Append(block);
  Tensor result(column.values.dtype(), batch);
  for (int64_t row = 0, next = 0; row < rows; next += Present(column.counts[row++])) {
    const int64_t count = Present(column.counts[row]);
    CopyElements(column.values, next, result, row * width, count);
    for (int64_t i = count; i < width; ++i) CopyElements(padding, 0, result, row * width + i, 1);
  }
  return result;
}

}  // namespace

Tensor SparseIndices(const FeatureColumn& column, const Shape& batch) {
  Tensor indices(DType::kInt64, {column.values.elements(), batch.rank() + (column.is_list ? 2 : 1)});
  int64_t* out = indices.mutable_data<int64_t>();
  const int64_t* count = column.counts.data();
  for (int64_t row = 0; row < batch.elements(); ++row) {
    for (int64_t step = 0; step < (column.is_list ? column.steps[row] : 1); ++step, ++count) {
      for (int64_t i = 0; i < *count; ++i) {
        if (batch.rank() == 1) *out++ = row;
        if (column.is_list) *out++ = step;
        *out++ = i;
      }
    }
  }
  return indices;
}

Tensor SparseShape(const FeatureColumn& column, const Shape& batch) {
  std::vector<int64_t> sizes(batch.begin(), batch.end());
  if (column.is_list) sizes.push_back(Longest(column.steps));
  sizes.push_back(Longest(column.counts));
  return Tensor::Vector(sizes);
}

Tensor DenseFeature(const FeatureColumn& column, const Shape& batch, const PartialShape& shape,
                    const Tensor& fallback) {
  if (shape.dims.empty() || shape.dims[0] >= 0) return FixedLength(column, batch, shape.ToShape(), fallback);
  return VariableLength(column, batch, Shape(std::span(shape.dims).subspan(1)), fallback);
}

Tensor DenseFeatureList(const FeatureColumn& column, const Shape& batch, const Shape& shape) {
  const int64_t size = shape.elements();
  const int64_t* count = column.counts.data();
  for (int64_t row = 0; row < batch.elements(); ++row) {
    for (int64_t step = 0; step < column.steps[row]; ++step, ++count) {
      if (Present(*count) != size) ThrowWrongCount(column, row, step, Unexpected(Present(*count), shape));
    }
  }
  const int64_t longest = Longest(column.steps);
  Shape whole = batch;
  whole.Append(longest);
  whole.Append(shape);
  Tensor result = Tensor::Zeros(column.values.dtype(), whole);
  for (int64_t row = 0, next = 0; row < batch.elements(); next += size * Present(column.steps[row++])) {
    CopyElements(column.values, next, result, row * longest * size, size * Present(column.steps[row]));
  }
  return result;
}

Tensor RowSplits(const std::vector<int64_t>& counts, DType dtype) {
  std::vector<int64_t> splits{0};
  for (const int64_t count : counts) splits.push_back(splits.back() + Present(count));
  Require(dtype == DType::kInt64 || (dtype == DType::kInt32 && splits.back() <= INT32_MAX),
          "row splits cannot be ", dtype, "; ask for int64");
  return CastTo(dtype, Tensor::Vector(splits));
}

Tensor Lengths(const std::vector<int64_t>& counts, const Shape& batch) {
  Tensor lengths(DType::kInt64, batch);
  std::transform(counts.begin(), counts.end(), lengths.mutable_data<int64_t>(), Present);
  return lengths;
}

}  // namespace runnel
