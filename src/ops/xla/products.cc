// XLA's products in their general form. The compiler turns the usual cases into MatMul, Einsum and Conv2D.

#include "formats/xla_dimensions.h"
#include "graph/shapes/rule.h"
#include "kernels/cast.h"
#include "kernels/dnn/matmul.h"
#include "ops/xla/slices.h"
#include "ops/xla/windows.h"
#include "runtime/registry.h"

namespace runnel::xla {
namespace {

// [batch, m, k] by [batch, k, n], as `shape`.
Tensor MultiplyDense(const Tensor& a, const Tensor& b, int64_t batch, int64_t k, const Shape& shape) {
  if (shape.elements() == 0 || k == 0) return Tensor::Zeros(a.dtype(), shape);
  const int64_t m = a.elements() / batch / k;
  const int64_t n = b.elements() / batch / k;
  MatMulShape sizes{.m = m, .k = k, .n = n, .a = {k, 1}, .b = {n, 1}, .c_row_stride = n};
  sizes.batch.Nest(batch, {m * k, k * n, m * n});
  Tensor product(a.dtype(), shape);
  MatMul().Run(sizes, a, b, {}, product);
  return product;
}

struct DotAxes {
  DotAxes(const XlaDimensions& numbers, int64_t left_rank, int64_t right_rank)
      : left_batch(numbers.Axes(XlaDimensions::kLeftBatch)),
        right_batch(numbers.Axes(XlaDimensions::kRightBatch)),
        left_summed(numbers.Axes(XlaDimensions::kLeftSummed)),
        right_summed(numbers.Axes(XlaDimensions::kRightSummed)),
        rows(Joined(left_batch, OtherAxes(left_rank, Joined(left_batch, left_summed)))),
        columns(OtherAxes(right_rank, Joined(right_batch, right_summed))) {}

  Axes left_batch, right_batch, left_summed, right_summed;
  Axes rows;  // With the batch.
  Axes columns;
};

class Dot : public Kernel {
 public:
  explicit Dot(const KernelSetup& setup) : numbers_(setup.attrs.String("dimension_numbers")) {}

  void Run(KernelContext& c) const override {
    // Fractions count even where the result is whole.
    const auto has_fractions = [](DType dtype) {
      constexpr std::array kInexact{DType::kFloat, DType::kDouble, DType::kComplex64, DType::kComplex128};
      return std::ranges::count(kInexact, WidenedDType(dtype)) > 0;
    };
    DType dtype = c.output_dtype(0);
    for (const int input : {0, 1}) {
      if (!has_fractions(dtype) && has_fractions(c.input(input).dtype())) dtype = c.input(input).dtype();
    }
    const Tensor a = CastTo(dtype, c.input(0));
    const Tensor b = CastTo(dtype, c.input(1));
    const DotAxes axes(numbers_, a.rank(), b.rank());
    const Shape batch(Picked(a.shape(), axes.left_batch));
    const Shape depth(Picked(a.shape(), axes.left_summed));
    Require(batch == Shape(Picked(b.shape(), axes.right_batch)) &&
                depth == Shape(Picked(b.shape(), axes.right_summed)),
            "the batch and contracting dimensions of ", a, " and ", b, " must have the same sizes");
    const Tensor product = MultiplyDense(
        Permuted(a, Joined(axes.rows, axes.left_summed)),
        Permuted(b, Joined(Joined(axes.right_batch, axes.right_summed), axes.columns)), batch.elements(),
        depth.elements(), Shape(Joined(Picked(a.shape(), axes.rows), Picked(b.shape(), axes.columns))));
    c.SetOutput(0, CastTo(c.output_dtype(0), product));
  }

 private:
  XlaDimensions numbers_;
};

void DotShape(ShapeContext& c) {
  const DotAxes axes(XlaDimensions(c.attrs().String("dimension_numbers")), std::ssize(c.Dims(0)),
                     std::ssize(c.Dims(1)));
  c.Set(0, Picked(c.Dims(0), axes.rows) + Picked(c.Dims(1), axes.columns));
}

class Convolve : public Kernel {
 public:
  explicit Convolve(const KernelSetup& setup)
      : numbers_(setup.attrs.String("dimension_numbers")),
        batch_groups_(setup.attrs.Has("batch_group_count") ? setup.attrs.Int("batch_group_count") : 1) {}

  void Run(KernelContext& c) const override {
    const DType dtype = c.output_dtype(0);
    const auto all_axes = [](int64_t edge, const Axes& spatial) {
      return Joined(Joined({edge}, spatial), {edge});
    };
    const Padding spatial = Padding::Of(c.input(3), c.input(4).ToInts());
    const Tensor x =
        Padding{all_axes(0, spatial.low), all_axes(0, spatial.high), all_axes(0, spatial.interior)}.Apply(
            Permuted(CastTo(dtype, c.input(0)), numbers_.InputOrder()), Tensor::Zeros(dtype, {}));
    const Tensor filter = Permuted(CastTo(dtype, c.input(1)), numbers_.FilterOrder());
    const Shape taps = filter.shape().Sub(0, filter.rank() - 2);
    const SlidingWindow window(x.shape(), all_axes(1, {taps.begin(), taps.end()}),
                               all_axes(1, c.input(2).ToInts()), all_axes(1, c.input(5).ToInts()));
    const int64_t feature_groups = c.input(6).ToInt();
    const int64_t depth = filter.dim(taps.rank());
    const int64_t groups = std::max(feature_groups, batch_groups_);
    Require(std::min(feature_groups, batch_groups_) == 1 &&
                Shape{depth, feature_groups}.elements() == x.shape().back() &&
                x.dim(0) % batch_groups_ == 0 && filter.shape().back() % groups == 0,
            "the input ", c.input(0), " and the filter ", c.input(1), " do not divide into ", feature_groups,
            " groups of features and ", batch_groups_, " of the batch");
    Shape shape = window.positions;
    shape.Set(0, x.dim(0) / batch_groups_);
    shape.Set(x.rank() - 1, filter.shape().back());
    const Tensor result = shape.elements() == 0 || depth == 0
                              ? Tensor::Zeros(dtype, shape)
                              : MultiplyPatches(x, filter, window, groups, shape);
    c.SetOutput(0, Permuted(result, Inverse(numbers_.OutputOrder())));
  }

 private:
  // Each group is one product, of [positions, taps * depth] by [taps * depth, outputs].
  Tensor MultiplyPatches(const Tensor& x, const Tensor& filter, const SlidingWindow& window, int64_t groups,
                         const Shape& shape) const {
    const int last = x.rank() - 1;
    const int64_t depth = filter.dim(last - 1);
    const int64_t outputs = shape.back() / groups;
    Shape sizes{groups};
    sizes.Append(shape.Sub(0, last));
    sizes.Append(filter.shape().Sub(0, last));
    Layout patches{0, {batch_groups_ > 1 ? x.elements() / groups : depth}};
    patches.strides.insert(patches.strides.end(), window.position_strides.begin(),
                           window.position_strides.end() - 1);
    patches.strides.insert(patches.strides.end(), window.element_strides.begin() + 1,
                           window.element_strides.end());
    const int64_t k = filter.elements() / shape.back();
    const Tensor weights = Permuted(filter.Reshaped({k, groups, outputs}), {1, 0, 2});
    const Shape products{groups, shape.Product(0, last), outputs};
    return Permuted(MultiplyDense(ReadStrided(sizes, x, patches), weights, groups, k, products), {1, 0, 2})
        .Reshaped(shape);
  }

  XlaDimensions numbers_;
  int64_t batch_groups_;
};

}  // namespace

void AddProductOps(OpRegistry& ops) {
  constexpr std::string_view kAttrs = "dimension_numbers: string, precision_config: string";
  constexpr std::string_view kMixed =
      " -> (output: preferred_element_type) where LhsT: type, RhsT: type, preferred_element_type: type, ";
  constexpr std::string_view kWindow =
      "window_strides: Tindices, padding: Tindices, lhs_dilation: Tindices, "
      "rhs_dilation: Tindices, feature_group_count: Tindices)";
  ops.Add<Dot>(Cat("XlaDot(lhs: T, rhs: T) -> (output: T) where T: type, ", kAttrs), DotShape);
  ops.Add<Dot>(Cat("XlaDotV2(lhs: LhsT, rhs: RhsT)", kMixed, kAttrs), DotShape);
  ops.Add<Convolve>(Cat("XlaConv(lhs: T, rhs: T, ", kWindow,
                        " -> (output: T) where T: type, Tindices: type, ", kAttrs, " => {?a}"));
  ops.Add<Convolve>(Cat("XlaConvV2(lhs: LhsT, rhs: RhsT, ", kWindow, kMixed, kAttrs,
                        ", Tindices: type, batch_group_count: int = 1 => {?a}"));
}

}  // namespace runnel::xla
