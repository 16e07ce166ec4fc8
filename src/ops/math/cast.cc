#include "kernels/cast.h"

#include <bit>
#include <cmath>

#include "kernels/broadcast.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// The bits of the significand, or 0 for a dtype that is no float.
int Precision(DType dtype) {
  switch (dtype) {
    case DType::kDouble:
    case DType::kComplex128:
      return 53;
    case DType::kFloat:
    case DType::kComplex64:
      return 24;
    case DType::kHalf:
      return 11;
    case DType::kBFloat16:
      return 8;
    default:
      return 0;
  }
}

// `x` without the last bits of each significand, so that rounding it is truncating it.
Tensor WithoutLowBits(const Tensor& x, int bits) {
  Tensor result = x.Clone();
  const DType part = Precision(x.dtype()) == Precision(DType::kDouble) ? DType::kDouble : DType::kFloat;
  Dispatch<NativeFloatTypes>(part, [&]<class T>() {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    for (T& value : std::span(static_cast<T*>(result.mutable_raw()), result.byte_size() / sizeof(T))) {
      if (!std::isnan(value)) value = std::bit_cast<T>(std::bit_cast<Bits>(value) >> bits << bits);
    }
  });
  return result;
}

class Cast : public Kernel {
 public:
  explicit Cast(const KernelSetup& setup) {
    const DType from = setup.input_types[0].dtype;
    const DType to = setup.output_types[0].dtype;
    loop_ = FindCastLoop(from, to);
    if (setup.attrs.Bool("Truncate") && PlainSize(from) >= 4 && Precision(to) != 0) {
      dropped_bits_ = Precision(from) - Precision(to);
    }
  }

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    Tensor& y = c.Allocate(0, x.shape());
    if (dropped_bits_ > 0) return ApplyUnary(loop_, kPlainElementNs, WithoutLowBits(x, dropped_bits_), y);
    ApplyUnary(loop_, 2 * kVectorElementNs, x, y);
  }

 private:
  UnaryLoop loop_;
  int dropped_bits_ = 0;
};

std::unique_ptr<Kernel> MakeCast(const KernelSetup& setup) {
  if (IsNarrow(setup.input_types[0].dtype) || IsNarrow(setup.output_types[0].dtype))
    return MakeFunctionKernel(
        [](KernelContext& c) { c.SetOutput(0, CastTo(c.output_dtype(0), c.input(0))); });
  if (setup.input_types[0].dtype != setup.output_types[0].dtype) return std::make_unique<Cast>(setup);
  return MakeFunctionKernel([](KernelContext& c) { c.SetOutput(0, c.TakeInput(0)); });
}

}  // namespace

void AddCastOps(OpRegistry& ops) {
  ops.Add("elementwise Cast(x: SrcT) -> (y: DstT) where SrcT: type, DstT: type, Truncate: bool = false",
          MakeCast, shapes::Cast);
  ops.Add("_HostCast(x: SrcT) -> (y: DstT) where SrcT: type, DstT: type, Truncate: bool = false", MakeCast,
          shapes::Cast);
}

}  // namespace runnel
