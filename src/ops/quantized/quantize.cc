// Between floats and codes, and from one range of codes to another.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "ops/arguments.h"
#include "ops/array/reshape.h"
#include "ops/quantized/code_loops.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class ModeKernel : public Kernel {
 public:
  explicit ModeKernel(const KernelSetup& setup)
      : mode_(static_cast<Mode>(setup.attrs.Choice("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"}))),
        axis_(setup.attrs.Int("axis")),
        type_(setup.attrs.Type("T")),
        lowest_(type_.lowest + (mode_ == kScaled && setup.attrs.Bool("narrow_range"))),
        highest_(type_.highest) {}

 protected:
  enum Mode { kMinCombined, kMinFirst, kScaled };

  const Mode mode_;
  const int64_t axis_;
  const CodeType type_;
  const float lowest_;
  const float highest_;
};

// The three modes' ways from a value to its code, as one formula.
struct Encoding {
  float Code(float x, bool rounds_to_even) const {
    const float scaled = std::fma(Clip(x, low, high) - origin, density, offset);
    const float code = (rounds_to_even ? std::nearbyint(scaled) : RoundAway(scaled)) + rounded_offset;
    return last < code ? last : code;
  }

  float density;
  float low = -INFINITY;
  float high = INFINITY;
  float origin = 0;
  float offset = 0;
  float rounded_offset = 0;
  float last = INFINITY;
};

class Quantize : public ModeKernel {
 public:
  explicit Quantize(const KernelSetup& setup)
      : ModeKernel(setup),
        rounds_to_even_(setup.attrs.Choice("round_mode", {"HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"}) == 1),
        least_range_(setup.attrs.Float("ensure_minimum_range")) {
    Require(!rounds_to_even_ || mode_ == kScaled,
            "Round mode 'HALF_TO_EVEN' only supported for mode 'SCALED'");
  }

  void Run(KernelContext& c) const override {
    const Channels channels(c.input(0).shape(), axis_);
    const float* given_min = channels.Checked(c.input(1), "min_range").data<float>();
    const float* given_max = channels.Checked(c.input(2), "max_range").data<float>();
    float* min = c.Allocate(1, channels.shape()).mutable_data<float>();
    float* max = c.Allocate(2, channels.shape()).mutable_data<float>();
    std::vector<Encoding> encodings;
    encodings.reserve(channels.count());
    for (int64_t i = 0; i < channels.count(); ++i) {
      Require(!(given_max[i] < given_min[i]), "input_max_range must be larger than input_min_range.");
      const float margin = std::max({1.0F, std::abs(given_min[i]), std::abs(given_max[i])}) * least_range_;
      min[i] = std::min(0.0F, given_min[i]);
      max[i] = std::max({0.0F, given_max[i], min[i] + margin});
      encodings.push_back(FitRange(min[i], max[i]));
    }
    Tensor codes(type_.storage, c.input(0).shape());
    Dispatch<CodeTypes>(codes.dtype(), [&]<class Code>() {
      channels.Map(c.input(0).data<float>(), codes.mutable_data<Code>(),
                   [all = encodings.data(), to_even = rounds_to_even_](int64_t channel) {
                     return [own = all[channel], to_even](float x) {
                       return Saturate<Code>(own.Code(x, to_even));
                     };
                   });
    });
    c.SetOutput(0, WriteCodes(c.output_dtype(0), codes));
  }

 private:
  // SCALED widens the range to that of the codes.
  Encoding FitRange(float& min, float& max) const {
    if (mode_ == kScaled) {
      constexpr float kAny = std::numeric_limits<float>::max();
      const float density =
          std::min(lowest_ * min > 0 ? lowest_ / min : kAny, max > 0 ? highest_ / max : kAny);
      min = lowest_ / density;
      max = highest_ / density;
      return {.density = density, .low = min, .high = max};
    }
    const float density = type_.steps() / static_cast<double>(max - min);
    if (mode_ == kMinCombined)
      return {.density = density, .low = min, .high = max, .origin = min, .offset = lowest_};
    constexpr float kLastInInt32 = 0x1.fffffep30F;
    return {.density = density, .rounded_offset = lowest_ - std::round(min * density), .last = kLastInInt32};
  }

  bool rounds_to_even_;
  float least_range_;
};

class Dequantize : public ModeKernel {
 public:
  using ModeKernel::ModeKernel;

  void Run(KernelContext& c) const override {
    const Channels channels(c.input(0).shape(), axis_);
    const float* min = channels.Checked(c.input(1), "min_range").data<float>();
    const float* max = channels.Checked(c.input(2), "max_range").data<float>();
    // A value is (code + shift) * step + base.
    const float shift = mode_ == kMinCombined ? -lowest_ : 0;
    std::vector<float> steps(channels.count());
    std::vector<float> bases(channels.count());
    for (int64_t i = 0; i < channels.count(); ++i) {
      float& step = steps[i];
      if (mode_ == kScaled) {
        step = type_.lowest == 0 ? max[i] / highest_ : std::max(min[i] / lowest_, max[i] / highest_);
      } else {
        step = CodeRange{type_, min[i], max[i]}.Step();
        bases[i] =
            mode_ == kMinCombined || step == 0 ? min[i] : std::round(min[i] / step) * step - lowest_ * step;
      }
    }
    const Tensor codes = ReadCodes(c.input(0));
    Tensor values(DType::kFloat, codes.shape());
    Dispatch<CodeTypes>(codes.dtype(), [&]<class Code>() {
      channels.Map(codes.data<Code>(), values.mutable_data<float>(),
                   [shift, steps = steps.data(), bases = bases.data()](int64_t channel) {
                     return [shift, step = steps[channel], base = bases[channel]](float code) {
                       return (code + shift) * step + base;
                     };
                   });
    });
    c.SetOutput(0, CastTo(c.output_dtype(0), values));
  }
};

// Takes qint32 to quint8 in TensorFlow's fixed point, which has 16 bits of fraction. There too each code
// is first rounded to a float.
void SetNarrowed(KernelContext& c, const CodeRange& from, float min, float max) {
  CheckDType(c.output_dtype(0), {DType::kQUInt8});
  constexpr double kOne = 1 << 16;
  const auto fixed = [&](double x) { return static_cast<int64_t>(std::abs(x) < 0x1p60 ? x : 0); };
  const float width = max - min;
  const float middle = (from.min + from.max) / 2;
  const int64_t slope = fixed(255 * kOne * (from.max - from.min) / width);
  const int64_t base = fixed(middle * static_cast<float>(255.0 / width) * kOne) -
                       fixed(std::round(kOne * (min * 255.0) / width));
  const Tensor codes = MapCodes<Types<int32_t>>(c.input(0), [slope, base](float rounded) {
    const auto code = static_cast<int64_t>(rounded);
    return static_cast<uint8_t>(Clip<int64_t>(((code * slope >> 32) + base + (1 << 15)) >> 16, 0, UINT8_MAX));
  });
  SetQuantizedOutputs(c, codes, {CodeType(DType::kQUInt8), min, max});
}

CodeRange WideRange(const KernelContext& c) {
  CheckDType(c.input(0).dtype(), {DType::kQInt32});
  return CodeRange::Of(c, 0, 1);
}

// From the least value, or zero if that is lower, to the greatest.
std::pair<float, float> UsedRange(const KernelContext& c) {
  const CodeRange range = WideRange(c);
  const Tensor codes = ReadCodes(c.input(0)).Reshaped({c.input(0).elements()});
  const auto extreme = [&](Reduction which) {
    Tensor code(DType::kInt32, {});
    Reduce(FindReducer(which, DType::kInt32), codes, std::array{true}, code);
    return range.Value(code.scalar<int32_t>());
  };
  return {std::min(0.0F, extreme(Reduction::kMin)), extreme(Reduction::kMax)};
}

void RequantizationRange(KernelContext& c) {
  const auto [min, max] = UsedRange(c);
  c.SetOutput(0, Tensor::Scalar(min));
  c.SetOutput(1, Tensor::Scalar(max));
}

void QuantizeDownAndShrinkRange(KernelContext& c) {
  const auto [min, max] = UsedRange(c);
  SetNarrowed(c, WideRange(c), min, max);
}

void Requantize(KernelContext& c) {
  const CodeRange wanted = CodeRange::Of(c, 0, 3);
  Require(wanted.min <= 0, "requested_output_min must be <= 0, but got ", wanted.min);
  Require(wanted.max >= wanted.min, "requested_output_max must be >= requested_output_min, but got ",
          wanted.max, " and ", wanted.min);
  SetNarrowed(c, WideRange(c), wanted.min, wanted.max);
}

void QuantizedReshape(KernelContext& c) {
  c.SetOutput(0, c.input(0).Reshaped(RequestedShape(c.input(0).shape(), c.input(1))));
  c.SetOutput(1, WithRank(c.input(2), 0, "input_min"));
  c.SetOutput(2, WithRank(c.input(3), 0, "input_max"));
}

// The codes of the same values in another range, as they are stored.
Tensor Recoded(const Tensor& quantized, const CodeRange& from, const CodeRange& to) {
  if (from.min == to.min && from.max == to.max) return ReadCodes(quantized);
  const auto recode = [&](int64_t code) { return to.Code(from.Value(code)); };
  if (from.type.steps() == UINT8_MAX) {
    std::array<int32_t, 256> table;
    for (int i = 0; i < 256; ++i) table[i] = recode(from.type.lowest + i);
    return CastTo(to.type.storage, LookUpCodes(quantized, table));
  }
  Tensor codes = CastTo(DType::kInt32, ReadCodes(quantized)).Clone();
  for (int32_t& code : codes.mutable_span<int32_t>()) code = recode(code);
  return CastTo(to.type.storage, codes);
}

// The result's range takes in zero and every part's, and for signed codes is symmetric.
void QuantizedConcat(KernelContext& c) {
  const int count = c.num_inputs() / 3;
  Require(count > 0, "there must be a tensor to concatenate");
  Shape shape = c.input(1).shape();
  const int axis = NormalizeAxis(ReadScalarIndex(c.input(0), "concat_dim"), shape.rank());
  const auto range_of = [&](int i) {
    return CodeRange{CodeType(c.output_dtype(0)), c.input(count + i).scalar<float>(),
                     c.input(2 * count + i).scalar<float>()};
  };
  CodeRange joint = range_of(1);
  int64_t length = 0;
  for (int i = 1; i <= count; ++i) {
    const Shape& own = c.input(i).shape();
    if (own.rank() == shape.rank()) shape.Set(axis, own[axis]);
    Require(own == shape && !__builtin_add_overflow(length, own[axis], &length),
            "Dimensions of inputs should match: ", c.input(1), " and ", c.input(i));
    joint.min = std::min({joint.min, range_of(i).min, 0.0F});
    joint.max = std::max(joint.max, range_of(i).max);
  }
  if (joint.type.lowest < 0) {
    joint.max = std::max(-joint.min, std::abs(joint.max));
    joint.min = -joint.max;
  }
  shape.Set(axis, length);
  Tensor joined(joint.type.storage, shape);
  for (int64_t i = 1, offset = 0; i <= count && shape.elements() != 0; ++i) {
    const Tensor codes = Recoded(c.input(i), range_of(i), joint);
    const int64_t run = codes.shape().Product(axis, shape.rank());
    CopyRows(shape.Product(0, axis), run, codes, 0, run, joined, offset, shape.Product(axis, shape.rank()));
    offset += run;
  }
  SetQuantizedOutputs(c, joined, joint);
}

}  // namespace

#define RANGE "output_min: float, output_max: float) where "
#define MODE "T: type, mode: string = 'MIN_COMBINED', narrow_range: bool = false, axis: int = -1, "
#define WIDE "(input: Tinput, input_min: float, input_max: float"
#define NARROW ") -> (output: out_type, " RANGE "Tinput: type, out_type: type"

void AddQuantizeOps(OpRegistry& ops) {
  ops.Add<Quantize>(
      "QuantizeV2(input: float, min_range: float, max_range: float) -> (output: T, " RANGE MODE
      "round_mode: string = 'HALF_AWAY_FROM_ZERO', ensure_minimum_range: float = 0.01 => {a} {b} {c}");
  ops.Add<Dequantize>(
      "Dequantize(input: T, min_range: float, max_range: float) -> (output: dtype) where " MODE
      "dtype: type = float => {a}");
  ops.Add("Requantize" WIDE ", requested_output_min: float, requested_output_max: float" NARROW " => {a} {}",
          Requantize);
  ops.Add("RequantizationRange" WIDE ") -> (" RANGE "Tinput: type => {}", RequantizationRange);
  ops.Add("QuantizeDownAndShrinkRange" WIDE NARROW " => {a} {}", QuantizeDownAndShrinkRange);
  ops.Add(
      "QuantizedReshape(tensor: T, shape: Tshape, input_min: float, input_max: float) -> (output: T, " RANGE
      "T: type, Tshape: type = int32",
      QuantizedReshape, shapes::Reshape);
  ops.Add(
      "QuantizedConcat(concat_dim: int32, values: N * T, input_mins: N * float, input_maxes: N * float) -> "
      "(output: T, " RANGE "N: int, T: type",
      QuantizedConcat, shapes::Concat);
}

}  // namespace runnel
