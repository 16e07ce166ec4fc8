#include <absl/functional/function_ref.h>

#include <cmath>

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/reduce.h"
#include "ops/arguments.h"
#include "ops/math/divide_rows.h"
#include "ops/math/elementwise_op.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Makes the terms of a reduction from some of its input.
using MakeTerms = absl::FunctionRef<Tensor(const Tensor&)>;

// Reduces a large input slice by slice, so that its terms are never all in memory. They may be eight times as
// wide as its elements.
void ReduceTerms(const Reducer& reducer, const Tensor& x, std::span<const bool> is_reduced,
                 MakeTerms make_terms, Tensor& out) {
  constexpr int64_t kMostTerms = 1 << 20;
  if (x.elements() <= kMostTerms) return Reduce(reducer, make_terms(x), is_reduced, out);
  int axis = 0;
  while (x.dim(axis) == 1) ++axis;
  const int64_t size = x.dim(axis);
  const int64_t inner = x.elements() / size;
  const int64_t step = std::max<int64_t>(kMostTerms / inner, 1);
  Shape shape = x.shape();
  for (int64_t first = 0; first < size; first += step) {
    shape.Set(axis, std::min(step, size - first));
    Tensor part(out.dtype(), {is_reduced[axis] ? out.elements() : out.elements() / size * shape[axis]});
    ReduceTerms(reducer, x.View(first * inner, shape), is_reduced, make_terms, part);
    if (is_reduced[axis] && first > 0) {
      reducer.combine(out.raw(), part.raw(), out.mutable_raw(), out.elements(), Repeat::kNeither);
    } else {
      CopyElements(part, 0, out, out.elements() / size * first, part.elements());
    }
  }
}

template <Reduction kReduction>
class ReduceAxes : public Kernel {
 public:
  explicit ReduceAxes(const KernelSetup& setup)
      : ReduceAxes(setup, WidenedDType(setup.input_types[0].dtype)) {}

  void Run(KernelContext& c) const override {
    c.SetOutput(0, CastTo(c.output_dtype(0), Reduced(c.input(0), c.input(1))));
  }

 protected:
  ReduceAxes(const KernelSetup& setup, DType working_dtype)
      : reducer_(FindReducer(kReduction, working_dtype)), keep_dims_(setup.attrs.Bool("keep_dims")) {}

  // A new tensor, in the working dtype. A `transform` is applied to each element first.
  Tensor Reduced(const Tensor& x, const Tensor& axes, UnaryLoop transform = nullptr) const {
    std::array<bool, Shape::kMaxRank> is_reduced{};
    for (const int64_t axis : ReadIndices(axes)) {
      Require(axis >= -x.rank() && axis < x.rank(), "Invalid reduction dimension ", axis, " for input with ",
              x.rank(), " dimensions");
      Require(!std::exchange(is_reduced[axis < 0 ? axis + x.rank() : axis], true),
              "Axes contains duplicate dimension: ", axis);
    }
    Dims dims;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!is_reduced[axis] || keep_dims_) dims.push_back(is_reduced[axis] ? 1 : x.dim(axis));
    }
    Tensor result(reducer_.identity.dtype(), Shape(dims));
    if (x.dtype() == result.dtype() && transform == nullptr) {
      Reduce(reducer_, x, is_reduced, result);
      return result;
    }
    const auto make_terms = [&](const Tensor& slice) {
      Tensor wide = CastTo(result.dtype(), slice);
      if (transform == nullptr) return wide;
      Tensor terms(wide.dtype(), wide.shape());
      ApplyUnary(transform, kPlainElementNs, wide, terms);
      return terms;
    };
    ReduceTerms(reducer_, x, is_reduced, make_terms, result);
    return result;
  }

 private:
  Reducer reducer_;
  bool keep_dims_;
};

class Mean : public ReduceAxes<Reduction::kSum> {
 public:
  explicit Mean(const KernelSetup& setup) : ReduceAxes(setup, SumDType(setup.input_types[0].dtype)) {}

  void Run(KernelContext& c) const override {
    Tensor sums = Reduced(c.input(0), c.input(1));
    const int64_t terms = c.input(0).elements() / std::max<int64_t>(sums.elements(), 1);
    const double divisors[] = {static_cast<double>(terms)};
    DivideRows(sums, divisors);
    c.SetOutput(0, CastTo(c.output_dtype(0), sums));
  }

 private:
  // The sum of small integers may overflow where their mean does not.
  static DType SumDType(DType dtype) {
    return Dispatch<NumericTypes>(dtype, [&]<class T>() {
      return std::is_integral_v<T> && sizeof(T) < 8 ? DType::kInt64 : WidenedDType(dtype);
    });
  }
};

class EuclideanNorm : public ReduceAxes<Reduction::kSum> {
 public:
  explicit EuclideanNorm(const KernelSetup& setup) : ReduceAxes(setup) {}

  void Run(KernelContext& c) const override {
    using Square = decltype([](auto x) { return x * Conjugate(x); });
    using Root = decltype([]<class T>(T x) { return static_cast<T>(std::sqrt(x)); });
    const Tensor& x = c.input(0);
    Dispatch<Join<Join<NativeFloatTypes, IntegerTypes>, ComplexTypes>>(
        WidenedDType(x.dtype()), [&]<class T>() {
          Tensor norms = Reduced(x, c.input(1), &PlainUnaryLoop<T, Square>);
          ApplyUnary(&PlainUnaryLoop<T, Root>, kPlainElementNs, norms, norms);
          c.SetOutput(0, CastTo(c.output_dtype(0), norms));
        });
  }
};

}  // namespace

#define RUNNEL_REDUCTION(name)                               \
  name "(input: T, reduction_indices: Tidx) -> (output: T) " \
       "where keep_dims: bool = false, T: type, Tidx: type = int32"
#define RUNNEL_LOGICAL_REDUCTION(name)                                                                       \
  name "(input: bool, reduction_indices: Tidx) -> (output: bool) where keep_dims: bool = false, Tidx: type " \
       "= int32"

void AddReductionOps(OpRegistry& ops) {
  ops.Add<ReduceAxes<Reduction::kSum>>(RUNNEL_REDUCTION("Sum"), shapes::Reduce);
  ops.Add<ReduceAxes<Reduction::kProduct>>(RUNNEL_REDUCTION("Prod"), shapes::Reduce);
  ops.Add<ReduceAxes<Reduction::kMax>>(RUNNEL_REDUCTION("Max"), shapes::Reduce);
  ops.Add<ReduceAxes<Reduction::kMin>>(RUNNEL_REDUCTION("Min"), shapes::Reduce);
  ops.Add<Mean>(RUNNEL_REDUCTION("Mean"), shapes::Reduce);
  ops.Add<EuclideanNorm>(RUNNEL_REDUCTION("EuclideanNorm"), shapes::Reduce);
  ops.Add<ReduceAxes<Reduction::kMax>>(RUNNEL_LOGICAL_REDUCTION("Any"), shapes::Reduce);
  ops.Add<ReduceAxes<Reduction::kMin>>(RUNNEL_LOGICAL_REDUCTION("All"), shapes::Reduce);
}

}  // namespace runnel
