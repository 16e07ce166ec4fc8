#include "kernels/reduce.h"

#include <algorithm>
#include <limits>

#include "base/allocator.h"
#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/copy.h"
#include "kernels/plain_loops.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

template <class T, class Function>
void PlainFold(const void* from, int64_t rows, int64_t length, void* out) {
  const T* x = static_cast<const T*>(from);
  for (int64_t row = 0; row < rows; ++row, x += length) {
    Widened<T> result = x[0];
    for (int64_t i = 1; i < length; ++i) result = Function()(result, Widen(x[i]));
    static_cast<T*>(out)[row] = static_cast<T>(result);
  }
}

// One flag of the value `kDecisive` settles a row.
template <bool kDecisive>
void FoldFlags(const void* x, int64_t rows, int64_t length, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const bool is_settled =
        std::memchr(static_cast<const bool*>(x) + row * length, kDecisive, length) != nullptr;
    static_cast<bool*>(out)[row] = is_settled == kDecisive;
  }
}

template <class T, class Function>
Reducer PlainReducer(Function /*function*/, Widened<T> identity) {
  return {&PlainFold<T, Function>, &PlainBinaryLoop<T, Function>, Tensor::Scalar(static_cast<T>(identity))};
}

Reducer FindPlainReducer(Reduction reduction, DType dtype) {
  if (reduction == Reduction::kSum || reduction == Reduction::kProduct) {
    return Dispatch<NumericTypes>(dtype, [&]<class T>() {
      return reduction == Reduction::kSum ? PlainReducer<T>(kPlus, 0) : PlainReducer<T>(kTimes, 1);
    });
  }
  if (dtype == DType::kBool) {
    Reducer reducer = reduction == Reduction::kMax ? PlainReducer<bool>(kLarger, false)
                                                   : PlainReducer<bool>(kSmaller, true);
    reducer.fold = reduction == Reduction::kMax ? &FoldFlags<true> : &FoldFlags<false>;
    return reducer;
  }
  return Dispatch<RealTypes>(dtype, [&]<class T>() {
    using Limits = std::numeric_limits<Widened<T>>;
    return reduction == Reduction::kMax
               ? PlainReducer<T>(kLarger, Limits::has_infinity ? -Limits::infinity() : Limits::lowest())
               : PlainReducer<T>(kSmaller, Limits::has_infinity ? Limits::infinity() : Limits::max());
  });
}

// One reduction of the middle axis of [outer, length, inner], all of which are positive.
class AxisReduction {
 public:
  explicit AxisReduction(const Reducer& reducer) : reducer_(reducer), size_(reducer.identity.byte_size()) {}

  // Blocks of the axis are reduced first, and then their results.
  void Run(const char* x, int64_t outer, int64_t length, int64_t inner, char* out) const {
    const int64_t block = BlockLength(inner);
    const int64_t blocks = (length + block - 1) / block;
    if (blocks == 1) return ReduceBlocks(x, outer, length, inner, 1, out);
    const Scratch<char> partial(outer * blocks * inner * size_);
    ReduceBlocks(x, outer, length, inner, blocks, partial.data());
    Run(partial.data(), outer, blocks, inner, out);
  }

 private:
  static constexpr int64_t kFoldBlock = 2048;
  static constexpr int64_t kColumnBlock = 64;
  // So many running results stay in the nearest cache.
  static constexpr int64_t kColumnsAtOnce = 2048;

  static constexpr int64_t kNarrowRow = 32;

  static int64_t BlockLength(int64_t inner) {
    return inner <= kNarrowRow ? kFoldBlock / inner : kColumnBlock;
  }

  void ReduceBlocks(const char* x, int64_t outer, int64_t length, int64_t inner, int64_t blocks,
                    char* out) const {
    if (inner > 1 && inner <= kNarrowRow) return CombineHalves(x, outer, length, inner, blocks, out);
    if (inner > 1) return CombineRows(x, outer, length, inner, blocks, out);
    ParallelFor(outer * blocks, 2 + kVectorElementNs * length / blocks, [&](int64_t begin, int64_t end) {
      if (blocks == 1)
        return reducer_.fold(x + begin * length * size_, end - begin, length, out + begin * size_);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % blocks * kFoldBlock;
        reducer_.fold(x + (task / blocks * length + first) * size_, 1, std::min(kFoldBlock, length - first),
                      out + task * size_);
      }
    });
  }

  // Narrow rows would not fill a vector, so one half of a block is combined with the other until a row is
  // left.
  void CombineHalves(const char* x, int64_t outer, int64_t length, int64_t inner, int64_t blocks,
                     char* out) const {
    const int64_t block = BlockLength(inner);
    const int64_t row_bytes = inner * size_;
    ParallelFor(
        outer * blocks, 20 + kVectorElementNs * inner * length / blocks, [&](int64_t begin, int64_t end) {
          alignas(64) char work[kFoldBlock / 2 * sizeof(Complex128)];
          for (int64_t task = begin; task < end; ++task) {
            const int64_t first = task % blocks * block;
            const char* source = x + (task / blocks * length + first) * row_bytes;
            for (int64_t rows = std::min(block, length - first); rows > 1; source = work) {
              const int64_t half = rows / 2;
              reducer_.combine(source, source + half * row_bytes, work, half * inner, Repeat::kNeither);
              if (rows % 2 != 0)
                reducer_.combine(work, source + (rows - 1) * row_bytes, work, inner, Repeat::kNeither);
              rows = half;
            }
            std::memcpy(out + task * row_bytes, source, row_bytes);
          }
        });
  }

  void CombineRows(const char* x, int64_t outer, int64_t length, int64_t inner, int64_t blocks,
                   char* out) const {
    const int64_t strips = (inner + kColumnsAtOnce - 1) / kColumnsAtOnce;
    const double task_ns = (3 + kVectorElementNs * inner / strips) * length / blocks;
    ParallelFor(outer * blocks * strips, task_ns, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t block = task / strips;
        const int64_t column = task % strips * kColumnsAtOnce;
        const int64_t width = std::min(kColumnsAtOnce, inner - column);
        const int64_t first = block % blocks * kColumnBlock;
        const char* source = x + ((block / blocks * length + first) * inner + column) * size_;
        char* result = out + (block * inner + column) * size_;
        std::memcpy(result, source, width * size_);
        for (int64_t row = 1; row < std::min(kColumnBlock, length - first); ++row) {
          reducer_.combine(result, source + row * inner * size_, result, width, Repeat::kNeither);
        }
      }
    });
  }

  const Reducer& reducer_;
  int64_t size_;
};

}  // namespace

Reducer FindReducer(Reduction reduction, DType dtype) {
  constexpr VectorBinary kCombiners[] = {VectorBinary::kAdd, VectorBinary::kMul, VectorBinary::kMaximum,
                                         VectorBinary::kMinimum};
  Reducer reducer = FindPlainReducer(reduction, dtype);
  if (const FoldLoop fold = FindVectorFold(reduction, dtype)) reducer.fold = fold;
  if (const BinaryLoop loop = FindVectorLoop(kCombiners[static_cast<int>(reduction)], dtype)) {
    reducer.combine = loop;
  }
  return reducer;
}

void Reduce(const Reducer& reducer, const Tensor& x, std::span<const bool> is_reduced, Tensor& out) {
  if (x.elements() == 0) return FillWith(reducer.identity, out);
  if (x.elements() == out.elements()) return CopyElements(x, 0, out, 0, x.elements());
  // Each run of reduced axes takes one pass, from the innermost outwards.
  Tensor rest = x;
  int64_t inner = 1;
  for (int axis = x.rank() - 1; rest.elements() > out.elements();) {
    for (; !is_reduced[axis] || x.dim(axis) == 1; --axis) inner *= x.dim(axis);
    int64_t length = 1;
    for (; axis >= 0 && (is_reduced[axis] || x.dim(axis) == 1); --axis) length *= x.dim(axis);
    const int64_t results = rest.elements() / length;
    const bool is_last = results == out.elements();
    Tensor partial = is_last ? Tensor() : Tensor(x.dtype(), {results});
    AxisReduction(reducer).Run(static_cast<const char*>(rest.raw()), results / inner, length, inner,
                               static_cast<char*>((is_last ? out : partial).mutable_raw()));
    if (is_last) return;
    rest = std::move(partial);
  }
}

}  // namespace runnel
