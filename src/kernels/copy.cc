#include "kernels/copy.h"

#include <algorithm>
#include <cstring>

#include "base/memory_limit.h"
#include "base/parallel.h"
#include "kernels/element_types.h"
#include "kernels/prefetch.h"
#include "kernels/vector_moves.h"

namespace runnel {
namespace {

using Level = LoopNest::Level;
// The arrays of a copy's loop nest.
constexpr int kFrom = 0;
constexpr int kTo = 1;

double NsPerElement(DType dtype) { return IsPlain(dtype) ? 0.03 * PlainSize(dtype) : 20; }

template <class T>
void Fill(T* to, int64_t count, const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    // Doubling what is done leaves the work to memcpy, in pieces that stay in the nearest cache.
    constexpr int64_t kFirst = 16;
    constexpr int64_t kLongest = 8192 / sizeof(T);
    std::fill_n(to, std::min(count, kFirst), value);
    for (int64_t done = kFirst; done < count;) {
      const int64_t piece = std::min({done, kLongest, count - done});
      std::memcpy(to + done, to, piece * sizeof(T));
      done += piece;
    }
  } else {
    std::fill_n(to, count, value);
  }
}

template <class T>
void CopyPlane(const T* from, T* to, const Level& outer, const Level& inner) {
  const int64_t from_step = inner.strides[kFrom];
  const int64_t to_step = inner.strides[kTo];
  const int64_t length = inner.size;
  if (sizeof(T) == 4 && to_step == 1 && outer.strides[kFrom] == 1 && from_step != 1 && from_step != 0) {
    return TransposeWords(from, from_step, to, outer.strides[kTo], length, outer.size);
  }
  // The long loop goes inside, where the plane is small enough to stay in the cache between passes.
  if (length <= 4 && outer.size > length && outer.size <= 4096) return CopyPlane(from, to, inner, outer);
  for (int64_t row = 0; row < outer.size; ++row) {
    const T* source = from + row * outer.strides[kFrom];
    T* target = to + row * outer.strides[kTo];
    if (length > 4 && to_step == 1 && from_step == 1) {
      std::copy_n(source, length, target);
    } else if (length > 4 && to_step == 1 && from_step == 0) {
      Fill(target, length, *source);
    } else {
      for (int64_t i = 0; i < length; ++i) target[i * to_step] = source[i * from_step];
    }
  }
}

using PlaneCopier = void (*)(const void* from, void* to, const Level& outer, const Level& inner);

PlaneCopier CopierFor(DType dtype) {
  return DispatchOnStorage(dtype, []<class T>() -> PlaneCopier {
    return [](const void* from, void* to, const Level& outer, const Level& inner) {
      CopyPlane(static_cast<const T*>(from), static_cast<T*>(to), outer, inner);
    };
  });
}

// The level to pair with `inner`. In a transpose, the one that reads neighbours shares its cache lines.
Level TakePartner(LoopNest& nest, const Level& inner) {
  for (int index = 0; inner.strides[kFrom] != 1 && index < nest.depth(); ++index) {
    if (nest.level(index).strides[kFrom] == 1) return nest.Take(index);
  }
  return nest.TakeInnermost();
}

// The text of strings is counted only once it is copied, and repeats can multiply it without bound.
void CheckRoomForRepeats(LoopNest nest, const std::string* from) {
  double repeats = 1;
  for (int index = nest.depth() - 1; index >= 0; --index) {
    if (nest.level(index).strides[kFrom] == 0) repeats *= nest.Take(index).size;
  }
  double bytes = 0;
  nest.ForEach(0, nest.turns(), [&](const LoopNest::Offsets& at) { bytes += from[at[kFrom]].size(); });
  CheckRoomFor(bytes * repeats);
}

void CheckRoomForRows(const std::string* from, int64_t blocks, int64_t from_rows, int64_t length,
                      std::span<const int64_t> rows) {
  double bytes = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    for (const int64_t row : rows) {
      for (const std::string& text : std::span(from + (block * from_rows + row) * length, length))
        bytes += text.size();
    }
  }
  CheckRoomFor(bytes);
}

void CopyNest(LoopNest& nest, const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset) {
  if (to.dtype() == DType::kString) CheckRoomForRepeats(nest, from.data<std::string>() + from_offset);
  const Level inner = nest.TakeInnermost();
  const Level outer = TakePartner(nest, inner);
  const PlaneCopier copy = CopierFor(to.dtype());
  const auto size = static_cast<int64_t>(ElementSize(to.dtype()));
  const char* source = static_cast<const char*>(from.raw()) + from_offset * size;
  char* target = static_cast<char*>(to.mutable_raw()) + to_offset * size;
  const double ns = NsPerElement(to.dtype()) * (inner.strides[kFrom] == 1 ? 1 : 3);
  // A transpose is cut along its longer axis, so that its pieces stay wide enough for vectors.
  if (outer.size == 1 || (inner.strides[kFrom] > 1 && inner.size > outer.size)) {
    return ForEachRow(nest, inner, ns * outer.size, [&](const LoopNest::Offsets& at, int64_t count) {
      copy(source + at[kFrom] * size, target + at[kTo] * size, outer, {count, inner.strides});
    });
  }
  ForEachRow(nest, outer, 2 + ns * inner.size, [&](const LoopNest::Offsets& at, int64_t count) {
    copy(source + at[kFrom] * size, target + at[kTo] * size, {count, outer.strides}, inner);
  });
}

}  // namespace

void CopyStrided(std::span<const int64_t> dims, const Tensor& from, const Layout& source, Tensor& to,
                 const Layout& target) {
  LoopNest nest;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 0) return;
    nest.Nest(dims[axis], {source.strides[axis], target.strides[axis]});
  }
  CopyNest(nest, from, source.offset, to, target.offset);
}

Tensor ReadStrided(const Shape& shape, const Tensor& from, const Layout& source) {
  Tensor result(from.dtype(), shape);
  CopyStrided(shape.dims(), from, source, result, DenseLayout(shape.dims()));
  return result;
}

void CopyRows(int64_t rows, int64_t length, const Tensor& from, int64_t from_offset, int64_t from_stride,
              Tensor& to, int64_t to_offset, int64_t to_stride) {
  if (rows == 0 || length == 0) return;
  constexpr int64_t kFewElements = 4096;
  if (const size_t size = PlainSize(to.dtype()); size != 0 && rows * length <= kFewElements) {
    return CopierFor(to.dtype())(static_cast<const char*>(from.raw()) + from_offset * size,
                                 static_cast<char*>(to.mutable_raw()) + to_offset * size,
                                 {rows, {from_stride, to_stride}}, {length, {1, 1}});
  }
  LoopNest nest;
  nest.Nest(rows, {from_stride, to_stride});
  nest.Nest(length, {1, 1});
  CopyNest(nest, from, from_offset, to, to_offset);
}

Tensor Transposed(const Tensor& x, std::span<const int64_t> permutation) {
  const Dims strides = RowMajorStrides(x.shape().dims());
  Dims dims;
  Layout source;
  bool keeps_order = true;
  int64_t last_long_axis = -1;
  for (const int64_t axis : permutation) {
    dims.push_back(x.shape().dims()[axis]);
    source.strides.push_back(strides[axis]);
    if (dims.back() != 1) keeps_order &= std::exchange(last_long_axis, axis) < axis;
  }
  return keeps_order ? x.Reshaped(Shape(dims)) : ReadStrided(Shape(dims), x, source);
}

void FillWith(const Tensor& value, Tensor& to) {
  if (to.elements() == 0) return;
  LoopNest nest;
  nest.Nest(to.elements(), {0, 1});
  CopyNest(nest, value, 0, to, 0);
}

void GatherRows(const Tensor& from, int64_t blocks, int64_t from_rows, int64_t length,
                std::span<const int64_t> rows, Tensor& to) {
  if (to.elements() == 0) return;
  if (to.dtype() == DType::kString)
    CheckRoomForRows(from.data<std::string>(), blocks, from_rows, length, rows);
  const auto count = static_cast<int64_t>(rows.size());
  DispatchOnStorage(to.dtype(), [&]<class T>() {
    ParallelFor(blocks * count, 3 + NsPerElement(to.dtype()) * length, [&](int64_t begin, int64_t end) {
      const T* block = static_cast<const T*>(from.raw()) + begin / count * from_rows * length;
      T* target = static_cast<T*>(to.mutable_raw());
      for (int64_t turn = begin, i = begin % count; turn < end; ++turn) {
        if (length == 1) {
          target[turn] = block[rows[i]];
        } else {
          if (i + kRowsAhead < count) PrefetchRow(block, rows[i + kRowsAhead], length * sizeof(T));
          std::copy_n(block + rows[i] * length, length, target + turn * length);
        }
        if (++i < count) continue;
        i = 0;
        block += from_rows * length;
      }
    });
  });
}

}  // namespace runnel
