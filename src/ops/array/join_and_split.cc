#include <algorithm>

#include "base/memory_limit.h"
#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Each of the `rows` rows of `out` is a row of each of the inputs [first, last), in turn.
void Interleave(const KernelContext& c, int first, int last, int64_t rows, Tensor& out) {
  if (out.elements() == 0) return;
  if (out.dtype() == DType::kString) {
    double text = 0;
    for (int i = first; i < last; ++i) text += static_cast<double>(TextBytes(c.input(i)));
    CheckRoomFor(text);
  }
  const int64_t out_length = out.elements() / rows;
  const auto copy_rows = [&](int64_t row, int64_t count) {
    int64_t offset = row * out_length;
    for (int i = first; i < last; ++i) {
      const int64_t length = c.input(i).elements() / rows;
      CopyRows(count, length, c.input(i), row * length, length, out, offset, out_length);
      offset += length;
    }
  };
  // All the inputs write to a band of short rows while it is in the nearest cache.
  constexpr int64_t kBandElements = 4096;
  if (out.elements() <= kBandElements || out_length > kBandElements / 4) return copy_rows(0, rows);
  const int64_t band = kBandElements / out_length;
  ParallelFor((rows + band - 1) / band, kVectorElementNs * kBandElements, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * band; row < end * band; row += band)
      copy_rows(row, std::min(band, rows - row));
  });
}

// The opposite: sets an output to its part of each row of `x`, which starts at `offset` and moves it on.
void TakePart(KernelContext& c, int output, const Shape& shape, const Tensor& x, int64_t rows,
              int64_t& offset) {
  const int64_t length = shape.elements() / std::max<int64_t>(rows, 1);
  if (rows == 1) {
    c.SetOutput(output, x.View(offset, shape));
  } else if (Tensor& part = c.Allocate(output, shape); length > 0) {
    CopyRows(rows, length, x, offset, x.elements() / rows, part, 0, length);
  }
  offset += length;
}

void CheckJoinable(std::span<const int64_t> first, std::span<const int64_t> other, int index, size_t axis) {
  Require(first.size() == other.size(), "Ranks of all input tensors should match: shape[0] = ", first,
          " vs. shape[", index, "] = ", other);
  for (size_t i = 0; i < first.size(); ++i) {
    Require(i == axis || first[i] == other[i], "Dimension ", i,
            " in both shapes must be equal: shape[0] = ", first, " vs. shape[", index, "] = ", other);
  }
}

int64_t CheckedSum(int64_t a, int64_t b) {
  Require(!__builtin_add_overflow(a, b, &a), "the sum of the sizes would overflow");
  return a;
}

template <bool kAxisComesFirst>
void Concat(KernelContext& c) {
  const int first = kAxisComesFirst ? 1 : 0;
  const int last = first + c.num_inputs() - 1;
  Require(first < last, "there must be at least one input");
  Shape shape = c.input(first).shape();
  for (int i = first; i < last; ++i)
    Require(c.input(i).rank() > 0, "Can't concatenate scalars (use tf.stack instead)");
  const int axis = NormalizeAxis(c.input(kAxisComesFirst ? 0 : last).ToInt(), shape.rank());
  int64_t size = 0;
  for (int i = first; i < last; ++i) {
    CheckJoinable(shape.dims(), c.input(i).shape().dims(), i - first, axis);
    size = CheckedSum(size, c.input(i).dim(axis));
  }
  shape.Set(axis, size);
  Interleave(c, first, last, shape.Product(0, axis), c.Allocate(0, shape));
}

Dims ShapeToJoin(const KernelContext& c, int index) {
  const Tensor& shape = c.input(index + 1);
  Require(shape.rank() == 1, "input ", index, " should be a vector, but got shape ", shape.shape());
  return ReadIndices(shape);
}

void ConcatOffset(KernelContext& c) {
  Require(c.num_inputs() > 1, "there must be at least one shape");
  const Dims first = ShapeToJoin(c, 0);
  const int64_t given = ReadScalarIndex(c.input(0), "concat_dim");
  const int64_t axis = given < 0 ? given + std::ssize(first) : given;
  Require(axis >= 0 && axis < std::ssize(first), "Concat dim is out of range: ", given, " vs. ",
          first.size());
  Dims offset(first.size());
  for (int i = 0; i < c.num_outputs(); ++i) {
    const Dims dims = ShapeToJoin(c, i);
    Require(dims.size() == first.size(), "input ", i, " should contain ", first.size(), " elements, but got ",
            dims.size());
    CheckJoinable(first, dims, i, axis);
    SetIndexVector(c, i, offset);
    offset[axis] = CheckedSum(offset[axis], dims[axis]);
  }
}

class Pack : public Kernel {
 public:
  explicit Pack(const KernelSetup& setup) : axis_(setup.attrs.Int("axis")) {
    Require(!setup.input_types.empty(), "there must be at least one input");
  }

  void Run(KernelContext& c) const override {
    Shape shape = c.input(0).shape();
    for (int i = 1; i < c.num_inputs(); ++i) {
      Require(c.input(i).shape() == shape, "Shapes of all inputs must match: values[0].shape = ", shape,
              " != values[", i, "].shape = ", c.input(i).shape());
    }
    const int axis = NormalizeAxis(axis_, shape.rank() + 1);
    shape.Insert(axis, c.num_inputs());
    if (c.num_inputs() == 1) return c.SetOutput(0, c.TakeInput(0)).Reshape(shape);
    Interleave(c, 0, c.num_inputs(), shape.Product(0, axis), c.Allocate(0, shape));
  }

 private:
  int64_t axis_;
};

void CheckRowOf(const Shape& whole, const Tensor& row) {
  Require(whole.rank() > 0 && row.shape() == JoinShapes({1}, whole, 1), "a value of shape ", row.shape(),
          " is not one row of shape ", whole);
}

void ParallelConcat(KernelContext& c) {
  Require(c.num_inputs() > 0, "there must be at least one input");
  const Shape shape = JoinShapes({c.num_inputs()}, WithRankAtLeast(c.input(0), 1, "a value").shape(), 1);
  for (int i = 0; i < c.num_inputs(); ++i) CheckRowOf(shape, c.input(i));
  Interleave(c, 0, c.num_inputs(), 1, c.Allocate(0, shape));
}

// TensorFlow's master rewrites ParallelConcat to these two: the updates write into the one volatile start.
class ParallelConcatStart : public Kernel {
 public:
  explicit ParallelConcatStart(const KernelSetup& setup)
      : shape_(setup.attrs.ShapeValue("shape").ToShape()) {}
  void Run(KernelContext& c) const override {
    c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), shape_).VolatileClone());
  }

 private:
  Shape shape_;
};

class ParallelConcatUpdate : public Kernel {
 public:
  explicit ParallelConcatUpdate(const KernelSetup& setup) : row_(setup.attrs.Int("loc")) {}

  void Run(KernelContext& c) const override {
    Tensor& whole = c.SetOutput(0, c.input(0));
    const Tensor& row = c.input(1);
    Require(whole.is_volatile(),
            "the value must come straight from _ParallelConcatStart; place both on one device");
    CheckRowOf(whole.shape(), row);
    Require(row_ >= 0 && row_ < whole.dim(0), "loc ", row_, " is not a row of shape ", whole.shape());
    CopyElements(row, 0, whole, row_ * row.elements(), row.elements());
  }

 private:
  int64_t row_;
};

void TakeEqualParts(KernelContext& c, const Shape& part, const Tensor& x, int axis) {
  const int64_t rows = x.shape().Product(0, axis);
  int64_t offset = 0;
  for (int i = 0; i < c.num_outputs(); ++i) TakePart(c, i, part, x, rows, offset);
}

class Unpack : public Kernel {
 public:
  explicit Unpack(const KernelSetup& setup) : axis_(setup.attrs.Int("axis")) {}

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    const int axis = NormalizeAxis(axis_, x.rank());
    Require(x.dim(axis) == c.num_outputs(), "Input shape axis ", axis, " must equal ", c.num_outputs(),
            ", got shape ", x.shape());
    Shape part = x.shape();
    part.Erase(axis);
    TakeEqualParts(c, part, x, axis);
  }

 private:
  int64_t axis_;
};

void Split(KernelContext& c) {
  const Tensor& x = c.input(1);
  const int axis = NormalizeAxis(ReadScalarIndex(c.input(0), "split_dim"), x.rank());
  Require(c.num_outputs() > 0 && x.dim(axis) % c.num_outputs() == 0,
          "Number of ways to split should evenly divide the split dimension, but got split_dim ", axis,
          " (size = ", x.dim(axis), ") and num_split ", c.num_outputs());
  Shape part = x.shape();
  part.Set(axis, x.dim(axis) / c.num_outputs());
  TakeEqualParts(c, part, x, axis);
}

void SplitV(KernelContext& c) {
  const Tensor& x = c.input(0);
  Require(c.input(2).elements() == 1, "split_dim must have exactly one element, but is ", c.input(2));
  const int axis = NormalizeAxis(c.input(2).ToInt(), x.rank());
  const Dims sizes = ReadIndexVector(c.input(1), "size_splits");
  Require(c.input(1).dim(0) == c.num_outputs(), "size_splits must have num_split = ", c.num_outputs(),
          " elements, but is ", sizes);
  const int64_t open_sizes = std::count(sizes.begin(), sizes.end(), -1);
  Require(open_sizes <= 1, "There can only be one -1 in size_splits, which is ", sizes);
  int64_t rest = x.dim(axis);
  for (size_t i = 0; i < sizes.size(); ++i) {
    Require(sizes[i] >= -1, "Split size at index ", i, " must be >= 0. Got: ", sizes[i]);
    if (rest >= 0 && sizes[i] > 0) rest -= sizes[i];
  }
  Require(
      rest == 0 || (rest > 0 && open_sizes == 1),
      "Determined shape must either match input shape along split_dim, or leave room for a -1: the sizes ",
      sizes, " must sum to ", x.dim(axis), ", the size of dimension ", axis);
  Shape part = x.shape();
  int64_t offset = 0;
  for (int i = 0; i < c.num_outputs(); ++i) {
    part.Set(axis, sizes[i] == -1 ? rest : sizes[i]);
    TakePart(c, i, part, x, x.shape().Product(0, axis), offset);
  }
}

}  // namespace

void AddJoinAndSplitOps(OpRegistry& ops) {
  ops.Add("Concat(concat_dim: int32, values: N * T) -> (output: T) where N: int, T: type", Concat<true>,
          shapes::Concat);
  ops.Add("ConcatV2(values: N * T, axis: Tidx) -> (output: T) where N: int, T: type, Tidx: type = int32",
          Concat<false>, shapes::Concat);
  ops.Add(
      "ConcatOffset(concat_dim: int32, shape: N * shape_type) -> (offset: N * shape_type) where N: int, "
      "shape_type: type = int32 => {b}",
      ConcatOffset);
  ops.Add("ParallelConcat(values: N * T) -> (output: T) where N: int, T: type, shape: shape => {@shape}",
          ParallelConcat);
  ops.Add<ParallelConcatStart>(
      "stateful _ParallelConcatStart() -> (output: dtype) where shape: shape, dtype: type => {@shape}");
  ops.Add<ParallelConcatUpdate>(
      "stateful _ParallelConcatUpdate(value: T, update: T) -> (output: T) where T: type, loc: int => {a}");
  ops.Add<Pack>("Pack(values: N * T) -> (output: T) where N: int, T: type, axis: int = 0", shapes::Pack);
  ops.Add<Unpack>("Unpack(value: T) -> (output: num * T) where num: int, T: type, axis: int = 0",
                  shapes::Unpack);
  ops.Add("Split(split_dim: int32, value: T) -> (output: num_split * T) where num_split: int, T: type", Split,
          shapes::Split);
  ops.Add(
      "SplitV(value: T, size_splits: Tlen, split_dim: int32) -> (output: num_split * T) "
      "where num_split: int, T: type, Tlen: type = int64",
      SplitV, shapes::SplitV);
}

}  // namespace runnel
