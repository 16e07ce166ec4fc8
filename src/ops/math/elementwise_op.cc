#include "ops/math/elementwise_op.h"

#include "base/memory_limit.h"
#include "kernels/broadcast.h"
#include "kernels/cast.h"

namespace runnel {
namespace {

// Returns whether the node's operands must be widened for the loop.
bool CheckTypes(const KernelSetup& setup, DType operand, DType result) {
  const DType given = setup.input_types[0].dtype;
  if (result == operand) result = given;
  Require(setup.output_types[0].dtype == result, "an input of dtype ", given, " gives ", result, ", not ",
          setup.output_types[0].dtype, "; correct the node's type attributes");
  return CodeDType(given) != operand;
}

// Room for a result, which is the widened operand's own if that fits.
Tensor ResultFor(const Tensor& widened, DType dtype, const Shape& shape) {
  const bool fits = widened.dtype() == dtype && widened.elements() == shape.elements();
  return fits ? widened.Reshaped(shape) : Tensor(dtype, shape);
}

class UnaryKernel : public Kernel {
 public:
  UnaryKernel(UnaryLoop loop, double ns_per_element) : loop_(loop), ns_per_element_(ns_per_element) {}

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    if (x.rank() == 0) return loop_(x.raw(), c.Allocate(0, x.shape()).mutable_raw(), 1);
    Apply(x, c.AllocateInPlace(0, x.shape(), {0}));
  }

 protected:
  void Apply(const Tensor& x, Tensor& y) const { ApplyUnary(loop_, ns_per_element_, x, y); }

 private:
  UnaryLoop loop_;
  double ns_per_element_;
};

class WideningUnaryKernel : public UnaryKernel {
 public:
  using UnaryKernel::UnaryKernel;

  void Run(KernelContext& c) const override {
    const Tensor x = WidenFloat16(c.input(0));
    Tensor y = ResultFor(x, WidenedDType(c.output_dtype(0)), x.shape());
    Apply(x, y);
    c.SetOutput(0, CastTo(c.output_dtype(0), y));
  }
};

double BroadcastTextBytes(const Tensor& texts, const Shape& shape) {
  const int64_t repeats = shape.elements() / std::max<int64_t>(texts.elements(), 1);
  return static_cast<double>(TextBytes(texts)) * static_cast<double>(repeats);
}

class BinaryKernel : public Kernel {
 public:
  BinaryKernel(TypedLoop<BinaryLoop> plain, BinaryLoop vector, Broadcasting rule, bool widens)
      : plain_(plain.loop),
        scalar_(plain.scalar),
        vector_(vector),
        rule_(rule),
        widens_(widens),
        has_plain_scalars_(!widens && plain.result != DType::kString) {}

  ScalarFunction scalar_function() const override { return scalar_; }

  void Run(KernelContext& c) const override {
    const Tensor& a = c.input(0);
    const Tensor& b = c.input(1);
    if ((a.rank() | b.rank()) != 0 || !has_plain_scalars_) return RunOnArrays(c, a, b);
    plain_(a.raw(), b.raw(), c.Allocate(0, a.shape()).mutable_raw(), 1, Repeat::kNeither);
  }

 private:
  [[gnu::noinline]] void RunOnArrays(KernelContext& c, const Tensor& a, const Tensor& b) const {
    if (a.shape() == b.shape()) return RunAs(c, a.shape());
    Require(rule_ != Broadcasting::kSame, "both inputs must have the same size and shape, but they are ",
            a.shape(), " and ", b.shape());
    if (b.rank() == 0) return RunAs(c, a.shape());
    if (a.rank() == 0) return RunAs(c, b.shape());
    if (rule_ != Broadcasting::kBroadcast && !TryBroadcastShapes(a.shape(), b.shape())) {
      c.SetOutput(0, Tensor::Scalar(rule_ == Broadcasting::kBroadcastOrTrue));
      return;
    }
    RunAs(c, BroadcastShapes(a.shape(), b.shape()));
  }

  void RunAs(KernelContext& c, const Shape& shape) const {
    if (c.output_dtype(0) == DType::kString)
      CheckRoomFor(BroadcastTextBytes(c.input(0), shape) + BroadcastTextBytes(c.input(1), shape));
    if (!widens_) return Apply(c.input(0), c.input(1), c.AllocateInPlace(0, shape, {0, 1}));
    const Tensor a = WidenFloat16(c.input(0));
    Tensor out = ResultFor(a, WidenedDType(c.output_dtype(0)), shape);
    Apply(a, WidenFloat16(c.input(1)), out);
    c.SetOutput(0, CastTo(c.output_dtype(0), out));
  }

  void Apply(const Tensor& a, const Tensor& b, Tensor& out) const {
    const bool use_vector = vector_ != nullptr && out.elements() > 2;
    ApplyBinary(use_vector ? vector_ : plain_, use_vector ? kVectorElementNs : kPlainElementNs, a, b, out);
  }

  BinaryLoop plain_;
  ScalarFunction scalar_;
  BinaryLoop vector_;  // May be null.
  Broadcasting rule_;
  bool widens_;
  bool has_plain_scalars_;
};

}  // namespace

std::string UnarySignature(std::string_view row) {
  const bool is_whole = row.find('(') != std::string_view::npos;
  return Cat("elementwise ", row, is_whole ? "" : "(x: T) -> (y: T) where T: type");
}

// An op that may answer a mismatch with a scalar is not elementwise.
std::string BinarySignature(std::string_view row, Broadcasting rule) {
  const bool is_whole = row.find('(') != std::string_view::npos;
  return Cat(rule == Broadcasting::kBroadcast ? "broadcasts "
             : rule == Broadcasting::kSame    ? "elementwise "
                                              : "",
             row, is_whole ? "" : "(x: T, y: T) -> (z: T) where T: type");
}

std::unique_ptr<Kernel> MakeUnaryKernel(const KernelSetup& setup, TypedLoop<UnaryLoop> plain,
                                        VectorUnary vector) {
  const bool widens = CheckTypes(setup, plain.operand, plain.result);
  UnaryLoop loop = FindVectorLoop(vector, plain.operand);
  double ns_per_element = kVectorElementNs * (vector >= VectorUnary::kExp ? 3 : 1);
  if (loop == nullptr) {
    loop = plain.loop;
    // Most of these call the C library.
    ns_per_element = 3 * kPlainElementNs;
  }
  if (widens) return std::make_unique<WideningUnaryKernel>(loop, ns_per_element);
  return std::make_unique<UnaryKernel>(loop, ns_per_element);
}

std::unique_ptr<Kernel> MakeBinaryKernel(const KernelSetup& setup, TypedLoop<BinaryLoop> plain,
                                         VectorBinary vector, Broadcasting rule) {
  const bool widens = CheckTypes(setup, plain.operand, plain.result);
  const bool may_forgive = rule == Broadcasting::kBroadcastOrFalse || rule == Broadcasting::kBroadcastOrTrue;
  if (may_forgive && setup.attrs.Bool("incompatible_shape_error")) rule = Broadcasting::kBroadcast;
  return std::make_unique<BinaryKernel>(plain, FindVectorLoop(vector, plain.operand), rule, widens);
}

}  // namespace runnel
