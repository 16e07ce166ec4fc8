#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "base/memory_limit.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/chunks.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// Writes the coordinates of the set flags among a tensor's elements, which it is given in order.
class CoordinateWriter {
 public:
  explicit CoordinateWriter(const Shape& shape, Tensor& out)
      : dims_(shape.dims()), row_(shape.rank() - 1), out_(out.mutable_data<int64_t>()), room_(out.dim(0)) {}

  bool is_full() const { return room_ == 0; }

  void Add(std::span<const bool> flags) {
    while (!flags.empty()) {
      const int64_t count = std::min({std::ssize(flags), dims_.back() - column_, kRun});
      AddRun(flags.first(count));
      flags = flags.subspan(count);
      if ((column_ += count) < dims_.back()) continue;
      column_ = 0;
      for (int64_t axis = std::ssize(row_) - 1; axis >= 0 && ++row_[axis] == dims_[axis]; --axis)
        row_[axis] = 0;
    }
  }

 private:
  static constexpr int64_t kRun = 1024;

  // The flags lie within one row.
  void AddRun(std::span<const bool> flags) {
    int64_t columns[kRun];
    int64_t found = 0;
    // A branch on the flag would often be mispredicted.
    for (int64_t column = column_; const bool flag : flags) {
      columns[found] = column++;
      found += flag ? 1 : 0;
    }
    // Another step may have set more of a ref variable's flags since they were counted.
    found = std::min(found, room_);
    const int64_t rank = std::ssize(dims_);
    int64_t* const out = out_;
    for (int64_t i = 0; i < found; ++i) out[i * rank + rank - 1] = columns[i];
    for (int64_t axis = 0; axis < rank - 1; ++axis) {
      for (int64_t i = 0; i < found; ++i) out[i * rank + axis] = row_[axis];
    }
    out_ += found * rank;
    room_ -= found;
  }

  std::span<const int64_t> dims_;
  Dims row_;
  int64_t column_ = 0;
  int64_t* out_;
  int64_t room_;
};

void Where(KernelContext& c) {
  const Tensor& x = c.input(0);
  int64_t count = 0;
  ForEachChunkAs<bool>(x, [&](std::span<const bool> flags, int64_t /*first*/) {
    count += std::count(flags.begin(), flags.end(), true);
  });
  Tensor& out = c.Allocate(0, {count, x.rank()});
  if (out.elements() == 0) return;
  CoordinateWriter writer(x.shape(), out);
  ForEachChunkAs<bool>(x, [&](std::span<const bool> flags, int64_t /*first*/) { writer.Add(flags); });
  if (!writer.is_full()) throw Aborted("the input changed while it was searched; run the step again");
}

using Numbers = CountedVector<int64_t>;

// Calls visit(key) for each element, with keys that are equal where the elements are. NaN equals nothing, and
// has no key.
template <class Visit>
void ForEachElementKey(const Tensor& x, const Visit& visit) {
  if (x.dtype() == DType::kString) {
    for (const std::string& text : x.span<std::string>()) visit(ToAbsl(text));
    return;
  }
  Dispatch<Join<RealTypes, Types<bool>>>(x.dtype(), [&]<class T>() {
    for (const T value : x.span<T>()) {
      if constexpr (std::is_integral_v<T>) {
        visit(static_cast<int64_t>(value));
      } else {
        // The two zeros are equal.
        const double real = value == 0 ? 0.0 : value;
        std::isnan(real) ? visit(std::nullopt) : visit(std::bit_cast<int64_t>(real));
      }
    }
  });
}

// Numbers keys from 0, in the order in which they are first seen. Their text must outlive it.
class Numbering {
 public:
  // A long input may well have few distinct values.
  explicit Numbering(const Tensor& x) {
    if (x.dtype() != DType::kString) words_.reserve(std::min<int64_t>(x.elements(), 4096));
  }
  Numbering() = default;

  int64_t Number(int64_t key) { return NumberIn(words_, key); }
  int64_t Number(absl::string_view key) { return NumberIn(texts_, key); }
  int64_t Number(std::nullopt_t /*key*/) { return count_++; }

  bool Has(int64_t key) const { return words_.contains(key); }
  bool Has(absl::string_view key) const { return texts_.contains(key); }
  static bool Has(std::nullopt_t /*key*/) { return false; }

 private:
  template <class Key>
  int64_t NumberIn(absl::flat_hash_map<Key, int64_t>& known, Key key) {
    const int64_t number = known.try_emplace(key, count_).first->second;
    if (number != count_) return number;
    // A hash table is about half full.
    charge_.Add(2 * (sizeof(Key) + sizeof(int64_t)));
    return count_++;
  }

  absl::flat_hash_map<int64_t, int64_t> words_;
  absl::flat_hash_map<absl::string_view, int64_t> texts_;
  MemoryCharge charge_;
  int64_t count_ = 0;
};

Numbers NumberElements(const Tensor& x) {
  Numbering numbering(x);
  Numbers numbers;
  numbers.reserve(x.elements());
  ForEachElementKey(x, [&](auto key) { numbers.push_back(numbering.Number(key)); });
  return numbers;
}

Numbers NumberRows(const Numbers& elements, int64_t rows) {
  const size_t row_bytes = rows == 0 ? 0 : elements.size() / rows * sizeof(int64_t);
  Numbering numbering;
  Numbers numbers(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const char* bytes = reinterpret_cast<const char*>(elements.data()) + row * row_bytes;
    numbers[row] = numbering.Number(absl::string_view(bytes, row_bytes));
  }
  return numbers;
}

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
  Numbers numbers = NumberElements(Transposed(x.Reshaped({outer, size, inner}), Dims{1, 0, 2}));
  if (outer * inner != 1) numbers = NumberRows(numbers, size);
  Numbers firsts;
  Numbers counts;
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
  Numbering excluded(c.input(1));
  ForEachElementKey(WithRank(c.input(1), 1, "y"), [&](auto key) { excluded.Number(key); });
  Numbers kept;
  int64_t position = 0;
  ForEachElementKey(x, [&](auto key) {
    if (!excluded.Has(key)) kept.push_back(position);
    ++position;
  });
  GatherRows(x, 1, x.elements(), 1, kept, c.Allocate(0, {static_cast<int64_t>(kept.size())}));
  SetIndexVector(c, 1, kept);
}

}  // namespace

void AddSearchOps(OpRegistry& ops) {
  ops.Add("Where(input: T) -> (index: int64) where T: type = bool => {? #a}", Where);
  ops.Add("Unique(x: T) -> (y: T, idx: out_idx) where T: type, out_idx: type = int32 => {?} {a}", Unique);
  ops.Add(
      "UniqueV2(x: T, axis: Taxis) -> (y: T, idx: out_idx) where T: type, Taxis: type = int64, "
      "out_idx: type = int32 => {?a} {?}",
      Unique);
  ops.Add(
      "UniqueWithCounts(x: T) -> (y: T, idx: out_idx, count: out_idx) where T: type, out_idx: type = int32 "
      "=> {?} {a} {?}",
      Unique);
  ops.Add(
      "UniqueWithCountsV2(x: T, axis: Taxis) -> (y: T, idx: out_idx, count: out_idx) where T: type, "
      "Taxis: type = int64, out_idx: type = int32 => {?a} {?}",
      Unique);
  ops.Add("ListDiff(x: T, y: T) -> (out: T, idx: out_idx) where T: type, out_idx: type = int32 => {?}",
          ListDiff);
}

}  // namespace runnel
