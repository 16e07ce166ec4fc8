#include "kernels/broadcast.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/element_types.h"
#include "kernels/vector_moves.h"

namespace runnel {
namespace {

using Offsets = LoopNest::Offsets;

// Loops over `out` in which array 0 is the result and the others are the operands.
LoopNest NestFor(const Shape& out, std::initializer_list<const Shape*> operands) {
  absl::InlinedVector<Dims, 4> strides = {RowMajorStrides(out.dims())};
  for (const Shape* operand : operands) strides.push_back(BroadcastStrides(*operand, out));
  LoopNest nest;
  for (int axis = 0; axis < out.rank(); ++axis) {
    Offsets steps{};
    for (size_t array = 0; array < strides.size(); ++array) steps[array] = strides[array][axis];
    nest.Nest(out[axis], steps);
  }
  return nest;
}

// A binary loop, addressed in elements.
struct BinaryCall {
  void operator()(const Offsets& at, int64_t count) const {
    loop(a + at[1] * in_size, b + at[2] * in_size, out + at[0] * out_size, count, repeat);
  }

  BinaryLoop loop;
  const char* a;
  const char* b;
  char* out;
  int64_t in_size;
  int64_t out_size;
  Repeat repeat = Repeat::kNeither;
};

void RunFlat(const BinaryCall& call, int64_t count, double ns_per_element) {
  ParallelFor(count, ns_per_element, [&](int64_t begin, int64_t end) {
    call({begin, call.repeat == Repeat::kLeft ? 0 : begin, call.repeat == Repeat::kRight ? 0 : begin},
         end - begin);
  });
}

constexpr int64_t kShortRowBytes = 256;

// One short row against many, as in [height, width, 3] * [3]: copies of it make a row worth a call.
void RunAgainstShortRow(BinaryCall call, bool row_is_left, int64_t row, int64_t count,
                        double ns_per_element) {
  alignas(64) char pattern[16 * kShortRowBytes];
  const int64_t row_bytes = row * call.in_size;
  const int64_t copies = std::min<int64_t>(sizeof(pattern) / row_bytes / 16 * 16, count / row);
  const char*& operand = row_is_left ? call.a : call.b;
  for (int64_t copy = 0; copy < copies; ++copy) std::memcpy(pattern + copy * row_bytes, operand, row_bytes);
  operand = pattern;
  const int64_t span = copies * row;
  ParallelFor((count + span - 1) / span, ns_per_element * span, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * span; at < end * span; at += span) {
      call({at, row_is_left ? 0 : at, row_is_left ? at : 0}, std::min(span, count - at));
    }
  });
}

}  // namespace

std::optional<Shape> TryBroadcastShapes(const Shape& a, const Shape& b) {
  const Shape& longer = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  Dims dims(longer.begin(), longer.end());
  int64_t* size = dims.data() + (longer.rank() - shorter.rank());
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (*size != other && other != 1) return std::nullopt;
    ++size;
  }
  return Shape(dims);
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  std::optional<Shape> shape = TryBroadcastShapes(a, b);
  if (!shape) {
    throw InvalidArgument("Incompatible shapes: ", a, " vs. ", b,
                          "; counted from the last, each pair of sizes must be equal or include a 1");
  }
  return *std::move(shape);
}

Dims BroadcastStrides(const Shape& from, const Shape& to) {
  Dims strides(to.rank());
  int64_t stride = 1;
  for (int back = 1; back <= from.rank(); ++back) {
    const int64_t size = from[from.rank() - back];
    strides[to.rank() - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
  return strides;
}

void ApplyUnary(UnaryLoop loop, double ns_per_element, const Tensor& x, Tensor& out) {
  ParallelFor(out.elements(), ns_per_element, [&](int64_t begin, int64_t end) {
    loop(static_cast<const char*>(x.raw()) + begin * PlainSize(x.dtype()),
         static_cast<char*>(out.mutable_raw()) + begin * PlainSize(out.dtype()), end - begin);
  });
}

void ApplyBinary(BinaryLoop loop, double ns_per_element, const Tensor& a, const Tensor& b, Tensor& out) {
  const int64_t count = out.elements();
  if (count == 0) return;
  BinaryCall call{loop,
                  static_cast<const char*>(a.raw()),
                  static_cast<const char*>(b.raw()),
                  static_cast<char*>(out.mutable_raw()),
                  static_cast<int64_t>(ElementSize(a.dtype())),
                  static_cast<int64_t>(ElementSize(out.dtype()))};
  if (a.elements() == count && b.elements() == count) return RunFlat(call, count, ns_per_element);
  if (a.elements() == 1 || b.elements() == 1) {
    call.repeat = a.elements() == 1 ? Repeat::kLeft : Repeat::kRight;
    return RunFlat(call, count, ns_per_element);
  }
  LoopNest nest = NestFor(out.shape(), {&a.shape(), &b.shape()});
  const LoopNest::Level row = nest.TakeInnermost();
  if (row.strides[1] == 0) call.repeat = Repeat::kLeft;
  if (row.strides[2] == 0) call.repeat = Repeat::kRight;
  if (call.repeat == Repeat::kNeither && nest.depth() == 1 && IsPlain(a.dtype()) &&
      row.size * call.in_size <= kShortRowBytes && nest.turns() >= 256) {
    return RunAgainstShortRow(call, a.elements() == row.size, row.size, count, ns_per_element);
  }
  ForEachRow(nest, row, ns_per_element, call);
}

void ApplySelect(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out) {
  if (out.elements() == 0) return;
  LoopNest nest = NestFor(out.shape(), {&condition.shape(), &a.shape(), &b.shape()});
  const LoopNest::Level row = nest.TakeInnermost();
  DispatchOnStorage(out.dtype(), [&]<class T>() {
    const auto choose = [&](const Offsets& at, int64_t count) {
      T* to = static_cast<T*>(out.mutable_raw()) + at[0];
      const bool* flags = condition.data<bool>() + at[1];
      const T* choices[] = {static_cast<const T*>(b.raw()) + at[3], static_cast<const T*>(a.raw()) + at[2]};
      if (sizeof(T) == 4 && row.strides[1] != 0) {
        return SelectWords(flags, choices[1], row.strides[2] == 0, choices[0], row.strides[3] == 0, to,
                           count);
      }
      for (int64_t i = 0; i < count; ++i) {
        const bool flag = flags[i * row.strides[1]];
        to[i] = choices[flag ? 1 : 0][i * row.strides[flag ? 2 : 3]];
      }
    };
    ForEachRow(nest, row, sizeof(T) == 4 ? kVectorElementNs : kPlainElementNs, choose);
  });
}

}  // namespace runnel
