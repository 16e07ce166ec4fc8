// Ops that take the last axis as a set, a sequence or a bag.

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/memory_limit.h"
#include "kernels/cast.h"
#include "kernels/reduce.h"
#include "kernels/scatter.h"
#include "ops/chunks.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// An integer for each element, equal where the elements are. Those of integers and strings sort as they do.
Dims KeysOf(const Tensor& values) {
  Dims keys;
  const DType dtype = WidenedDType(values.dtype());
  if (dtype == DType::kString) {
    std::map<std::string_view, int64_t> ranks;
    for (const std::string& text : values.span<std::string>()) ranks.emplace(text, 0);
    for (int64_t next = 0; auto& entry : ranks) entry.second = next++;
    for (const std::string& text : values.span<std::string>()) keys.push_back(ranks[text]);
  } else if (dtype == DType::kFloat || dtype == DType::kDouble) {
    const Tensor wide = CastTo(DType::kDouble, values);
    // The keys from -2 down are those of NaNs, so each NaN can have its own.
    for (const double x : wide.span<double>()) {
      keys.push_back(std::isnan(x) ? -2 - std::ssize(keys) : std::bit_cast<int64_t>(x + 0.0));
    }
  } else {
    keys = ReadIndices(dtype == DType::kBool ? CastTo(DType::kInt32, values) : values);
  }
  return keys;
}

// The values of one operand, each with the offset of its group among all but the last axis.
struct Groups {
  static Groups OfDense(const Tensor& x) {
    WithRankAtLeast(x, 2, "a set");
    Groups groups{x.shape().Sub(0, x.rank() - 1), x, Dims(x.elements())};
    for (int64_t i = 0; i < x.elements(); ++i) groups.offsets[i] = i / x.shape().back();
    return groups;
  }

  // The groups lie within `shape`, or else within x's own.
  static Groups OfSparse(const SparseEntries& x, bool validates, const Shape* shape = nullptr) {
    Require(x.indices.rank >= 2, "Shape ", x.shape, " has rank < 2");
    if (validates) x.CheckCanonical();
    Groups groups{shape != nullptr ? *shape : Shape(std::span(x.shape).first(x.shape.size() - 1)), x.values,
                  Dims(x.indices.count)};
    for (int64_t i = 0; i < x.indices.count; ++i) {
      for (int axis = 0; axis < groups.shape.rank(); ++axis) {
        const int64_t at = x.indices[i][axis];
        Require(at >= 0 && at < groups.shape[axis], "indices[", i, "] = ", x.indices[i],
                " is out of bounds: need 0 <= index < ", x.shape);
        groups.offsets[i] = groups.offsets[i] * groups.shape[axis] + at;
      }
    }
    return groups;
  }

  Shape shape;
  Tensor values;
  Dims offsets;
};

// The values of two operands end to end, with a row of group and key for each.
struct Members {
  Members(const Groups& a, const Groups& b)
      : first_of_b(a.values.elements()),
        values(JoinElements(a.values.dtype(), {a.values, b.values})),
        rows(Tensor(DType::kInt64, {0, 2})) {
    rows.count = values.elements();
    for (int64_t i = 0; const int64_t key : KeysOf(values)) {
      rows.all.insert(rows.all.end(), {i < first_of_b ? a.offsets[i] : b.offsets[i - first_of_b], key});
      ++i;
    }
  }

  int64_t first_of_b;
  Tensor values;
  Coordinates rows;
};

class SetOperation : public Kernel {
 public:
  explicit SetOperation(const KernelSetup& setup)
      : operation_(setup.attrs.Choice("set_operation", {"a-b", "b-a", "intersection", "union"})),
        validates_(setup.attrs.Bool("validate_indices")) {}

  void Run(KernelContext& c) const override {
    const int inputs = c.num_inputs();
    const Groups a = Read(c, 0, inputs == 6);
    const Groups b = Read(c, inputs == 6 ? 3 : 1, inputs > 2);
    Require(a.shape == b.shape, "Mismatched shapes ", a.shape, " vs ", b.shape, " before the last axis");
    const Members members(a, b);
    const Dims order = SortedOrder(members.rows, 2);
    const Dims starts = RunStarts(members.rows, order, 2);
    Dims kept, indices;
    int64_t column = 0, width = 0;
    for (size_t run = 0; run + 1 < starts.size(); ++run) {
      const int64_t member = order[starts[run]];
      const bool in_a = member < members.first_of_b;
      const bool in_b = order[starts[run + 1] - 1] >= members.first_of_b;
      const bool keeps[] = {!in_b, !in_a, in_a && in_b, true};
      if (!keeps[operation_]) continue;
      int64_t group = members.rows[member][0];
      column = !kept.empty() && members.rows[kept.back()][0] == group ? column + 1 : 0;
      width = std::max(width, column + 1);
      kept.push_back(member);
      indices.resize(indices.size() + a.shape.rank() + 1, column);
      int64_t* position = indices.end() - 1;
      for (int axis = a.shape.rank() - 1; axis >= 0; group /= a.shape[axis--])
        *--position = group % a.shape[axis];
    }
    Dims shape(a.shape.begin(), a.shape.end());
    shape.push_back(width);
    SetSparseOutput(c, indices, TakeRows(members.values, kept), shape);
  }

 private:
  Groups Read(const KernelContext& c, int input, bool is_sparse) const {
    return is_sparse ? Groups::OfSparse(SparseEntries(c, input), validates_)
                     : Groups::OfDense(c.input(input));
  }

  int operation_;
  bool validates_;
};

class SetSize : public Kernel {
 public:
  explicit SetSize(const KernelSetup& setup) : validates_(setup.attrs.Bool("validate_indices")) {}

  void Run(KernelContext& c) const override {
    const Groups sets = Groups::OfSparse(SparseEntries(c, 0), validates_);
    const Members members(sets, {{}, Tensor(sets.values.dtype(), {0}), {}});
    const Dims order = SortedOrder(members.rows, 2);
    const Dims starts = RunStarts(members.rows, order, 2);
    int32_t* sizes = c.SetOutput(0, Tensor::Zeros(DType::kInt32, sets.shape)).mutable_data<int32_t>();
    for (size_t run = 0; run + 1 < starts.size(); ++run) ++sizes[sets.offsets[order[starts[run]]]];
  }

 private:
  bool validates_;
};

int64_t Levenshtein(const Dims& a, const Dims& b) {
  std::vector<int64_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const int64_t item : a) {
    int64_t diagonal = costs[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const int64_t best = std::min({diagonal + (item == b[j] ? 0 : 1), costs[j] + 1, costs[j + 1] + 1});
      diagonal = std::exchange(costs[j + 1], best);
    }
  }
  return costs.back();
}

class EditDistance : public Kernel {
 public:
  explicit EditDistance(const KernelSetup& setup) : normalizes_(setup.attrs.Bool("normalize")) {}

  void Run(KernelContext& c) const override {
    const SparseEntries guess(c, 0);
    const SparseEntries truth(c, 3);
    Require(guess.shape.size() == truth.shape.size(),
            "truth and hypothesis must have matching ranks, but are ", truth.shape, " and ", guess.shape);
    Shape shape;
    for (size_t i = 0; i + 1 < truth.shape.size(); ++i)
      shape.Append(std::max(guess.shape[i], truth.shape[i]));
    const Members members(Groups::OfSparse(guess, false, &shape), Groups::OfSparse(truth, false, &shape));
    const Dims order = SortedOrder(members.rows, 1);
    const Dims starts = RunStarts(members.rows, order, 1);
    float* out = c.SetOutput(0, Tensor::Zeros(DType::kFloat, shape)).mutable_data<float>();
    for (size_t run = 0; run + 1 < starts.size(); ++run) {
      Dims sequences[2];
      for (int64_t i = starts[run]; i < starts[run + 1]; ++i) {
        sequences[order[i] < members.first_of_b ? 0 : 1].push_back(members.rows[order[i]][1]);
      }
      out[members.rows[order[starts[run]]][0]] = static_cast<float>(Levenshtein(sequences[0], sequences[1])) /
                                                 static_cast<float>(normalizes_ ? sequences[1].size() : 1);
    }
  }

 private:
  bool normalizes_;
};

// Each value's row, for an op whose name begins with Dense, Sparse or Ragged. Unless the input is a vector,
// `shape` gets the number of rows.
Dims RowsOf(const KernelContext& c, char layout, Dims& shape) {
  if (layout == 'R') {
    const Dims splits = ReadSplits(c.input(0), c.input(1).elements());
    shape.push_back(std::ssize(splits) - 1);
    Dims rows;
    for (int64_t row = 0; row < shape[0]; ++row) rows.resize(splits[row + 1], row);
    return rows;
  }
  if (layout == 'D') {
    const Tensor& x = c.input(0);
    Require(x.rank() == 1 || x.rank() == 2, "Input must be a 1 or 2-dimensional tensor, not ", x.shape());
    if (x.rank() == 1) return {};
    shape.push_back(x.dim(0));
    return Groups::OfDense(x).offsets;
  }
  const SparseEntries x(c, 0);
  Require(!x.shape.empty(), "The shape argument requires at least one element");
  x.CheckBounds();
  if (x.shape.size() == 1) return {};
  shape.push_back(x.shape[0]);
  const Shape batch(shape);
  return Groups::OfSparse(x, false, &batch).offsets;
}

// Counts how often each value occurs in each row.
class CountSparseOutput : public Kernel {
 public:
  explicit CountSparseOutput(const KernelSetup& setup)
      : layout_(setup.op[0]),
        least_(setup.attrs.Int("minlength")),
        most_(setup.attrs.Int("maxlength")),
        is_binary_(setup.attrs.Bool("binary_output")) {}

  void Run(KernelContext& c) const override {
    const Tensor& given = c.input(layout_ == 'D' ? 0 : 1);
    const Tensor& weights = c.input(c.num_inputs() - 1);
    Require(weights.elements() == 0 || weights.shape() == given.shape(),
            "Weights and values must have the same shape, but they are ", weights.shape(), " and ",
            given.shape());
    // Each value has its row, its bin, its place in the order and its place in the result.
    MemoryCharge scratch;
    scratch.Add(8 * sizeof(int64_t) * given.elements());
    const Dims values = ReadIndices(given);
    Dims shape;
    const Dims rows = RowsOf(c, layout_, shape);
    Coordinates bins(Tensor(DType::kInt64, {0, std::ssize(shape) + 1}));
    Dims sources;
    int64_t top = 0;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      Require(values[i] >= 0, "Input values must all be non-negative, but one is ", values[i]);
      if (most_ >= 0 && values[i] >= most_) continue;
      if (!shape.empty()) bins.all.push_back(rows[i]);
      bins.all.push_back(values[i]);
      sources.push_back(i);
      top = std::max(top, values[i]);
    }
    bins.count = std::ssize(sources);
    Require(top < INT64_MAX, "the value ", top, " is too large to count");
    shape.push_back(most_ >= 0 ? most_ : std::max(top + 1, least_));

    const Dims order = SortedOrder(bins, bins.rank);
    const Dims starts = RunStarts(bins, order, bins.rank);
    Dims indices, from, to;
    for (int64_t run = 0; run + 1 < std::ssize(starts); ++run) {
      const std::span<const int64_t> bin = bins[order[starts[run]]];
      indices.insert(indices.end(), bin.begin(), bin.end());
      for (int64_t i = starts[run]; i < (is_binary_ ? starts[run] + 1 : starts[run + 1]); ++i) {
        from.push_back(is_binary_ || weights.elements() == 0 ? 0 : sources[order[i]]);
        to.push_back(run);
      }
    }
    const DType dtype = weights.dtype();
    Tensor counts = Tensor::Zeros(dtype, {std::ssize(starts) - 1});
    ScatterRows(FindReducer(Reduction::kSum, dtype).combine,
                is_binary_ || weights.elements() == 0 ? CastTo(dtype, Tensor::Scalar(1)) : weights, from, to,
                1, counts);
    SetSparseOutput(c, indices, counts, shape);
  }

 private:
  char layout_;  // Dense, Sparse or Ragged.
  int64_t least_;
  int64_t most_;
  bool is_binary_;
};

// The same counts as a dense tensor of `size` columns.
class Bincount : public Kernel {
 public:
  explicit Bincount(const KernelSetup& setup)
      : layout_(setup.op[0]), is_binary_(setup.attrs.Bool("binary_output")) {}

  void Run(KernelContext& c) const override {
    const int64_t size = ReadScalarIndex(c.input(c.num_inputs() - 2), "size");
    Require(size >= 0, "size (", size, ") must be non-negative");
    const Tensor& weights = c.input(c.num_inputs() - 1);
    // A ragged tensor's weights may keep the shape of the dense one that it was made from.
    const bool fits =
        layout_ == 'R' ? weights.elements() == c.input(1).elements() : weights.shape() == c.input(1).shape();
    Require(weights.elements() == 0 || fits,
            "`weights` must be the same shape as `values` or empty, but has shape ", weights.shape());
    Dims shape;
    const Dims rows = RowsOf(c, layout_, shape);
    shape.push_back(size);
    Tensor& counts = c.SetOutput(0, Tensor::Zeros(weights.dtype(), Shape(shape)));
    const bool weighs = !is_binary_ && weights.elements() > 0;
    const BinaryLoop combine = is_binary_ ? nullptr : FindReducer(Reduction::kSum, counts.dtype()).combine;
    const Tensor terms = weighs ? weights : CastTo(counts.dtype(), Tensor::Scalar(1));
    ForEachChunkAs<int64_t>(c.input(1), [&](std::span<const int64_t> values, int64_t first) {
      for (int64_t i = first; const int64_t value : values) {
        Require(value >= 0, "Input must be non-negative, but it holds ", value);
        const int64_t source = weighs ? i : 0;
        const int64_t bin = value < size ? (rows.empty() ? 0 : rows[i] * size) + value : -1;
        ScatterRows(combine, terms, {&source, 1}, {&bin, 1}, 1, counts);
        ++i;
      }
    });
  }

 private:
  char layout_;
  bool is_binary_;
};

}  // namespace

#define RUNNEL_SET_OPERATION(head)                                           \
  head " -> (result_indices: int64, result_values: T, result_shape: int64) " \
       "where set_operation: string, validate_indices: bool = true, T: type => {? ?} {?}"
#define RUNNEL_COUNT(head)                                                                    \
  head ", weights: output_type) -> (output_indices: int64, output_values: output_type, "      \
       "output_dense_shape: int64) where T: type, minlength: int = -1, maxlength: int = -1, " \
       "binary_output: bool, output_type: type => {? ?} {?}"

void AddSetOps(OpRegistry& ops) {
  ops.Add<SetOperation>(RUNNEL_SET_OPERATION("DenseToDenseSetOperation(set1: T, set2: T)"));
  ops.Add<SetOperation>(RUNNEL_SET_OPERATION(
      "DenseToSparseSetOperation(set1: T, set2_indices: int64, set2_values: T, set2_shape: int64)"));
  ops.Add<SetOperation>(RUNNEL_SET_OPERATION(
      "SparseToSparseSetOperation(set1_indices: int64, set1_values: T, set1_shape: int64, "
      "set2_indices: int64, set2_values: T, set2_shape: int64)"));
  ops.Add<Bincount>(
      "SparseBincount(indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T) "
      "-> (output: T) where Tidx: type, T: type, binary_output: bool = false => {*c[:-1] *d}");
  ops.Add<Bincount>(
      "RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> (output: T) where Tidx: type, "
      "T: type, binary_output: bool = false => {? *c}");
  ops.Add<SetSize>(
      "SetSize(set_indices: int64, set_values: T, set_shape: int64) -> (size: int32) "
      "where validate_indices: bool = true, T: type => {...}");
  ops.Add<EditDistance>(
      "EditDistance(hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64, "
      "truth_indices: int64, truth_values: T, truth_shape: int64) -> (output: float) "
      "where normalize: bool = true, T: type => {...}");
  ops.Add<CountSparseOutput>(RUNNEL_COUNT("DenseCountSparseOutput(values: T"));
  ops.Add<CountSparseOutput>(
      RUNNEL_COUNT("SparseCountSparseOutput(indices: int64, values: T, dense_shape: int64"));
  ops.Add<CountSparseOutput>(RUNNEL_COUNT("RaggedCountSparseOutput(splits: int64, values: T"));
}

}  // namespace runnel
