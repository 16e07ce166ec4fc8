// Feature crosses: for each row, every way to take one value from each column.

#include <algorithm>
#include <optional>

#include "base/memory_limit.h"
#include "ops/sparse/entries.h"
#include "ops/text/hashes.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Column {
  static Column OfDense(const Tensor& x) { return {WithRank(x, 2, "a dense input").dim(0), x, false, {}}; }

  static Column OfSparse(const SparseEntries& x) {
    Require(x.shape.size() == 2, "a sparse input must be a matrix, but has shape ", x.shape);
    Dims rows;
    for (int64_t i = 0; i < x.indices.count; ++i) rows.push_back(x.indices[i][0]);
    CheckIndices(rows, x.values.shape(), x.shape[0], "the row of indices");
    Require(std::is_sorted(rows.begin(), rows.end()),
            "the rows are out of order; sort them with SparseReorder");
    return {x.shape[0], x.values, true, std::move(rows)};
  }

  static Column OfRagged(const Tensor& values, const Tensor& given_splits) {
    const Dims splits = ReadSplits(given_splits, WithRank(values, 1, "the ragged values").elements());
    Column column{std::ssize(splits) - 1, values, true, {}};
    for (int64_t row = 0; row < column.rows; ++row) column.row_of.resize(splits[row + 1], row);
    return column;
  }

  // The first value that is not in an earlier row.
  int64_t Start(int64_t row) const {
    return is_listed ? std::lower_bound(row_of.begin(), row_of.end(), row) - row_of.begin()
                     : row * values.dim(1);
  }
  bool has_text() const { return values.dtype() == DType::kString; }

  int64_t rows;
  Tensor values;
  bool is_listed;
  Dims row_of;
};

struct Hashing {
  uint64_t Of(const Column& column, int64_t i) const {
    std::string_view bytes;
    if (column.has_text()) {
      bytes = column.values.data<std::string>()[i];
    } else if (seed.has_value() || (!column.is_listed && !is_strong)) {
      return column.values.data<int64_t>()[i];
    } else {
      // TensorFlow hashes only the low half.
      bytes = {reinterpret_cast<const char*>(column.values.data<int64_t>() + i), 4};
    }
    return is_strong ? KeyedHash(key[0], key[1], bytes) : Fingerprint(bytes);
  }

  int64_t buckets = 0;
  // Without one, the first column's hash starts the chain.
  std::optional<uint64_t> seed;
  bool is_strong = false;
  uint64_t key[2] = {};
};

class Crosses {
 public:
  explicit Crosses(std::vector<Column> columns) : columns_(std::move(columns)) {
    const int64_t rows = columns_.empty() ? 0 : columns_[0].rows;
    for (const Column& column : columns_) {
      Require(column.rows == rows, "Expected batch size ", rows, ", but an input has ", column.rows, " rows");
    }
    Require(rows < INT64_MAX, "there are too many rows");
    splits_ = Tensor::Zeros(DType::kInt64, {rows + 1});
    int64_t* ends = splits_.mutable_data<int64_t>() + 1;
    for (int64_t row = 0; row < rows; ++row) {
      double count = 1;
      for (const Column& column : columns_) {
        count = std::min(count * static_cast<double>(column.Start(row + 1) - column.Start(row)), 0x1p53);
      }
      ends[row] = ends[row - 1] + static_cast<int64_t>(count);
      if (ends[row] >= 0x1p53) throw ResourceExhausted("the cross has too many values; use fewer features");
    }
  }

  std::span<const int64_t> splits() const { return splits_.span<int64_t>(); }

  Tensor Joined(std::string_view separator) const {
    Tensor result(DType::kString, {splits().back()});
    MemoryCharge charge;
    ForEach([&](int64_t cross, size_t k, int64_t i) {
      std::string& text = result.mutable_data<std::string>()[cross];
      const Tensor& values = columns_[k].values;
      if (k > 0) AppendWithinLimit(text, separator);
      const std::string number = columns_[k].has_text() ? "" : Cat(values.data<int64_t>()[i]);
      AppendWithinLimit(text, columns_[k].has_text() ? values.data<std::string>()[i] : number);
      if (k + 1 == columns_.size()) charge.AddText(text.capacity());
    });
    return result;
  }

  Tensor Hashed(const Hashing& hashing) const {
    Tensor result(DType::kInt64, {splits().back()});
    const uint64_t buckets = hashing.buckets > 0 ? hashing.buckets : INT64_MAX;
    uint64_t chain = 0;
    ForEach([&](int64_t cross, size_t k, int64_t i) {
      const uint64_t hash = hashing.Of(columns_[k], i);
      chain = k > 0          ? CombineFingerprints(chain, hash)
              : hashing.seed ? CombineFingerprints(*hashing.seed, hash)
                             : hash;
      if (k + 1 == columns_.size())
        result.mutable_data<int64_t>()[cross] = static_cast<int64_t>(chain % buckets);
    });
    return result;
  }

  void SetSparse(KernelContext& c, Tensor values) const {
    int64_t* out = c.Allocate(0, {values.elements(), 2}).mutable_data<int64_t>();
    const int64_t rows = splits_.elements() - 1;
    int64_t width = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t count = splits()[row + 1] - splits()[row];
      width = std::max(width, count);
      for (int64_t i = 0; i < count; ++i) *out++ = row, *out++ = i;
    }
    c.SetOutput(1, std::move(values));
    SetIndexVector(c, 2, Dims{rows, width});
  }

 private:
  // Calls visit(cross, column, value) for each column of each cross. The last column varies fastest.
  template <class Visit>
  void ForEach(const Visit& visit) const {
    Dims first(columns_.size()), last(columns_.size());
    for (int64_t row = 0; row + 1 < splits_.elements(); ++row) {
      for (size_t k = 0; k < columns_.size(); ++k)
        first[k] = std::exchange(last[k], columns_[k].Start(row + 1));
      Dims at = first;
      for (int64_t cross = splits()[row]; cross < splits()[row + 1]; ++cross) {
        for (size_t k = 0; k < at.size(); ++k) visit(cross, k, at[k]);
        for (int64_t k = std::ssize(at) - 1; k >= 0 && ++at[k] == last[k]; --k) at[k] = first[k];
      }
    }
  }

  std::vector<Column> columns_;
  Tensor splits_;
};

constexpr std::string_view kSeparator = "_X_";

int Length(const KernelSetup& setup, std::string_view list) {
  return static_cast<int>(setup.attrs.TypeList(list).size());
}

Hashing HashingOf(const KernelSetup& setup) {
  if (!setup.op.ends_with("Cross")) return {};
  Require(setup.attrs.Int("num_buckets") >= 0, "num_buckets must not be negative");
  return {setup.attrs.Int("num_buckets"), setup.attrs.Int("hash_key")};
}

// The three ops differ in the inputs that follow the columns.
class SparseCross : public Kernel {
 public:
  explicit SparseCross(const KernelSetup& setup)
      : sparse_(Length(setup, "sparse_types")),
        dense_(Length(setup, "dense_types")),
        hashing_(HashingOf(setup)) {
    Require(setup.attrs.Int("N") == sparse_, "there must be as many values as indices and shapes");
  }

  void Run(KernelContext& c) const override {
    std::vector<Column> columns;
    columns.reserve(sparse_ + dense_);
    for (int i = 0; i < sparse_; ++i) columns.push_back(Column::OfSparse(SparseEntries(c, i, sparse_)));
    for (int i = 0; i < dense_; ++i) columns.push_back(Column::OfDense(c.input(3 * sparse_ + i)));
    const Crosses crosses(std::move(columns));
    const int next = 3 * sparse_ + dense_;
    const bool has_more = next < c.num_inputs();
    if (c.output_dtype(1) == DType::kString) {
      Require(!has_more || c.input(next).rank() == 0, "Input separator should be a scalar.");
      return crosses.SetSparse(c,
                               crosses.Joined(has_more ? c.input(next).scalar<std::string>() : kSeparator));
    }
    Require(c.output_dtype(1) == DType::kInt64, "out_type must be int64 or string");
    Hashing hashing = hashing_;
    if (has_more) {
      const Dims salt = ReadIndices(c.input(next + 2));
      Require(salt.size() == 2, R"(Input "salt" must have length 2, but it is )", salt);
      hashing = {ReadScalarIndex(c.input(next), "num_buckets"),
                 std::nullopt,
                 c.input(next + 1).scalar<bool>(),
                 {static_cast<uint64_t>(salt[0]), static_cast<uint64_t>(salt[1])}};
    }
    crosses.SetSparse(c, crosses.Hashed(hashing));
  }

 private:
  int sparse_;
  int dense_;
  Hashing hashing_;
};

class RaggedCross : public Kernel {
 public:
  explicit RaggedCross(const KernelSetup& setup)
      : order_(setup.attrs.String("input_order")),
        ragged_(Length(setup, "ragged_values_types")),
        sparse_(Length(setup, "sparse_values_types")),
        hashing_(HashingOf(setup)) {
    Require(Length(setup, "ragged_splits_types") == ragged_ && setup.attrs.Int("Nsparse") == sparse_,
            "each ragged and sparse input must have all its parts");
    const std::string letters = std::string(Length(setup, "dense_types"), 'D') + std::string(ragged_, 'R') +
                                std::string(sparse_, 'S');
    Require(std::is_permutation(order_.begin(), order_.end(), letters.begin(), letters.end()),
            "input_order '", order_, "' must be an arrangement of '", letters, "'");
  }

  void Run(KernelContext& c) const override {
    std::vector<Column> columns;
    int ragged = 0, sparse = 2 * ragged_, dense = 2 * ragged_ + 3 * sparse_;
    for (const char kind : order_) {
      if (kind == 'D') columns.push_back(Column::OfDense(c.input(dense++)));
      if (kind == 'S') columns.push_back(Column::OfSparse(SparseEntries(c, sparse++, sparse_)));
      if (kind != 'R') continue;
      columns.push_back(Column::OfRagged(c.input(ragged), c.input(ragged_ + ragged)));
      ++ragged;
    }
    const Crosses crosses(std::move(columns));
    const DType dtype = c.output_dtype(0);
    Require(dtype == DType::kString || dtype == DType::kInt64, "out_values_type must be int64 or string");
    c.SetOutput(0, dtype == DType::kString ? crosses.Joined(kSeparator) : crosses.Hashed(hashing_));
    SetIndexVector(c, 1, crosses.splits());
  }

 private:
  std::string order_;
  int ragged_;
  int sparse_;
  Hashing hashing_;
};

}  // namespace

#define RUNNEL_CROSS(name, inputs, values, attrs)                                                       \
  name "(indices: N * int64, values: sparse_types, shapes: N * int64, dense_inputs: dense_types" inputs \
       ") -> (output_indices: int64, output_values: " values                                            \
       ", output_shape: int64) "                                                                        \
       "where N: int, sparse_types: list(type), dense_types: list(type)" attrs " => {? 2} {?} {2}"

void AddCrossOps(OpRegistry& ops) {
  ops.Add<SparseCross>(RUNNEL_CROSS(
      "SparseCross", "", "out_type",
      ", hashed_output: bool, num_buckets: int, hash_key: int, out_type: type, internal_type: type"));
  ops.Add<SparseCross>(RUNNEL_CROSS("SparseCrossV2", ", sep: string", "string", ""));
  ops.Add<SparseCross>(
      RUNNEL_CROSS("SparseCrossHashed", ", num_buckets: int64, strong_hash: bool, salt: int64", "int64", ""));
  ops.Add<RaggedCross>(
      "RaggedCross(ragged_values: ragged_values_types, ragged_row_splits: ragged_splits_types, "
      "sparse_indices: Nsparse * int64, sparse_values: sparse_values_types, sparse_shape: Nsparse * int64, "
      "dense_inputs: dense_types) -> (output_values: out_values_type, "
      "output_row_splits: out_row_splits_type) where Nsparse: int, input_order: string, hashed_output: bool, "
      "num_buckets: int, hash_key: int, ragged_values_types: list(type), ragged_splits_types: list(type), "
      "sparse_values_types: list(type), dense_types: list(type), out_values_type: type, "
      "out_row_splits_type: type => {?}");
}

}  // namespace runnel
