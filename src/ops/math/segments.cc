#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "ops/math/divide_rows.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// What a segment's sum is divided by.
enum class Divisor : uint8_t { kOne, kCount, kRootOfCount };

int64_t RowLength(const Tensor& x) { return x.shape().Product(1, x.rank()); }

void DivideSegments(Tensor& x, std::span<const int64_t> ids, Divisor divisor) {
  if (divisor == Divisor::kOne || x.elements() == 0) return;
  std::vector<double> divisors(x.dim(0));
  for (const int64_t id : ids) ++divisors[id];
  for (double& count : divisors) count = std::max(divisor == Divisor::kCount ? count : std::sqrt(count), 1.0);
  DivideRows(x, divisors);
}

// The number of segments that sorted ids need.
int64_t CheckSortedIds(std::span<const int64_t> ids) {
  if (ids.empty()) return 0;
  Require(ids.back() >= 0, "segment ids must be >= 0");
  Require(ids.back() < std::numeric_limits<int64_t>::max(), "segment id ", ids.back(), " is too large");
  for (size_t i = 0; i < ids.size(); ++i) {
    Require(ids[i] >= 0 && ids[i] <= ids.back(), "Segment id ", ids[i], " out of range [0, ", ids.back() + 1,
            "), possibly because 'segment_ids' input is not sorted.");
    Require(i == 0 || ids[i - 1] <= ids[i], "segment ids are not increasing; sort them");
  }
  return ids.back() + 1;
}

int64_t ReadSegmentCount(const Tensor& tensor) {
  Require(tensor.rank() == 0, "num_segments should be a scalar, not shape ", tensor.shape());
  const int64_t count = tensor.ToInt();
  Require(count >= 0, "num_segments must not be negative, but it is ", count);
  return count;
}

template <Reduction kReduction>
class SegmentKernel : public Kernel {
 public:
  explicit SegmentKernel(const KernelSetup& setup)
      : reducer_(FindReducer(kReduction, WidenedDType(setup.input_types[0].dtype))) {}

 protected:
  static constexpr bool kIsExtreme = kReduction == Reduction::kMax || kReduction == Reduction::kMin;

  // Rows that start as `initial`, in the working dtype, with the rows of `data` combined into them.
  Tensor Combined(const Tensor& data, std::span<const int64_t> sources, std::span<const int64_t> targets,
                  const Shape& shape, const Tensor& initial) const {
    Tensor result(identity().dtype(), shape);
    FillWith(initial, result);
    ReduceRows(reducer_.combine, WidenFloat16(data), sources, targets, RowLength(result), result);
    return result;
  }
  const Tensor& identity() const { return reducer_.identity; }

 private:
  Reducer reducer_;
};

template <Reduction kReduction, Divisor kDivisor = Divisor::kOne>
class SortedSegments : public SegmentKernel<kReduction> {
 public:
  using SegmentKernel<kReduction>::SegmentKernel;

  void Run(KernelContext& c) const override {
    const Tensor& data = WithRankAtLeast(c.input(0), 1, "data");
    const Dims ids = ReadIndexVector(c.input(1), "segment_ids");
    Require(c.input(1).dim(0) == data.dim(0), "segment_ids should be the same size as dimension 0 of input, ",
            data.dim(0), ", but has ", ids.size());
    const Shape shape = JoinShapes({CheckSortedIds(ids)}, data.shape(), 1);
    Tensor result = this->Combined(data, {}, ids, shape, this->identity());
    DivideSegments(result, ids, kDivisor);
    if (this->kIsExtreme) ZeroEmptySegments(result, ids);
    c.SetOutput(0, CastTo(data.dtype(), result));
  }

 private:
  static void ZeroEmptySegments(Tensor& result, std::span<const int64_t> ids) {
    const size_t row_bytes = RowLength(result) * PlainSize(result.dtype());
    int64_t next = 0;
    for (const int64_t id : ids) {
      char* gap = static_cast<char*>(result.mutable_raw()) + next * row_bytes;
      if (id > next) std::memset(gap, 0, (id - next) * row_bytes);
      next = id + 1;
    }
  }
};

template <Reduction kReduction>
class UnsortedSegments : public SegmentKernel<kReduction> {
 public:
  using SegmentKernel<kReduction>::SegmentKernel;

  void Run(KernelContext& c) const override {
    const Tensor& data = c.input(0);
    const Shape& id_shape = c.input(1).shape();
    const Dims ids = ReadIndices(c.input(1));
    const int64_t count = ReadSegmentCount(c.input(2));
    Require(StartsWith(data.shape(), id_shape), "data.shape = ", data.shape(),
            " does not start with segment_ids.shape = ", id_shape);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < count) continue;
      throw InvalidArgument("segment_ids", PositionIn(id_shape, i), " = ", ids[i], " is out of range [0, ",
                            count, ")");
    }
    const Shape shape = JoinShapes({count}, data.shape(), id_shape.rank());
    c.SetOutput(0, CastTo(data.dtype(), this->Combined(data, {}, ids, shape, Initial(data.dtype()))));
  }

 private:
  // The extreme of an empty segment is the dtype's last finite value.
  Tensor Initial(DType dtype) const {
    if (!this->kIsExtreme) return this->identity();
    return Dispatch<RealTypes>(dtype, [&]<class T>() {
      if constexpr (std::is_integral_v<T>) {
        return this->identity();
      } else {
        const double largest = std::is_same_v<T, Half>       ? 65504
                               : std::is_same_v<T, BFloat16> ? 0x1.fep127
                               : std::is_same_v<T, float>    ? std::numeric_limits<float>::max()
                                                             : std::numeric_limits<double>::max();
        return CastTo(WidenedDType(dtype),
                      Tensor::Scalar(kReduction == Reduction::kMax ? -largest : largest));
      }
    });
  }
};

// Inputs 1 and 2 of a sparse segment op or its gradient.
struct SparseSegmentIds {
  explicit SparseSegmentIds(const KernelContext& c)
      : indices(ReadIndexVector(c.input(1), "indices")),
        segments(ReadIndexVector(c.input(2), "segment_ids")) {
    Require(indices.size() == segments.size(), "segment_ids and indices should have same size, but have ",
            segments.size(), " and ", indices.size());
  }

  Dims indices;
  Dims segments;
};

template <Divisor kDivisor>
class SparseSegments : public SegmentKernel<Reduction::kSum> {
 public:
  using SegmentKernel::SegmentKernel;

  void Run(KernelContext& c) const override {
    const Tensor& data = WithRankAtLeast(c.input(0), 1, "data");
    const SparseSegmentIds ids(c);
    for (const int64_t& index : ids.indices) {
      Require(index >= 0 && index < data.dim(0), "indices[", &index - ids.indices.data(), "] == ", index,
              " out of range [0, ", data.dim(0), ")");
    }
    const int64_t needed = CheckSortedIds(ids.segments);
    const int64_t count = c.num_inputs() > 3 ? ReadSegmentCount(c.input(3)) : needed;
    Require(needed <= count, "segment ids must be < num_segments, which is ", count);
    Tensor sums = Combined(data, ids.indices, ids.segments, JoinShapes({count}, data.shape(), 1), identity());
    DivideSegments(sums, ids.segments, kDivisor);
    c.SetOutput(0, CastTo(data.dtype(), sums));
  }
};

// With a second output, only the rows that were used are returned, along with their numbers.
template <Divisor kDivisor>
class SparseSegmentsGrad : public SegmentKernel<Reduction::kSum> {
 public:
  using SegmentKernel::SegmentKernel;

  void Run(KernelContext& c) const override {
    Tensor gradient = WidenFloat16(WithRankAtLeast(c.input(0), 1, "grad"));
    SparseSegmentIds ids(c);
    int64_t rows = ReadScalarIndex(c.input(3), "output_dim0");
    for (const int64_t index : ids.indices)
      Require(index >= 0 && index < rows, "Index ", index, " out of range [0, ", rows, ")");
    for (const int64_t id : ids.segments)
      Require(id >= 0 && id < gradient.dim(0), "Segment id ", id, " out of range [0, ", gradient.dim(0), ")");
    if (c.num_outputs() > 1) {
      Dims used = ids.indices;
      std::sort(used.begin(), used.end());
      used.erase(std::unique(used.begin(), used.end()), used.end());
      for (int64_t& index : ids.indices)
        index = std::lower_bound(used.begin(), used.end(), index) - used.begin();
      rows = static_cast<int64_t>(used.size());
      SetIndexVector(c, 1, used);
    }
    if (kDivisor != Divisor::kOne) gradient = gradient.Clone();
    DivideSegments(gradient, ids.segments, kDivisor);
    const Shape shape = JoinShapes({rows}, gradient.shape(), 1);
    c.SetOutput(0,
                CastTo(c.output_dtype(0), Combined(gradient, ids.segments, ids.indices, shape, identity())));
  }
};

}  // namespace

#define RUNNEL_SORTED(kind)                                                              \
  "Segment" kind                                                                         \
  "(data: T, segment_ids: Tindices) -> (output: T) where T: type, Tindices: type => {? " \
  "a[1:]}"
#define RUNNEL_UNSORTED(kind)                                                    \
  "UnsortedSegment" kind                                                         \
  "(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> (output: T) " \
  "where T: type, Tindices: type, Tnumsegments: type = int32"
#define RUNNEL_SPARSE(kind, first, last, outputs, attrs)                             \
  "SparseSegment" kind "(" first ": T, indices: Tidx, segment_ids: Tsegmentids" last \
  ") -> (output: T" outputs ") where T: type, Tidx: type = int32, Tsegmentids: type = int32" attrs
#define RUNNEL_ADD_SPARSE(kind, divisor)                                                                    \
  ops.Add<SparseSegments<(divisor)>>(                                                                       \
      RUNNEL_SPARSE(kind, "data", "", "", ", sparse_gradient: bool = false => {? a[1:]}"));                 \
  ops.Add<SparseSegments<(divisor)>>(                                                                       \
      RUNNEL_SPARSE(kind "WithNumSegments", "data", ", num_segments: Tnumsegments", "",                     \
                    ", Tnumsegments: type = int32, sparse_gradient: bool = false => {*d a[1:]}"));          \
  ops.Add<SparseSegmentsGrad<(divisor)>>(                                                                   \
      RUNNEL_SPARSE(kind "Grad", "grad", ", output_dim0: int32", "", " => {*d a[1:]}"));                    \
  ops.Add<SparseSegmentsGrad<(divisor)>>(RUNNEL_SPARSE(kind "GradV2", "grad", ", dense_output_dim0: int32", \
                                                       ", sorted_unique_indices: Tidx",                     \
                                                       " => {? a[1:]} {?}"))

void AddSegmentOps(OpRegistry& ops) {
  using enum Reduction;
  ops.Add<SortedSegments<kSum>>(RUNNEL_SORTED("Sum"));
  ops.Add<SortedSegments<kSum, Divisor::kCount>>(RUNNEL_SORTED("Mean"));
  ops.Add<SortedSegments<kProduct>>(RUNNEL_SORTED("Prod"));
  ops.Add<SortedSegments<kMax>>(RUNNEL_SORTED("Max"));
  ops.Add<SortedSegments<kMin>>(RUNNEL_SORTED("Min"));
  ops.Add<UnsortedSegments<kSum>>(RUNNEL_UNSORTED("Sum"), shapes::UnsortedSegments);
  ops.Add<UnsortedSegments<kProduct>>(RUNNEL_UNSORTED("Prod"), shapes::UnsortedSegments);
  ops.Add<UnsortedSegments<kMax>>(RUNNEL_UNSORTED("Max"), shapes::UnsortedSegments);
  ops.Add<UnsortedSegments<kMin>>(RUNNEL_UNSORTED("Min"), shapes::UnsortedSegments);
  RUNNEL_ADD_SPARSE("Sum", Divisor::kOne);
  RUNNEL_ADD_SPARSE("Mean", Divisor::kCount);
  RUNNEL_ADD_SPARSE("SqrtN", Divisor::kRootOfCount);
}

}  // namespace runnel
