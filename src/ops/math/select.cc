#include <algorithm>
#include <numeric>

#include "base/memory_limit.h"
#include "kernels/broadcast.h"
#include "kernels/reduce.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

Tensor LengthsOf(const Tensor& texts) {
  Tensor lengths(DType::kDouble, texts.shape());
  std::ranges::transform(texts.span<std::string>(), lengths.mutable_data<double>(),
                         [](const std::string& text) { return static_cast<double>(text.size()); });
  return lengths;
}

// A broadcast string is copied wherever it is chosen.
void CheckRoomForChosenText(const Tensor& condition, const Tensor& a, const Tensor& b, const Shape& shape) {
  Tensor chosen(DType::kDouble, shape);
  ApplySelect(condition, LengthsOf(a), LengthsOf(b), chosen);
  CheckRoomFor(std::accumulate(chosen.data<double>(), chosen.data<double>() + chosen.elements(), 0.0));
}

// With one condition and nothing to broadcast, the answer is an input as it stands.
void SelectInto(KernelContext& c, const Tensor& condition, const Shape& shape) {
  if (condition.elements() == 1) {
    const int chosen = condition.scalar<bool>() ? 1 : 2;
    if (c.input(chosen).shape() == shape) {
      c.SetOutput(0, c.TakeInput(chosen));
      return;
    }
  }
  if (c.output_dtype(0) == DType::kString) CheckRoomForChosenText(condition, c.input(1), c.input(2), shape);
  ApplySelect(condition, c.input(1), c.input(2), c.AllocateInPlace(0, shape, {1, 2}));
}

void Select(KernelContext& c) {
  const Tensor& condition = c.input(0);
  const Shape shape = c.input(1).shape();
  Require(shape == c.input(2).shape(), "'then' and 'else' must have the same size, but they are ", shape,
          " and ", c.input(2).shape());
  if (condition.rank() == 0 || condition.shape() == shape) return SelectInto(c, condition, shape);
  Require(condition.rank() == 1 && shape.rank() > 1 && condition.dim(0) == shape[0], "a condition of shape ",
          condition.shape(), " cannot choose among ", shape,
          "; it must be a scalar, have that shape, or have one value for each row");
  Dims column(shape.rank(), 1);
  column[0] = shape[0];
  SelectInto(c, condition.Reshaped(Shape(column)), shape);
}

void SelectV2(KernelContext& c) {
  const Shape values = BroadcastShapes(c.input(1).shape(), c.input(2).shape());
  SelectInto(c, c.input(0), BroadcastShapes(c.input(0).shape(), values));
}

class ClipByValue : public Kernel {
 public:
  explicit ClipByValue(const KernelSetup& setup)
      : part_type_(PartType(setup.output_types[0].dtype)),
        smaller_(FindReducer(Reduction::kMin, part_type_).combine),
        larger_(FindReducer(Reduction::kMax, part_type_).combine) {}

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    // A handle of our own keeps the output from overwriting the bound, should it be `x` itself.
    const Tensor low = c.input(1);  // NOLINT(performance-unnecessary-copy-initialization)
    const Tensor& high = c.input(2);
    for (const Tensor* bound : {&low, &high}) {
      Require(bound->rank() == 0 || bound->shape() == x.shape(), "a bound of shape ", bound->shape(),
              " cannot clip ", x.shape(), "; it must be a scalar or have the same shape");
    }
    Tensor& out = c.AllocateInPlace(0, x.shape(), {0});
    if (part_type_ == x.dtype()) return Clip(x, low, high, out);
    Tensor parts = Parts(out);
    Clip(Parts(x), Parts(low), Parts(high), parts);
    out = parts.Bitcast(x.dtype(), x.shape());
  }

 private:
  // The real and imaginary parts are clipped apart.
  static DType PartType(DType dtype) {
    return dtype == DType::kComplex64 ? DType::kFloat : dtype == DType::kComplex128 ? DType::kDouble : dtype;
  }
  Tensor Parts(const Tensor& x) const { return x.Bitcast(part_type_, {x.elements(), 2}); }

  void Clip(const Tensor& x, const Tensor& low, const Tensor& high, Tensor& out) const {
    ApplyBinary(smaller_, kVectorElementNs, x, high, out);
    ApplyBinary(larger_, kVectorElementNs, out, low, out);
  }

  DType part_type_;
  BinaryLoop smaller_;
  BinaryLoop larger_;
};

}  // namespace

void AddSelectOps(OpRegistry& ops) {
  ops.Add("cheap Select(condition: bool, t: T, e: T) -> (output: T) where T: type => {b}", Select);
  ops.Add("cheap SelectV2(condition: bool, t: T, e: T) -> (output: T) where T: type => {a|b|c}", SelectV2);
  ops.Add<ClipByValue>(
      "ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> (output: T) where T: type => {a}");
}

}  // namespace runnel
