#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/allocator.h"
#include "compute/cast.h"
#include "compute/copy.h"
#include "ops/arguments.h"
#include "ops/array/family.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

void Where(KernelContext& c) {
  const Tensor flags = CastTo(DType::kBool, c.input(0));
  const std::span<const bool> is_set = flags.span<bool>();
  const int rank = flags.rank();
  int64_t* out =
      c.Allocate(0, {std::count(is_set.begin(), is_set.end(), true), rank}).mutable_data<int64_t>();
  if (rank == 0 || is_set.empty()) return;
  const std::span<const int64_t> dims = flags.shape().dims();
  const int64_t length = dims.back();
  Dims row(rank - 1);
  const Scratch<int64_t> columns(length);
  for (const bool* flag = is_set.data(); flag < is_set.data() + is_set.size(); flag += length) {
    // A branch on the flag would often be mispredicted.
    int64_t found = 0;
    for (int64_t column = 0; column < length; ++column) {
      columns[found] = column;
      found += flag[column] ? 1 : 0;
    }
    for (int64_t i = 0; i < found; ++i) out[i * rank + rank - 1] = columns[i];
    for (int axis = 0; axis < rank - 1; ++axis) {
      for (int64_t i = 0; i < found; ++i) out[i * rank + axis] = row[axis];
    }
    out += found * rank;
    for (int axis = rank - 2; axis >= 0 && ++row[axis] == dims[axis]; --axis) row[axis] = 0;
  }
}

// Numbers values from 0, in the order in which they are first seen. The tensors must outlive it.
class Numbering {
 public:
  int64_t count() const { return count_; }

  Dims NumberElements(const Tensor& x) {
    Dims numbers;
    numbers.reserve(x.elements());
    if (x.dtype() == DType::kString) {
      for (const std::string& text : x.span<std::string>()) numbers.push_back(Number(texts_, ToAbsl(text)));
      return numbers;
    }
    // A long input may well have few distinct values.
    words_.reserve(words_.size() + std::min<int64_t>(x.elements(), 4096));
    Dispatch<Join<RealTypes, Types<bool>>>(x.dtype(), [&]<class T>() {
      for (const T value : x.span<T>()) {
        if constexpr (std::is_integral_v<T>) {
          numbers.push_back(Number(words_, static_cast<int64_t>(value)));
        } else {
          // The two zeros are equal, and NaN equals nothing.
          const double real = value == 0 ? 0.0 : value;
          numbers.push_back(std::isnan(real) ? count_++ : Number(words_, std::bit_cast<int64_t>(real)));
        }
      }
    });
    return numbers;
  }

  Dims NumberRows(const Dims& elements, int64_t rows) {
    const size_t row_bytes = rows == 0 ? 0 : elements.size() / rows * sizeof(int64_t);
    Dims numbers(rows);
    for (int64_t row = 0; row < rows; ++row) {
      const char* bytes = reinterpret_cast<const char*>(elements.data()) + row * row_bytes;
      numbers[row] = Number(texts_, absl::string_view(bytes, row_bytes));
    }
    return numbers;
  }

 private:
  template <class Key>
  int64_t Number(absl::flat_hash_map<Key, int64_t>& known, Key key) {
    const int64_t number = known.try_emplace(key, count_).first->second;
    if (number == count_) ++count_;
    return number;
  }

  absl::flat_hash_map<int64_t, int64_t> words_;
  absl::flat_hash_map<absl::string_view, int64_t> texts_;
  int64_t count_ = 0;
};

int UniqueAxis(const KernelContext& c) {
  const Tensor& x = c.input(0);
  if (c.num_inputs() == 1 || c.input(1).elements() == 0) {
    Require(x.rank() == 1, "unique expects a 1D vector, but the input has shape ", x.shape());
    return 0;
  }
  Require(c.input(1).shape() == Shape{1}, "axis must be a vector of at most one element, but has shape ",
          c.input(1).shape());
  return NormalizeAxis(c.input(1).ToInt(), x.rank());
}

void Unique(KernelContext& c) {
  const Tensor& x = c.input(0);
  const int axis = UniqueAxis(c);
  const int64_t outer = x.shape().Product(0, axis);
  const int64_t size = x.dim(axis);
  const int64_t inner = x.shape().Product(axis + 1, x.rank());
  Dims numbers = Numbering().NumberElements(Transposed(x.Reshaped({outer, size, inner}), Dims{1, 0, 2}));
  if (outer * inner != 1) numbers = Numbering().NumberRows(numbers, size);
  Dims firsts;
  Dims counts;
  for (int64_t i = 0; i < size; ++i) {
    if (numbers[i] == static_cast<int64_t>(firsts.size())) {
      firsts.push_back(i);
      counts.push_back(0);
    }
    ++counts[numbers[i]];
  }
  Shape shape = x.shape();
  shape.Set(axis, static_cast<int64_t>(firsts.size()));
  GatherRows(x, outer, size, inner, firsts, c.Allocate(0, shape));
  SetIndexVector(c, 1, numbers);
  if (c.num_outputs() > 2) SetIndexVector(c, 2, counts);
}

void ListDiff(KernelContext& c) {
  const Tensor& x = WithRank(c.input(0), 1, "x");
  Numbering numbering;
  numbering.NumberElements(WithRank(c.input(1), 1, "y"));
  const int64_t excluded = numbering.count();
  const Dims numbers = numbering.NumberElements(x);
  Dims kept;
  for (int64_t i = 0; i < x.elements(); ++i) {
    if (numbers[i] >= excluded) kept.push_back(i);
  }
  GatherRows(x, 1, x.elements(), 1, kept, c.Allocate(0, {static_cast<int64_t>(kept.size())}));
  SetIndexVector(c, 1, kept);
}

}  // namespace

void AddSearchOps(OpRegistry& ops) {
  ops.Add("Where(input: T) -> (index: int64) where T: type = bool", Where);
  ops.Add("Unique(x: T) -> (y: T, idx: out_idx) where T: type, out_idx: type = int32", Unique);
  ops.Add(
      "UniqueV2(x: T, axis: Taxis) -> (y: T, idx: out_idx) "
      "where T: type, Taxis: type = int64, out_idx: type = int32",
      Unique);
  ops.Add(
      "UniqueWithCounts(x: T) -> (y: T, idx: out_idx, count: out_idx) where T: type, out_idx: type = int32",
      Unique);
  ops.Add(
      "UniqueWithCountsV2(x: T, axis: Taxis) -> (y: T, idx: out_idx, count: out_idx) "
      "where T: type, Taxis: type = int64, out_idx: type = int32",
      Unique);
  ops.Add("ListDiff(x: T, y: T) -> (out: T, idx: out_idx) where T: type, out_idx: type = int32", ListDiff);
}

}  // namespace runnel
