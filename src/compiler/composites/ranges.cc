// Quantised ops whose tensors come with a range: two normalisations, and the fused products that Intel's
// tools write. In those, a code of zero stands for zero, and the largest code for the larger end of the
// range.

#include <algorithm>

#include "base/error.h"
#include "compiler/composites/composites.h"
#include "ops/quantized/codes.h"

namespace runnel::composites {
namespace {

// The range of a tensor of codes. Its ends may have a value for each channel.
struct Range {
  Range(const Site& s, DType dtype, size_t first)
      : s(s), type(dtype), low(s.input(first)), high(s.input(first + 1)) {}

  Endpoint Reach() const { return s.Op("Maximum", s.Op("Abs", low), s.Op("Abs", high)); }
  Endpoint Step() const {
    return s.emit.With("RealDiv", s.Double(Reach()), static_cast<double>(type.highest));
  }
  // If the codes are spread over all of the range. A signed type's lowest is left out, for symmetry.
  Endpoint SpreadStep() const {
    return s.emit.With("RealDiv", s.Op("Sub", high, low),
                       static_cast<double>(type.highest * (type.lowest < 0 ? 2 : 1)));
  }

  const Site& s;
  CodeType type;
  Endpoint low, high;
};

// What follows the sums of a fused product: the bias, another tensor, the activation and the output's codes,
// as far as the op's name has them.
class FusedProduct {
 public:
  explicit FusedProduct(const Site& s)
      : s_(s),
        ranges_(Has("WithBias") ? 3 : 2),
        input_(s, DTypeOf(s.input(0)), ranges_),
        weights_(s, DTypeOf(s.input(1)), ranges_ + 2) {
    CheckDType(DTypeOf(s.input(1)), {DType::kQInt8});
  }

  Endpoints Convolve() const {
    Attrs attrs{{"strides", s_.attrs.List("strides")},
                {"dilations", s_.attrs.List("dilations")},
                {"padding", s_.attrs.String("padding")}};
    if (s_.attrs.Has("padding_list") && !s_.attrs.Ints("padding_list").empty()) {
      attrs.Set("padding", std::string("EXPLICIT"));
      attrs.Set("explicit_paddings", s_.attrs.List("padding_list"));
    }
    const Endpoint sums = s_.emit.Op(Has("Depthwise") ? "DepthwiseConv2dNative" : "Conv2D",
                                     {s_.Double(s_.input(0)), s_.Double(s_.input(1))}, attrs);
    return Finish(sums, s_.Op("Mul", input_.Step(), weights_.Step()));
  }

  // In the mode MIN_FIRST, the input's lowest code stands for the low end of its range. A bias of codes has
  // that offset in it already.
  Endpoints Multiply() const {
    const bool starts_low = s_.attrs.Choice("input_quant_mode", {"SCALED", "MIN_FIRST"}) == 1;
    const Endpoint step = starts_low ? s_.Double(input_.SpreadStep()) : input_.Step();
    Endpoint codes = s_.Double(s_.input(0));
    if (starts_low && DTypeOf(s_.input(2)) == DType::kFloat)
      codes = s_.Op("AddV2", codes, s_.Op("RealDiv", s_.Double(input_.low), step));
    const Endpoint sums = s_.emit.Op(
        "MatMul", {codes, s_.Double(s_.input(1))},
        {{"transpose_a", s_.attrs.Bool("transpose_a")}, {"transpose_b", s_.attrs.Bool("transpose_b")}});
    return Finish(sums, s_.Op("Mul", step, weights_.Step()));
  }

 private:
  bool Has(std::string_view part) const { return s_.op.find(part) != std::string::npos; }

  // `step` is what a sum of 1 stands for.
  Endpoints Finish(Endpoint sums, Endpoint step) const {
    const DType dtype = s_.output_types[0];
    const auto add = [&](Endpoint reals) {
      sums = s_.Op("AddV2", sums, s_.Op("RealDiv", s_.Double(reals), step));
    };
    if (Has("WithBias"))
      DTypeOf(s_.input(2)) == DType::kFloat ? add(s_.input(2))
                                            : void(sums = s_.Op("AddV2", sums, s_.Double(s_.input(2))));
    if (Has("Sum") && !Has("Requantize")) add(s_.input(ranges_ + 4));
    if (Has("Sum") && Has("Requantize")) {
      const Endpoint codes = s_.input(ranges_ + 6);
      add(s_.Op("Mul", s_.Double(codes), Range(s_, DTypeOf(codes), ranges_ + 7).Step()));
    }
    if (Has("Relu")) sums = s_.emit.With("Maximum", sums, 0);
    if (Has("Dequantize")) return {s_.emit.Cast(s_.Op("Mul", sums, step), dtype)};
    if (Has("Requantize")) {
      const Range output(s_, dtype, ranges_ + 4);
      return {s_.Codes(s_.Op("Mul", sums, s_.Op("RealDiv", step, output.Step())), dtype), output.low,
              output.high};
    }
    const Endpoint reach =
        s_.emit.With("Mul", s_.Op("Mul", input_.SpreadStep(), weights_.SpreadStep()), 0x1p31);
    return {s_.Codes(sums, dtype), s_.Op("Neg", reach), reach};
  }

  const Site& s_;
  const size_t ranges_;
  const Range input_, weights_;
};

Endpoint Real(const Site& s, size_t first) {
  return s.emit.Op("Dequantize", {s.input(first), s.input(first + 1), s.input(first + 2)},
                   {{"mode", std::string("MIN_FIRST")}});
}

// In fixed point, with 11 bits after the point.
Endpoints NormalizeGlobally(const Site& s) {
  constexpr double kOne = 2048;
  Endpoint scale = s.Op("Rsqrt", s.emit.With("AddV2", Real(s, 6), s.attrs.Float("variance_epsilon")));
  if (s.attrs.Bool("scale_after_normalization")) scale = s.Op("Mul", scale, Real(s, 12));
  const Endpoint offset = s.Op("Sub", Real(s, 9), s.Op("Mul", Real(s, 3), scale));
  const auto fixed = [&](Endpoint x) { return s.Op("Rint", s.emit.With("Mul", s.Double(x), kOne)); };
  const Endpoint scaled = s.emit.With("TruncateDiv", s.Op("Mul", fixed(Real(s, 0)), fixed(scale)), kOne);
  return {s.Codes(s.Op("AddV2", scaled, fixed(offset)), s.output_types[0]),
          s.emit.Number(-0x1p20, DType::kFloat), s.emit.Number(0x1p20, DType::kFloat)};
}

Endpoints NormalizeInstances(const Site& s) {
  CheckDType(s.output_types[0], {DType::kQUInt8});
  const Endpoint x = s.Op("Mul", s.Float(s.input(0)), Range(s, DType::kQUInt8, 1).SpreadStep());
  const Endpoint pixels = s.emit.Ints({1, 2});
  const Endpoint centred = s.Op("Sub", x, s.Over("Mean", x, pixels));
  const Endpoint y = s.Op("Mul", centred,
                          s.Op("Rsqrt", s.emit.With("AddV2", s.Over("Mean", s.Op("Square", centred), pixels),
                                                    s.attrs.Float("variance_epsilon"))));
  const auto end = [&](const char* given, const char* op) {
    return s.attrs.Bool("output_range_given") ? s.emit.Number(s.attrs.Float(given), DType::kFloat)
                                              : s.Op(op, y, s.emit.Ints({0, 1, 2, 3}));
  };
  const Endpoint low = end("given_y_min", "Min");
  const Endpoint high =
      s.Op("Maximum", end("given_y_max", "Max"), s.emit.With("AddV2", low, s.attrs.Float("min_separation")));
  const auto steps = [&](Endpoint value) {
    return s.Op("Rint", s.Op("RealDiv", s.emit.With("Mul", value, 255), s.Op("Sub", high, low)));
  };
  return {s.Codes(s.Op("Sub", steps(y), steps(low)), DType::kQUInt8), low, high};
}

Endpoint ChannelReals(const Site& s) {
  return s.Op("Mul", s.Double(s.input(0)), Range(s, DType::kQInt32, 1).Step());
}

Endpoints RangeOfChannels(const Site& s) {
  const Endpoint reals = s.Float(s.Op("Reshape", ChannelReals(s), s.emit.Ints({-1})));
  const Endpoint reach =
      s.emit.With("Minimum", s.Op("Max", s.Op("Abs", reals), s.Int(0)), s.attrs.Float("clip_value_max"));
  const Endpoint has_negatives = s.emit.With("Less", s.Op("Min", reals, s.Int(0)), 0);
  return {s.emit.Select(has_negatives, s.Op("Neg", reach), s.emit.Number(0, DType::kFloat)), reach};
}

}  // namespace

void AddRangeQuantizedRules(Rules& rules) {
  for (const char* tail :
       {"AndRelu", "AndReluAndRequantize", "AndRequantize", "PerChannel", "WithBias", "WithBiasAndRelu",
        "WithBiasAndReluAndRequantize", "WithBiasAndRequantize", "WithBiasSignedSumAndReluAndRequantize",
        "WithBiasSumAndRelu", "WithBiasSumAndReluAndRequantize"})
    rules[Cat("QuantizedConv2D", tail)] = [](const Site& s) { return FusedProduct(s).Convolve(); };
  for (const char* tail : {"", "WithBias", "WithBiasAndRelu", "WithBiasAndReluAndRequantize"})
    rules[Cat("QuantizedDepthwiseConv2D", tail)] = [](const Site& s) { return FusedProduct(s).Convolve(); };
  for (const char* tail : {"", "AndDequantize", "AndRelu", "AndReluAndRequantize", "AndRequantize"})
    rules[Cat("QuantizedMatMulWithBias", tail)] = [](const Site& s) { return FusedProduct(s).Multiply(); };
  rules["QuantizedBatchNormWithGlobalNormalization"] = NormalizeGlobally;
  rules["QuantizedInstanceNorm"] = NormalizeInstances;
  rules["RequantizationRangePerChannel"] = RangeOfChannels;
  rules["RequantizePerChannel"] = [](const Site& s) {
    const Range output(s, s.output_types[0], 3);
    return Endpoints{s.Codes(s.Op("RealDiv", ChannelReals(s), output.Step()), s.output_types[0]), output.low,
                     output.high};
  };
  rules["QuantizedConcatV2"] = [](const Site& s) {
    Endpoints inputs = s.emit.arguments();
    const auto axis = inputs.begin() + s.attrs.Int("N");
    *axis = s.emit.Cast(*axis, DType::kInt32);
    std::rotate(inputs.begin(), axis, axis + 1);
    return s.emit.Ops("QuantizedConcat", inputs);
  };
}

}  // namespace runnel::composites
