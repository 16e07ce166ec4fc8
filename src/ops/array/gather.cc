#include "ops/array/gather.h"

#include <algorithm>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class GatherV2 : public Kernel {
 public:
  explicit GatherV2(const KernelSetup& setup) : batch_dims_(setup.attrs.Int("batch_dims")) {}

  void Run(KernelContext& c) const override {
    c.SetOutput(0, Gather(c.input(0), c.input(1), ReadScalarIndex(c.input(2), "axis"), batch_dims_));
  }

 private:
  int64_t batch_dims_;
};

class GatherNdKernel : public Kernel {
 public:
  explicit GatherNdKernel(const KernelSetup& setup) : policy_(ReadBadIndicesPolicy(setup.attrs)) {}

  void Run(KernelContext& c) const override { c.SetOutput(0, GatherNd(c.input(0), c.input(1), policy_)); }

 private:
  BadIndices policy_;
};

}  // namespace

BadIndices ReadBadIndicesPolicy(const Attrs& attrs) {
  const bool ignores = attrs.Choice("bad_indices_policy", {"IGNORE", "", "DEFAULT", "ERROR"}) == 0;
  return ignores ? BadIndices::kIgnore : BadIndices::kThrow;
}

Dims RowsAt(const Tensor& indices, const Shape& shape, std::string_view shape_name, BadIndices policy) {
  const int64_t depth = indices.shape().back();
  const Shape batch = indices.shape().Sub(0, indices.rank() - 1);
  const Dims coordinates = ReadIndices(indices);
  Dims rows(batch.elements());
  for (int64_t i = 0; i < batch.elements(); ++i) {
    const std::span<const int64_t> position(coordinates.data() + i * depth, depth);
    for (int axis = 0; axis < depth && rows[i] >= 0; ++axis) {
      const bool is_inside = position[axis] >= 0 && position[axis] < shape[axis];
      rows[i] = is_inside ? rows[i] * shape[axis] + position[axis] : -1;
    }
    if (rows[i] < 0 && policy == BadIndices::kThrow) {
      throw InvalidArgument("indices", PositionIn(batch, i), " = ", position, " does not index into ",
                            shape_name, " ", shape);
    }
  }
  return rows;
}

Tensor Gather(const Tensor& params, const Tensor& indices, int64_t axis, int64_t batch_dims) {
  const Shape& shape = WithRankAtLeast(params, 1, "params").shape();
  Require(axis >= -shape.rank() && axis < shape.rank(), "Shape must be at least rank ",
          axis < 0 ? 0 - static_cast<uint64_t>(axis) : static_cast<uint64_t>(axis) + 1, " but is rank ",
          shape.rank(), ", so axis ", axis, " is out of range");
  const int along = NormalizeAxis(axis, shape.rank());
  Require(batch_dims >= -indices.rank() && batch_dims <= indices.rank(), "Expected batch_dims in the range [",
          -indices.rank(), ", ", indices.rank(), "], but got ", batch_dims);
  const int batch_rank = static_cast<int>(batch_dims < 0 ? batch_dims + indices.rank() : batch_dims);
  Require(batch_rank <= along, "batch_dims (", batch_rank, ") must be less than or equal to axis (", along,
          ")");
  Require(std::equal(shape.begin(), shape.begin() + batch_rank, indices.shape().begin()), "params ", shape,
          " and indices ", indices.shape(), " must be equal in their first ", batch_rank, " dimensions");

  Dims dims(shape.begin(), shape.begin() + along);
  dims.insert(dims.end(), indices.shape().begin() + batch_rank, indices.shape().end());
  dims.insert(dims.end(), shape.begin() + along + 1, shape.end());
  Tensor result(params.dtype(), Shape(dims));
  if (result.elements() == 0) return result;

  const Dims rows = ReadIndices(indices);
  CheckIndices(rows, indices.shape(), shape[along], "indices");
  const int64_t blocks = shape.Product(0, along);
  const int64_t length = shape.Product(along + 1, shape.rank());
  if (batch_rank == 0) {
    GatherRows(params, blocks, shape[along], length, rows, result);
    return result;
  }
  const int64_t blocks_per_batch = shape.Product(batch_rank, along);
  const int64_t rows_per_batch = indices.shape().Product(batch_rank, indices.rank());
  Dims all_rows;
  all_rows.reserve(blocks * rows_per_batch);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t* own = rows.data() + block / blocks_per_batch * rows_per_batch;
    for (int64_t i = 0; i < rows_per_batch; ++i) all_rows.push_back(block * shape[along] + own[i]);
  }
  GatherRows(params, 1, blocks * shape[along], length, all_rows, result);
  return result;
}

Tensor GatherNd(const Tensor& params, const Tensor& indices, BadIndices policy) {
  WithRankAtLeast(params, 1, "params");
  const int64_t depth = WithRankAtLeast(indices, 1, "indices").shape().back();
  Require(depth <= params.rank(), "index innermost dimension length must be <= params rank; saw: ", depth,
          " vs. ", params.rank());
  const Shape shape = JoinShapes(indices.shape().Sub(0, indices.rank() - 1), params.shape(), depth);
  Tensor result(params.dtype(), shape);
  if (shape.elements() == 0 && depth == 0) return result;
  Require(params.elements() > 0 || shape.elements() == 0,
          "Requested more than 0 entries, but params is empty, of shape ", params.shape());
  const Dims rows = RowsAt(indices, params.shape(), "param shape", policy);
  const int64_t length = params.shape().Product(depth, params.rank());
  if (std::find(rows.begin(), rows.end(), -1) == rows.end()) {
    GatherRows(params, 1, params.shape().Product(0, depth), length, rows, result);
    return result;
  }
  result = Tensor::Zeros(params.dtype(), shape);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] >= 0) CopyElements(params, rows[i] * length, result, i * length, length);
  }
  return result;
}

void AddGatherOps(OpRegistry& ops) {
  ops.Add(
      "Gather(params: Tparams, indices: Tindices) -> (output: Tparams) where validate_indices: bool = true, "
      "Tparams: type, Tindices: type => {b a[1:]}",
      [](KernelContext& c) { c.SetOutput(0, Gather(c.input(0), c.input(1), 0, 0)); });
  ops.Add<GatherV2>(
      "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> (output: Tparams) "
      "where batch_dims: int = 0, Tparams: type, Tindices: type, Taxis: type",
      shapes::Gather);
  ops.Add<GatherNdKernel>(
      "GatherNd(params: Tparams, indices: Tindices) -> (output: Tparams) where Tparams: type, "
      "Tindices: type, bad_indices_policy: string = ''",
      shapes::GatherNd);
}

}  // namespace runnel
