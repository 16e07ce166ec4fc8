#include <algorithm>
#include <numeric>

#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// One ragged dimension: each item's row, which never decreases.
struct Partition {
  static Partition OfSplits(const Dims& splits, int64_t rows, int64_t items) {
    Require(std::ssize(splits) == rows + 1 && splits.front() == 0 && splits.back() == items &&
                std::is_sorted(splits.begin(), splits.end()),
            "Invalid row splits: they must be ", rows + 1, " sorted values from 0 to ", items);
    Partition partition;
    for (int64_t row = 0; row < rows; ++row) partition.row_of.resize(splits[row + 1], row);
    return partition;
  }

  static Partition OfRowIds(Dims ids, int64_t rows, int64_t items) {
    Require(std::ssize(ids) == items && std::is_sorted(ids.begin(), ids.end()) &&
                (ids.empty() || (ids.front() >= 0 && ids.back() < rows)),
            "Invalid value row ids: they must be ", items, " sorted values in [0, ", rows, ")");
    return {std::move(ids)};
  }

  // Each item's position within its row.
  Dims Columns() const {
    Dims columns(row_of.size());
    for (size_t i = 1; i < columns.size(); ++i)
      columns[i] = row_of[i] == row_of[i - 1] ? columns[i - 1] + 1 : 0;
    return columns;
  }

  Dims row_of;
};

class RaggedTensorToTensor : public Kernel {
 public:
  explicit RaggedTensorToTensor(const KernelSetup& setup) {
    const std::vector<std::string>& kinds = setup.attrs.Strings("row_partition_types");
    Require(kinds.size() + kPartitions == setup.input_types.size(),
            "row_partition_types must have one entry for each partition tensor");
    has_row_count_ = !kinds.empty() && kinds[0] == "FIRST_DIM_SIZE";
    for (size_t i = has_row_count_ ? 1 : 0; i < kinds.size(); ++i) {
      is_splits_.push_back(kinds[i] == "ROW_SPLITS");
      Require(is_splits_.back() || (kinds[i] == "VALUE_ROWIDS" && i > 0), "partition ", i, " cannot be '",
              kinds[i], "'; use ROW_SPLITS, or FIRST_DIM_SIZE and then VALUE_ROWIDS");
    }
    Require(!is_splits_.empty(), "there must be at least one row partition");
  }

  void Run(KernelContext& c) const override {
    const Tensor& values = WithRankAtLeast(c.input(1), 1, "values");
    Dims dims = RequestedSizes(c.input(0), values.shape());
    int64_t rows =
        has_row_count_ ? ReadScalarIndex(c.input(kPartitions), "the first dimension") : RowsOf(c, 0);
    Require(rows >= 0, "the first dimension must not be negative, but it is ", rows);
    if (dims[0] < 0) dims[0] = rows;
    // Where each item of the current level goes, or -1 if it is cut off.
    Dims targets;
    for (int level = 0; level < levels(); ++level) {
      const int64_t items = level + 1 < levels() ? ItemsOf(c, level) : values.dim(0);
      Dims given = ReadIndices(PartitionInput(c, level));
      const Partition partition = is_splits_[level] ? Partition::OfSplits(given, rows, items)
                                                    : Partition::OfRowIds(std::move(given), rows, items);
      Dims columns = partition.Columns();
      int64_t& width = dims[level + 1];
      if (width < 0) width = columns.empty() ? 0 : *std::max_element(columns.begin(), columns.end()) + 1;
      for (int64_t i = 0; i < items; ++i) {
        const int64_t row = partition.row_of[i];
        const int64_t parent = level > 0 ? targets[row] : row < dims[0] ? row : -1;
        columns[i] = parent >= 0 && columns[i] < width ? parent * width + columns[i] : -1;
      }
      targets = std::move(columns);
      rows = items;
    }
    const Tensor& padding = c.input(2);
    Require(padding.rank() < values.rank(), "default_value of shape ", padding.shape(),
            " must have a lower rank than the values, ", values.shape());
    Tensor& dense = c.Allocate(0, Shape(dims));
    WriteRegion(padding, {dense.shape(), DenseLayout(dims)}, dense);
    ScatterRows(nullptr, values, {}, targets, values.shape().Product(1, values.rank()), dense);
  }

 private:
  static constexpr int kPartitions = 3;

  int levels() const { return static_cast<int>(is_splits_.size()); }
  const Tensor& PartitionInput(const KernelContext& c, int level) const {
    return WithRank(c.input(kPartitions + (has_row_count_ ? 1 : 0) + level), 1, "a row partition");
  }
  int64_t RowsOf(const KernelContext& c, int level) const { return PartitionInput(c, level).elements() - 1; }

  // The number of rows of the next level. Row ids do not state it, and so the splits above them do.
  int64_t ItemsOf(const KernelContext& c, int level) const {
    const Tensor& partition = PartitionInput(c, level);
    if (!is_splits_[level]) return partition.elements();
    if (is_splits_[level + 1]) return RowsOf(c, level + 1);
    return partition.elements() == 0 ? 0 : ReadIndices(partition).back();
  }

  // The sizes of the ragged dimensions may be left at -1.
  Dims RequestedSizes(const Tensor& shape, const Shape& values) const {
    const int rank = levels() + values.rank();
    Dims dims = shape.rank() == 0 && shape.ToInt() == -1 ? Dims(rank, -1) : ReadIndexVector(shape, "shape");
    Require(std::ssize(dims) == rank, "shape ", dims, " must have the ragged tensor's rank, ", rank);
    for (int axis = 1; axis < values.rank(); ++axis) {
      int64_t& size = dims[levels() + axis];
      Require(size < 0 || size == values[axis], "shape ", dims, " is incompatible with values of shape ",
              values);
      size = values[axis];
    }
    return dims;
  }

  bool has_row_count_;
  std::vector<bool> is_splits_;
};

void RaggedTensorToSparse(KernelContext& c) {
  const int levels = c.num_inputs() - 1;
  Require(levels > 0, "there must be at least one vector of splits");
  const Tensor& values = WithRankAtLeast(c.input(levels), 1, "rt_dense_values");
  const auto rows_of = [&](int level) {
    return level == levels ? values.dim(0) : WithRank(c.input(level), 1, "the splits").elements() - 1;
  };
  Require(rows_of(0) >= 0, "Invalid row splits: they must not be empty");
  Dims dims = {rows_of(0)};
  std::vector<Partition> partitions;
  std::vector<Dims> columns;
  for (int level = 0; level < levels; ++level) {
    partitions.push_back(
        Partition::OfSplits(ReadIndices(c.input(level)), rows_of(level), rows_of(level + 1)));
    const Dims& own = columns.emplace_back(partitions.back().Columns());
    dims.push_back(own.empty() ? 0 : *std::max_element(own.begin(), own.end()) + 1);
  }
  dims.insert(dims.end(), values.shape().begin() + 1, values.shape().end());

  const int64_t rank = std::ssize(dims);
  int64_t* position = c.Allocate(0, {values.elements(), rank}).mutable_data<int64_t>();
  for (int64_t element = 0; element < values.elements(); ++element, position += rank) {
    int64_t item = element;
    for (int64_t axis = rank - 1; axis > levels; item /= dims[axis--]) position[axis] = item % dims[axis];
    for (int level = levels - 1; level >= 0; --level) {
      position[level + 1] = columns[level][item];
      item = partitions[level].row_of[item];
    }
    position[0] = item;
  }
  c.SetOutput(1, values.Reshaped({values.elements()}));
  SetIndexVector(c, 2, dims);
}

}  // namespace

void AddRaggedOps(OpRegistry& ops) {
  ops.Add(
      "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK * Tsplits, rt_dense_values: T) "
      "-> (sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64) where RAGGED_RANK: int, "
      "T: type, Tsplits: type = int64 => {? ?} {?}",
      RaggedTensorToSparse);
  ops.Add<RaggedTensorToTensor>(
      "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, "
      "row_partition_tensors: num_row_partition_tensors * Tindex) -> (result: T) where T: type, "
      "Tindex: type, Tshape: type, num_row_partition_tensors: int, row_partition_types: list(string) "
      "=> {...}");
}

}  // namespace runnel
