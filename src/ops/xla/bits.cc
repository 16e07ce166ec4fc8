// XLA's ops that work on the bits of numbers: rounding to fewer, unpacking, and drawing at random.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/cast.h"
#include "kernels/philox.h"
#include "ops/arguments.h"
#include "ops/xla/axes.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel::xla {
namespace {

class ReducePrecision : public Kernel {
 public:
  explicit ReducePrecision(const KernelSetup& setup)
      : exponent_bits_(setup.attrs.Int("exponent_bits")), mantissa_bits_(setup.attrs.Int("mantissa_bits")) {
    Require(exponent_bits_ >= 1 && mantissa_bits_ >= 0,
            "exponent_bits must be positive, and mantissa_bits not negative");
  }

  void Run(KernelContext& c) const override {
    const DType dtype = c.output_dtype(0);
    const int own_bits = dtype == DType::kDouble ? 11 : dtype == DType::kHalf ? 5 : 8;
    const int least_own_exponent = 2 - (1 << (own_bits - 1));
    const int mantissa = static_cast<int>(std::min<int64_t>(mantissa_bits_, 52));
    Tensor values = CastTo(DType::kDouble, c.input(0)).Clone();
    for (double& value : values.mutable_span<double>()) {
      if (!std::isfinite(value) || value == 0) continue;
      const int unit = std::max(std::ilogb(value), least_own_exponent) - mantissa;
      value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
      if (exponent_bits_ >= own_bits || value == 0) continue;
      // The narrower type has no subnormal numbers.
      const int bias = (1 << (exponent_bits_ - 1)) - 1;
      const int exponent = std::ilogb(value);
      if (exponent > bias || exponent <= -bias) value = std::copysign(exponent > bias ? INFINITY : 0, value);
    }
    c.SetOutput(0, CastTo(dtype, values));
  }

 private:
  int64_t exponent_bits_;
  int64_t mantissa_bits_;
};

// Each word holds four 8-bit codes, the first in its high byte.
class Dequantize : public Kernel {
 public:
  explicit Dequantize(const KernelSetup& setup)
      : lowest_(setup.attrs.Float("min_range")),
        step_((setup.attrs.Float("max_range") - lowest_) / 255),
        transposes_(setup.attrs.Bool("transpose_output")) {
    setup.attrs.Choice("mode", {"MIN_COMBINED"});
  }

  void Run(KernelContext& c) const override {
    const Tensor& words = WithRankAtLeast(c.input(0), 1, "input");
    Shape shape = words.shape();
    shape.Set(shape.rank() - 1, 4 * shape.back());
    Tensor result(DType::kBFloat16, shape);
    BFloat16* out = result.mutable_data<BFloat16>();
    for (const uint32_t word : words.span<uint32_t>()) {
      for (int shift = 24; shift >= 0; shift -= 8)
        *out++ =
            BFloat16(BFloat16(static_cast<float>(word >> shift & 255) * BFloat16(step_)) + BFloat16(lowest_));
    }
    Axes order = OtherAxes(shape.rank(), {});
    if (transposes_) std::ranges::reverse(order);
    c.SetOutput(0, Permuted(result, order));
  }

 private:
  float lowest_;
  float step_;
  bool transposes_;
};

// Threefry-2x32 of 20 rounds, from Salmon and others (2011).
std::array<uint32_t, 2> ThreeFry(uint64_t key, uint64_t counter) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const auto low = static_cast<uint32_t>(key);
  const auto high = static_cast<uint32_t>(key >> 32);
  const uint32_t keys[3] = {low, high, low ^ high ^ 0x1BD11BDA};
  std::array<uint32_t, 2> x = {static_cast<uint32_t>(counter) + low,
                               static_cast<uint32_t>(counter >> 32) + high};
  for (uint32_t group = 1; group <= 5; ++group) {
    for (const int rotation : kRotations[(group - 1) % 2]) {
      x[0] += x[1];
      x[1] = std::rotl(x[1], rotation) ^ x[0];
    }
    x[0] += keys[group % 3];
    x[1] += keys[(group + 1) % 3] + group;
  }
  return x;
}

// A block's two words are neighbours along the first axis of even size, or else along the longest.
void DrawThreeFry(std::span<uint64_t> state, const Shape& words, uint32_t* out) {
  auto split = std::ranges::find_if(words, [](int64_t size) { return size % 2 == 0; });
  if (split == words.end()) split = std::ranges::max_element(words);
  const auto axis = static_cast<int>(split - words.begin());
  const int64_t inner = words.Product(axis + 1, words.rank());
  for (int64_t outer = 0; outer < words.Product(0, axis); ++outer) {
    for (int64_t pair = 0; pair < *split; pair += 2) {
      uint32_t* const row = out + (outer * *split + pair) * inner;
      for (int64_t i = 0; i < inner; ++i) {
        const std::array<uint32_t, 2> block = ThreeFry(state[0], state[1]++);
        row[i] = block[0];
        if (pair + 1 < *split) row[inner + i] = block[1];
      }
    }
  }
}

// A state of two words lends its key to the counter's high half.
void DrawPhilox(std::span<uint64_t> state, int64_t count, uint32_t* out) {
  const Philox stream{state[0], state[1], state[state.size() == 2 ? 0 : 2]};
  stream.Generate(count / 4, out);
  uint32_t last[4];
  stream.After(count / 4).Generate(1, last);
  std::copy_n(last, count % 4, out + count / 4 * 4);
  const Philox after = stream.After((count + 3) / 4);
  state[1] = after.low;
  if (state.size() > 2) state[2] = after.high;
}

void RngBitGenerator(KernelContext& c) {
  constexpr int64_t kThreeFry = 2;
  const int64_t algorithm = ReadScalarIndex(c.input(0), "algorithm");
  Require(algorithm >= 1 && algorithm <= 3, "Unsupported algorithm id: ", algorithm);
  const std::span<uint64_t> state =
      c.SetOutput(0, WithRank(c.input(1), 1, "initial_state").Clone()).mutable_span<uint64_t>();
  Require(state.size() == 2 || state.size() == 3, "initial_state must have 2 or 3 elements, but it is ",
          c.input(1));
  const Shape shape = c.input(2).ToShape();
  const DType dtype = c.output_dtype(1);
  const size_t size = PlainSize(dtype);
  if (size == 0 || size > 8 || dtype == DType::kBool) ThrowUnsupportedDType(dtype);
  Tensor words(DType::kUInt32, size == 8 ? Shape{shape.elements(), 2} : shape.rank() == 0 ? Shape{1} : shape);
  uint32_t* const out = words.mutable_data<uint32_t>();
  if (algorithm != kThreeFry) {
    DrawPhilox(state, words.elements(), out);
  } else if (size == 8) {
    for (int64_t i = 0; i < shape.elements(); ++i)
      std::ranges::copy(ThreeFry(state[0], state[1]++), out + 2 * i);
  } else if (shape.elements() > 0) {
    DrawThreeFry(state, words.shape(), out);
  }
  if (size < 4) words = CastTo(size == 1 ? DType::kUInt8 : DType::kUInt16, words);
  c.SetOutput(1, words.Bitcast(dtype, shape));
}

}  // namespace

void AddBitOps(OpRegistry& ops) {
  ops.Add<ReducePrecision>(
      "elementwise XlaReducePrecision(operand: T) -> (output: T) where T: type, exponent_bits: int, "
      "mantissa_bits: int");
  ops.Add<Dequantize>(
      "stateful reads_state XlaDequantize(input: uint32) -> (output: bfloat16) where min_range: float, "
      "max_range: float, "
      "mode: string, transpose_output: bool => {?a}");
  ops.Add(
      "expands XlaRngBitGenerator(algorithm: int32, initial_state: uint64, shape: Tshape) -> (output_key: "
      "uint64, output: dtype) "
      "where dtype: type = uint64, Tshape: type = int32 => {b} {*c}",
      RngBitGenerator);
}

}  // namespace runnel::xla
