#include "kernels/cast.h"
#include "ops/math/elementwise_op.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class ApproximateEqual : public Kernel {
 public:
  explicit ApproximateEqual(const KernelSetup& setup) : tolerance_(setup.attrs.Float("tolerance")) {}

  void Run(KernelContext& c) const override {
    const Tensor x = WidenFloat16(c.input(0));
    const Tensor y = WidenFloat16(c.input(1));
    Require(x.shape() == y.shape(), "x and y must be of the same shape, but they are ", x.shape(), " and ",
            y.shape());
    bool* close = c.Allocate(0, x.shape()).mutable_data<bool>();
    Dispatch<NativeFloatTypes>(x.dtype(), [&]<class T>() {
      for (int64_t i = 0; i < x.elements(); ++i)
        close[i] = std::abs(x.data<T>()[i] - y.data<T>()[i]) <= tolerance_;
    });
  }

 private:
  float tolerance_;
};

}  // namespace

void AddComparisonOps(OpRegistry& ops) {
  using enum VectorBinary;
  using EquatableTypes = Join<NumericTypes, Types<bool, std::string>>;
  AddBinary<RealTypes, kLess>(ops, "Less(x: T, y: T) -> (z: bool) where T: type",
                              [](auto x, auto y) { return x < y; });
  AddBinary<RealTypes, kLessEqual>(ops, "LessEqual(x: T, y: T) -> (z: bool) where T: type",
                                   [](auto x, auto y) { return x <= y; });
  AddBinary<RealTypes, kGreater>(ops, "Greater(x: T, y: T) -> (z: bool) where T: type",
                                 [](auto x, auto y) { return x > y; });
  AddBinary<RealTypes, kGreaterEqual>(ops, "GreaterEqual(x: T, y: T) -> (z: bool) where T: type",
                                      [](auto x, auto y) { return x >= y; });
  AddBinary<EquatableTypes, kEqual, Broadcasting::kBroadcastOrFalse>(
      ops, "commutative Equal(x: T, y: T) -> (z: bool) where T: type, incompatible_shape_error: bool = true",
      [](const auto& x, const auto& y) { return x == y; }, shapes::Compare);
  AddBinary<EquatableTypes, kNotEqual, Broadcasting::kBroadcastOrTrue>(
      ops,
      "commutative NotEqual(x: T, y: T) -> (z: bool) where T: type, incompatible_shape_error: bool = true",
      [](const auto& x, const auto& y) { return x != y; }, shapes::Compare);
  AddBinary<Types<bool>, kMinimum>(ops, "commutative LogicalAnd(x: bool, y: bool) -> (z: bool)",
                                   [](bool x, bool y) { return x & y; });
  AddBinary<Types<bool>, kMaximum>(ops, "commutative LogicalOr(x: bool, y: bool) -> (z: bool)",
                                   [](bool x, bool y) { return x | y; });
  ops.Add<ApproximateEqual>(
      "ApproximateEqual(x: T, y: T) -> (z: bool) where T: type, tolerance: float = 1e-05 => {a}");
}

}  // namespace runnel
