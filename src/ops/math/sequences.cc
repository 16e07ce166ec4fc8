#include <cmath>

#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/plain_loops.h"
#include "ops/arguments.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

template <class T>
int64_t RangeLength(T start, T limit, T delta) {
  Require(delta != 0, "Requires delta != 0");
  Require(delta > 0 ? start <= limit : start >= limit, "Requires start ",
          delta > 0 ? "<=" : ">=", " limit when delta ", delta > 0 ? ">" : "<", " 0, but start is ", start,
          " and limit is ", limit);
  constexpr int64_t kLongest = int64_t{1} << 62;
  if constexpr (std::is_integral_v<T>) {
    // Unsigned, since the distance between two int64 values may not be one.
    const auto magnitude = [&](uint64_t value) { return delta > 0 ? value : -value; };
    const uint64_t distance = magnitude(static_cast<uint64_t>(limit) - static_cast<uint64_t>(start));
    const uint64_t length = distance == 0 ? 0 : (distance - 1) / magnitude(delta) + 1;
    if (length < kLongest) return static_cast<int64_t>(length);
  } else {
    const T length = std::ceil(std::abs((limit - start) / delta));
    if (length < static_cast<T>(kLongest)) return static_cast<int64_t>(length);
  }
  throw InvalidArgument("the range from ", start, " to ", limit, " by ", delta, " has too many elements");
}

void Range(KernelContext& c) {
  Dispatch<Join<IndexTypes, FloatTypes>>(c.output_dtype(0), [&]<class T>() {
    const Widened<T> start = c.input(0).scalar<T>();
    const Widened<T> delta = c.input(2).scalar<T>();
    const int64_t length = RangeLength<Widened<T>>(start, c.input(1).scalar<T>(), delta);
    T* out = c.Allocate(0, {length}).template mutable_data<T>();
    ParallelFor(length, kVectorElementNs, [=](int64_t begin, int64_t end) {
      const auto fill = [=](int64_t first, int64_t count) {
        for (int64_t i = 0; i < count; ++i)
          out[first + i] = static_cast<T>(start + static_cast<Widened<T>>(first + i) * delta);
      };
      // At -O2 only a loop of a fixed length is vectorised.
      constexpr int64_t kBlock = 16;
      for (; begin + kBlock <= end; begin += kBlock) fill(begin, kBlock);
      fill(begin, end - begin);
    });
  });
}

void LinSpace(KernelContext& c) {
  const int64_t count = ReadScalarIndex(c.input(2), "num");
  Require(count > 0, "Requires num > 0: ", count);
  Dispatch<FloatTypes>(c.output_dtype(0), [&]<class T>() {
    const T start = WithRank(c.input(0), 0, "start").template scalar<T>();
    const T stop = WithRank(c.input(1), 0, "stop").template scalar<T>();
    T* out = c.Allocate(0, {count}).template mutable_data<T>();
    const Widened<T> step = (stop - start) / static_cast<Widened<T>>(count - 1);
    for (int64_t i = 1; i < count - 1; ++i)
      out[i] = static_cast<T>(start + step * static_cast<Widened<T>>(i));
    out[count - 1] = stop;
    out[0] = start;
  });
}

}  // namespace

void AddSequenceOps(OpRegistry& ops) {
  ops.Add("Range(start: Tidx, limit: Tidx, delta: Tidx) -> (output: Tidx) where Tidx: type = int32", Range,
          shapes::Range);
  ops.Add("LinSpace(start: T, stop: T, num: Tidx) -> (output: T) where T: type, Tidx: type = int32 => {*c}",
          LinSpace);
}

}  // namespace runnel
