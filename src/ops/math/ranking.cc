#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// The first of equal extremes wins, and NaN never does.
template <bool kLargest, class T>
int64_t FindExtreme(const T* x, int64_t length, int64_t stride) {
  using Limits = std::numeric_limits<T>;
  T best = kLargest ? Limits::lowest() : Limits::max();
  int64_t found = 0;
  for (int64_t i = 0; i < length; ++i) {
    // With no branch, since in a short row a new best is frequent and unpredictable.
    const T value = x[i * stride];
    found += (i - found) & -static_cast<int64_t>(kLargest ? value > best : value < best);
    best = kLargest ? std::max(best, value) : std::min(best, value);
  }
  return found;
}

template <bool kLargest>
void ArgExtreme(KernelContext& c) {
  const Tensor x = WidenFloat16(c.input(0));
  const int axis = NormalizeAxis(ReadScalarIndex(c.input(1), "dimension"), x.rank());
  const int64_t length = x.dim(axis);
  Require(length > 0, "Reduction axis ", axis, " is empty in shape ", x.shape());
  const int64_t inner = x.shape().Product(axis + 1, x.rank());
  Shape shape = x.shape();
  shape.Erase(axis);
  Dims found(shape.elements());
  ParallelFor(shape.elements(), kPlainElementNs * length, [&](int64_t begin, int64_t end) {
    Dispatch<Join<Join<NativeFloatTypes, IntegerTypes>, Types<bool>>>(x.dtype(), [&]<class T>() {
      for (int64_t i = begin; i < end; ++i) {
        found[i] = FindExtreme<kLargest>(x.data<T>() + i / inner * inner * length + i % inner, length, inner);
      }
    });
  });
  SetIndexOutput(c, 0, shape, found);
}

// Integers in the same order as the elements, with NaN the largest, so that one sort serves every dtype.
Tensor OrderKeys(const Tensor& x) {
  Tensor keys(DType::kInt64, x.shape());
  int64_t* key = keys.mutable_data<int64_t>();
  Dispatch<RealTypes>(x.dtype(), [&]<class T>() {
    constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
    for (const T value : x.span<T>()) {
      if constexpr (std::is_integral_v<T>) {
        *key++ = static_cast<int64_t>(value) ^ (std::is_same_v<T, uint64_t> ? ~kLargest : 0);
      } else {
        // Adding zero makes -0 equal to 0.
        const auto bits = std::bit_cast<int64_t>(static_cast<double>(value) + 0.0);
        *key++ = std::isnan(static_cast<double>(value)) ? kLargest : bits ^ (bits >> 63 & kLargest);
      }
    }
  });
  return keys;
}

struct Ranked {
  int64_t key;
  int64_t position;
  // The larger comes first, and of equals the earlier.
  bool operator<(const Ranked& other) const {
    return key != other.key ? key > other.key : position < other.position;
  }
};

// The positions in `x` of the elements of each row that rank [first, first + count), the largest being 0,
// or with `ascends` the smallest.
Dims PositionsByRank(const Tensor& x, int64_t first, int64_t count, bool ascends = false) {
  const int64_t length = x.shape().back();
  const int64_t rows = count == 0 ? 0 : x.elements() / length;
  const Tensor keys = OrderKeys(x);
  const int64_t* key = keys.data<int64_t>();
  const int64_t flip = ascends ? -1 : 0;
  Dims positions(rows * count);
  ParallelFor(rows, 5 * kPlainElementNs * length, [&](int64_t begin, int64_t end) {
    const bool wants_few = (first + count) * 16 < length;
    std::vector<Ranked> order(wants_few ? first + count : length);
    const auto last = order.begin() + first + count;
    for (int64_t row = begin; row < end; ++row) {
      const auto item = [&](int64_t i) { return Ranked{key[row * length + i] ^ flip, row * length + i}; };
      for (int64_t i = 0; i < std::ssize(order); ++i) order[i] = item(i);
      if (wants_few) {
        std::make_heap(order.begin(), last);
        for (int64_t i = std::ssize(order); i < length; ++i) {
          if (item(i).key <= order.front().key) continue;
          std::pop_heap(order.begin(), last);
          order.back() = item(i);
          std::push_heap(order.begin(), last);
        }
        std::sort_heap(order.begin(), last);
      } else {
        std::nth_element(order.begin(), last - 1, order.end());
        if (count > 1) std::sort(order.begin(), last);
      }
      for (int64_t i = 0; i < count; ++i) positions[row * count + i] = order[first + i].position;
    }
  });
  return positions;
}

// The positions of each row's `count` largest elements, in the order that TensorFlow leaves them in with
// sorted=false: that of a heap with the least on top, which is first made of one element more.
Dims PositionsInHeapOrder(const Tensor& x, int64_t count) {
  const int64_t length = x.shape().back();
  const Tensor keys = OrderKeys(x);
  Dims positions(x.elements() / length * count);
  ParallelFor(x.elements() / length, 5 * kPlainElementNs * length, [&](int64_t begin, int64_t end) {
    std::vector<Ranked> heap(count + 1);
    for (int64_t row = begin; row < end; ++row) {
      const auto item = [&](int64_t i) {
        return Ranked{keys.data<int64_t>()[row * length + i], row * length + i};
      };
      for (int64_t i = 0; i <= count; ++i) heap[i] = item(i);
      std::make_heap(heap.begin(), heap.end());
      std::pop_heap(heap.begin(), heap.end());
      const auto last = heap.begin() + count;
      for (int64_t i = count + 1; i < length; ++i) {
        if (heap.front() < item(i)) continue;
        std::pop_heap(heap.begin(), last);
        last[-1] = item(i);
        std::push_heap(heap.begin(), last);
      }
      for (int64_t i = 0; i < count; ++i) positions[row * count + i] = heap[i].position;
    }
  });
  return positions;
}

class TopK : public Kernel {
 public:
  explicit TopK(const KernelSetup& setup)
      : k_(setup.op == "TopK" ? setup.attrs.Int("k") : 0), sorts_(setup.attrs.Bool("sorted")) {}

  void Run(KernelContext& c) const override {
    const Tensor& x = WithRankAtLeast(c.input(0), 1, "input");
    const int64_t k = c.num_inputs() > 1 ? ReadScalarIndex(c.input(1), "k") : k_;
    const int64_t length = x.shape().back();
    Require(k >= 0, "Need k >= 0, got ", k);
    Require(k <= length, "input must have at least k columns. Had ", length, ", needed ", k);
    Shape shape = x.shape();
    shape.Set(x.rank() - 1, k);
    Dims positions = sorts_ || k <= 1 || k == length ? PositionsByRank(x, 0, k) : PositionsInHeapOrder(x, k);
    GatherRows(x, 1, x.elements(), 1, positions, c.Allocate(0, shape));
    for (int64_t& position : positions) position %= length;
    SetIndexOutput(c, 1, shape, positions);
  }

 private:
  int64_t k_;
  bool sorts_;
};

// Exact, and with k results whatever aggregate_to_topk says, as TensorFlow's is on a CPU.
class ApproxTopK : public Kernel {
 public:
  explicit ApproxTopK(const KernelSetup& setup)
      : k_(setup.attrs.Int("k")),
        axis_(setup.attrs.Int("reduction_dimension")),
        ascends_(!setup.attrs.Bool("is_max_k")) {
    const float recall = setup.attrs.Float("recall_target");
    Require(recall > 0 && recall <= 1, "Invalid recall target: ", recall, "; it must be in (0, 1]");
  }

  void Run(KernelContext& c) const override {
    Dims order(c.input(0).rank());
    std::iota(order.begin(), order.end(), 0);
    const int axis = NormalizeAxis(axis_, c.input(0).rank());
    std::swap(order[axis], order.back());
    const Tensor x = Transposed(c.input(0), order);
    const int64_t length = x.shape().back();
    Require(k_ >= 0 && k_ <= length, "k = ", k_, " is not in [0, ", length,
            "], the size of the reduced axis");
    Shape shape = x.shape();
    shape.Set(x.rank() - 1, k_);
    Dims positions = PositionsByRank(x, 0, k_, ascends_);
    GatherRows(x, 1, x.elements(), 1, positions, c.Allocate(0, shape));
    for (int64_t& position : positions) position %= length;
    SetIndexOutput(c, 1, shape, positions);
    for (const int i : {0, 1}) c.SetOutput(i, Transposed(c.output(i), order));
  }

 private:
  int64_t k_;
  int64_t axis_;
  bool ascends_;
};

class NthElement : public Kernel {
 public:
  explicit NthElement(const KernelSetup& setup) : reverse_(setup.attrs.Bool("reverse")) {}

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    Require(x.rank() > 0, "input must be at least rank 1 but is rank 0");
    const int64_t n = ReadScalarIndex(c.input(1), "n");
    const int64_t length = x.shape().back();
    Require(n >= 0, "n must be non-negative but is ", n);
    Require(n < length, "input must have last dimension > n = ", n, ", but has shape ", x.shape());
    GatherRows(x, 1, x.elements(), 1, PositionsByRank(x, reverse_ ? n : length - 1 - n, 1),
               c.Allocate(0, x.shape().Sub(0, x.rank() - 1)));
  }

 private:
  bool reverse_;
};

class InTopK : public Kernel {
 public:
  explicit InTopK(const KernelSetup& setup) : k_(setup.op == "InTopK" ? setup.attrs.Int("k") : 0) {}

  void Run(KernelContext& c) const override {
    const Tensor& predictions = WithRank(c.input(0), 2, "predictions");
    const Dims targets = ReadIndexVector(c.input(1), "targets");
    const int64_t k = c.num_inputs() > 2 ? ReadScalarIndex(c.input(2), "k") : k_;
    const int64_t classes = predictions.dim(1);
    Require(predictions.dim(0) == c.input(1).dim(0), "First dimension of predictions ", predictions.dim(0),
            " must match length of targets ", targets.size());
    bool* is_in = c.Allocate(0, c.input(1).shape()).mutable_data<bool>();
    for (size_t row = 0; row < targets.size(); ++row) {
      const auto scores = predictions.span<float>().subspan(row * classes, classes);
      const int64_t target = targets[row];
      is_in[row] =
          target >= 0 && target < classes &&
          std::all_of(scores.begin(), scores.end(), [](float x) { return std::isfinite(x); }) &&
          std::count_if(scores.begin(), scores.end(), [&](float x) { return x > scores[target]; }) < k;
    }
  }

 private:
  int64_t k_;
};

template <bool kUpper>
void SearchSorted(KernelContext& c) {
  const Tensor sorted = WidenFloat16(WithRank(c.input(0), 2, "sorted_inputs"));
  const Tensor values = WidenFloat16(WithRank(c.input(1), 2, "values"));
  Require(sorted.dim(0) == values.dim(0), "Leading dim_size of both tensors must match, but the shapes are ",
          sorted.shape(), " and ", values.shape());
  Dims found(values.elements());
  Dispatch<Join<NativeFloatTypes, IntegerTypes>>(sorted.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < values.elements(); ++i) {
      const T* row = sorted.data<T>() + i / values.dim(1) * sorted.dim(1);
      const T value = values.data<T>()[i];
      // As in TensorFlow, a NaN's lower bound is the row's start and its upper bound the end.
      const auto is_before = [&](T element) { return kUpper ? !(value < element) : element < value; };
      found[i] = std::partition_point(row, row + sorted.dim(1), is_before) - row;
    }
  });
  SetIndexOutput(c, 0, values.shape(), found);
}

}  // namespace

void AddRankingOps(OpRegistry& ops) {
  ops.Add(
      "ArgMax(input: T, dimension: Tidx) -> (output: output_type) "
      "where T: type, Tidx: type = int32, output_type: type = int64",
      ArgExtreme<true>, shapes::Reduce);
  ops.Add(
      "ArgMin(input: T, dimension: Tidx) -> (output: output_type) "
      "where T: type, Tidx: type = int32, output_type: type = int64",
      ArgExtreme<false>, shapes::Reduce);
  ops.Add<TopK>(
      "TopK(input: T) -> (values: T, indices: int32) where k: int, sorted: bool = true, T: type "
      "=> {a[:-1] @k}");
  ops.Add<TopK>(
      "TopKV2(input: T, k: Tk) -> (values: T, indices: index_type) where sorted: bool = true, T: type, "
      "Tk: type = int32, index_type: type = int32 => {a[:-1] *b}");
  ops.Add<ApproxTopK>(
      "ApproxTopK(input: T) -> (values: T, indices: int32) where k: int, reduction_dimension: int = -1, "
      "recall_target: float = 0.95, is_max_k: bool = true, reduction_input_size_override: int = -1, "
      "aggregate_to_topk: bool = true, T: type => {?a}");
  ops.Add<NthElement>(
      "NthElement(input: T, n: int32) -> (values: T) where reverse: bool = false, T: type => {a[:-1]}");
  ops.Add<InTopK>(
      "InTopK(predictions: float, targets: T) -> (precision: bool) where k: int, T: type = int32 => {a[0]}");
  ops.Add<InTopK>(
      "InTopKV2(predictions: float, targets: T, k: T) -> (precision: bool) where T: type = int32 => {a[0]}");
  ops.Add(
      "UpperBound(sorted_inputs: T, values: T) -> (output: out_type) where T: type, out_type: type = int32 "
      "=> {b}",
      SearchSorted<true>);
  ops.Add(
      "LowerBound(sorted_inputs: T, values: T) -> (output: out_type) where T: type, out_type: type = int32 "
      "=> {b}",
      SearchSorted<false>);
}

}  // namespace runnel
