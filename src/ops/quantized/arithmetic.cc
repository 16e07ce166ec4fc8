// Sums and products of 8-bit codes, which give 32-bit ones, and activations.

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/dnn/byte_product.h"
#include "kernels/dnn/convolution.h"
#include "kernels/reduce.h"
#include "ops/arguments.h"
#include "ops/nn/image_attrs.h"
#include "ops/quantized/code_loops.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// The two operands of a call, whose ranges follow them.
struct Operands {
  explicit Operands(const KernelContext& c) : ranges{CodeRange::Of(c, 0, 2), CodeRange::Of(c, 1, 4)} {
    CheckDType(c.output_dtype(0), {DType::kQInt32});
    for (int i = 0; i < 2; ++i) {
      CheckDType(c.input(i).dtype(), {DType::kQUInt8, DType::kQInt8});
      codes[i] = c.input(i);
    }
    // In TensorFlow only oneDNN takes a signed operand with an unsigned one, and it reads the ranges
    // differently.
    if (c.input(0).dtype() != c.input(1).dtype()) {
      throw Unimplemented("the operands are ", c.input(0).dtype(), " and ", c.input(1).dtype(),
                          "; quantise both to quint8");
    }
  }

  int32_t Zero(int i) const { return CodeType(DType::kQInt32).Clamp(ranges[i].UnclampedCode(0)); }
  CodeRange ProductRange() const { return CodeRange::OfProducts(ranges[0], ranges[1]); }

  // Makes the codes int32, which count from that of zero.
  void Centre() {
    for (int i = 0; i < 2; ++i)
      codes[i] = MapCodes<ByteCodeTypes>(codes[i], [zero = Zero(i)](int32_t code) { return code - zero; });
  }

  // Of codes that have been widened to int32, and that it may overwrite.
  Tensor Combined(Reduction how) {
    const Shape shape = BroadcastShapes(codes[0].shape(), codes[1].shape());
    Tensor result = codes[0].shape() == shape ? codes[0] : Tensor(DType::kInt32, shape);
    ApplyBinary(FindReducer(how, DType::kInt32).combine, kVectorElementNs, codes[0], codes[1], result);
    return result;
  }

  std::array<CodeRange, 2> ranges;
  std::array<Tensor, 2> codes;
};

void QuantizedMul(KernelContext& c) {
  Operands in(c);
  in.Centre();
  SetQuantizedOutputs(c, in.Combined(Reduction::kProduct), in.ProductRange());
}

// The result's range is symmetric, and leaves `kSpareBits` above the larger operand.
template <int kSpareBits, bool kStepsEvenly>
void QuantizedAdd(KernelContext& c) {
  Operands in(c);
  const float reach = std::max({in.ranges[0].max, -in.ranges[0].min, in.ranges[1].max, -in.ranges[1].min}) *
                      (1 << kSpareBits);
  const CodeRange range{CodeType(DType::kQInt32), -reach, reach};
  for (int i = 0; i < 2; ++i) {
    const int64_t lowest = in.ranges[i].type.lowest;
    std::array<int32_t, 256> table;
    for (int code = 0; code < 256; ++code) table[code] = range.Code(in.ranges[i].Value(lowest + code));
    // TensorFlow's QuantizedAdd converts only two codes of a tensor, and goes on in their rounded step.
    const bool is_lone = in.codes[i].elements() == 1 && (i == 0 || in.codes[0].elements() != 1);
    for (int code = 2; kStepsEvenly && !is_lone && code < 256; ++code)
      table[code] = range.type.Clamp(table[0] + code * (static_cast<double>(table[1]) - table[0]));
    in.codes[i] = LookUpCodes(in.codes[i], table);
  }
  SetQuantizedOutputs(c, in.Combined(Reduction::kSum), range);
}

void QuantizedBiasAdd(KernelContext& c) {
  Require(WithRankAtLeast(c.input(0), 2, "input").shape().back() == WithRank(c.input(1), 1, "bias").dim(0),
          "Must provide as many biases as the last dimension of the input tensor: ", c.input(1), " and ",
          c.input(0));
  QuantizedAdd<17, false>(c);
}

// Double holds every sum exactly, and has a fast product.
Tensor ExactProduct(const MatMulShape& shape, const Tensor& a, const Tensor& b) {
  Tensor product = Tensor::Zeros(DType::kDouble, {shape.m, shape.n});
  if (product.elements() != 0 && shape.k != 0) {
    MatMul().Run(shape, CastTo(DType::kDouble, a), CastTo(DType::kDouble, b), {}, product);
  }
  return CastTo(DType::kInt64, product);
}

class QuantizedMatMul : public Kernel {
 public:
  explicit QuantizedMatMul(const KernelSetup& setup)
      : flip_a_(setup.attrs.Bool("transpose_a")),
        flip_b_(setup.attrs.Bool("transpose_b")),
        bytes_(setup.constant_inputs[1] != nullptr) {}

  void Run(KernelContext& c) const override {
    Operands in(c);
    for (const CodeRange& range : in.ranges)
      Require(range.max > range.min, "each range's max must be larger than its min");
    const Tensor& a = WithRank(in.codes[0], 2, "a");
    const Tensor& b = WithRank(in.codes[1], 2, "b");
    const int64_t m = a.dim(flip_a_);
    const int64_t k = a.dim(!flip_a_);
    const int64_t n = b.dim(!flip_b_);
    Require(k == b.dim(flip_b_), "Matrix size-incompatible: In[0]: ", a.shape(), ", In[1]: ", b.shape());
    const auto upright = [](const Tensor& x, bool flips) { return flips ? Transposed(x, {{1, 0}}) : x; };
    if (const auto sums =
            bytes_.Multiply({upright(a, flip_a_), in.Zero(0)}, {upright(b, flip_b_), in.Zero(1)}))
      return SetQuantizedOutputs(c, *sums, in.ProductRange());
    in.Centre();
    const MatMulShape shape{m, k, n, MatrixStrides::Dense(m, k, flip_a_), MatrixStrides::Dense(k, n, flip_b_),
                            n};
    SetQuantizedOutputs(c, ExactProduct(shape, in.codes[0], in.codes[1]), in.ProductRange());
  }

 private:
  bool flip_a_;
  bool flip_b_;
  ByteProduct bytes_;
};

class QuantizedConv2D : public Kernel {
 public:
  explicit QuantizedConv2D(const KernelSetup& setup)
      : layout_(setup.attrs),
        window_(setup.attrs, layout_),
        strides_(SpatialSteps(layout_.AxisValues(setup.attrs.Ints("strides"), "strides"), "strides")),
        bytes_(setup.constant_inputs[1] != nullptr) {}

  void Run(KernelContext& c) const override {
    Operands in(c);
    const Shape& input = WithRank(in.codes[0], 4, "input").shape();
    const Shape& filter = WithRank(in.codes[1], 4, "filter").shape();
    Require(input[3] == filter[2], "input and filter must have the same depth: ", input[3], " vs ",
            filter[2]);
    const ConvShape shape{window_.Place(input, filter.dims().first(2), strides_), input[3], filter[3]};
    const Shape output = OutputShape(shape.window, 4, filter[3]);
    std::optional<Tensor> sums = bytes_.Convolve(shape, {in.codes[0], in.Zero(0)}, {in.codes[1], in.Zero(1)});
    if (!sums) {
      in.Centre();
      convolution_.Forward(shape, in.codes[0], in.codes[1], {}, sums.emplace(DType::kInt32, output));
    }
    SetQuantizedOutputs(c, sums->Reshaped(output), in.ProductRange());
  }

 private:
  ImageLayout layout_;
  WindowAttrs window_;
  std::vector<int64_t> strides_;
  ByteProduct bytes_;
  Convolution convolution_;
};

template <bool kStopsAtSix>
void QuantizedRelu(KernelContext& c) {
  CheckDType(c.output_dtype(0), {c.input(0).dtype()});
  const CodeRange range = CodeRange::Of(c, 0, 1);
  const int32_t low = range.Code(0);
  const int32_t high = kStopsAtSix ? range.Code(6) : range.type.highest;
  const auto clip = [low, high]<class Code>(Code code) {
    return std::min(std::max(code, static_cast<Code>(low)), static_cast<Code>(high));
  };
  SetQuantizedOutputs(c, MapCodes<CodeTypes>(c.input(0), clip), range);
}

}  // namespace

#define ELEMENTWISE                                                                                       \
  "(x: T1, y: T2, min_x: float, max_x: float, min_y: float, max_y: float) -> (z: Toutput, min_z: float, " \
  "max_z: float) where T1: type, T2: type, Toutput: type = qint32"
#define ACTIVATION                                                                           \
  "(features: Tinput, min_features: float, max_features: float) -> (activations: out_type, " \
  "min_activations: float, max_activations: float) where Tinput: type, out_type: type = quint8"

void AddQuantizedArithmeticOps(OpRegistry& ops) {
  ops.Add("QuantizedAdd" ELEMENTWISE " => {a|b} {}", QuantizedAdd<14, true>);
  ops.Add("QuantizedMul" ELEMENTWISE " => {a|b} {}", QuantizedMul);
  ops.Add("QuantizedRelu" ACTIVATION " => {a} {}", QuantizedRelu<false>);
  ops.Add("QuantizedRelu6" ACTIVATION " => {a} {}", QuantizedRelu<true>);
  ops.Add(
      "QuantizedBiasAdd(input: T1, bias: T2, min_input: float, max_input: float, min_bias: float, "
      "max_bias: float) -> (output: out_type, min_out: float, max_out: float) where T1: type, T2: type, "
      "out_type: type => {a} {}",
      QuantizedBiasAdd);
  ops.Add<QuantizedMatMul>(
      "QuantizedMatMul(a: T1, b: T2, min_a: float, max_a: float, min_b: float, max_b: float) "
      "-> (out: Toutput, min_out: float, max_out: float) where T1: type, T2: type, Toutput: type = qint32, "
      "transpose_a: bool = false, transpose_b: bool = false, Tactivation: type = quint8",
      shapes::MatMul);
  ops.Add<QuantizedConv2D>(
      "QuantizedConv2D(input: Tinput, filter: Tfilter, min_input: float, max_input: float, "
      "min_filter: float, max_filter: float) -> (output: out_type, min_output: float, max_output: float) "
      "where Tinput: type, Tfilter: type, out_type: type = qint32, strides: list(int), padding: string, "
      "dilations: list(int) = [1, 1, 1, 1]",
      shapes::Convolution);
}

}  // namespace runnel
