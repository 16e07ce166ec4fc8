// Ops that round floats as quantising them would, for training.

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/quantized/code_loops.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// A range, moved so that zero has a code. It is eight floats long, so that vector loops can read an array.
struct alignas(32) Grid {
  Grid(float min, float max, float lowest, float highest)
      : is_unset(min == 0 && max == 0),
        step((max - min) / (highest - lowest)),
        density((highest - lowest) / (max - min)) {
    const float zero = std::round(std::clamp(lowest - min / step, lowest, highest));
    low = (lowest - zero) * step;
    high = (highest - zero) * step;
    steps_to_zero = std::floor(-low * density + 0.5F);
  }

  float Snap(float x, bool divides) const {
    const float offset = Clip(x, low, high) - low;
    const float steps = divides ? offset / step - steps_to_zero : std::fma(offset, density, -steps_to_zero);
    const float snapped = std::floor(steps + 0.5F) * step;
    return is_unset != 0 ? 0 : snapped;
  }

  float is_unset, step, density, low, high, steps_to_zero;
};

class FakeQuant : public Kernel {
 public:
  explicit FakeQuant(const KernelSetup& setup)
      : is_gradient_(setup.op.ends_with("Gradient")),
        is_per_channel_(setup.op.find("PerChannel") != std::string::npos),
        lowest_(setup.attrs.Bool("narrow_range")) {
    const int64_t bits = setup.attrs.Int("num_bits");
    Require(bits >= 2 && bits <= 16, "num_bits must be between 2 and 16, inclusive, but it is ", bits);
    highest_ = (1 << bits) - 1;
    if (!setup.attrs.Has("min")) return;
    const float min = setup.attrs.Float("min");
    const float max = setup.attrs.Float("max");
    Require(min < max, "min has to be smaller than max, was: ", min, " >= ", max);
    fixed_grid_.emplace_back(min, max, lowest_, highest_);
  }

  void Run(KernelContext& c) const override {
    const Tensor& input = WithRankAtLeast(c.input(is_gradient_), is_per_channel_, "inputs");
    const Channels channels(input.shape(), is_per_channel_ ? input.rank() - 1 : -1);
    const std::vector<Grid> grids = fixed_grid_.empty() ? FedGrids(c, channels) : fixed_grid_;
    const float* x = input.data<float>();
    float* out = c.Allocate(0, input.shape()).mutable_data<float>();
    if (!is_gradient_) {
      // TensorFlow divides by the step in just one of the three ops.
      const bool divides = fixed_grid_.empty() && !is_per_channel_;
      if (divides)
        return ParallelMap(x, input.elements(), out,
                           [grid = grids[0]](float v) { return grid.Snap(v, true); });
      return channels.Map(x, out, [all = grids.data()](int64_t channel) {
        return [grid = all[channel]](float v) { return grid.Snap(v, false); };
      });
    }
    Require(c.input(0).shape() == input.shape(), "gradient and input must be the same size, but are ",
            c.input(0), " and ", input);
    const float* gradient = c.input(0).data<float>();
    std::vector<double> below(channels.count());
    std::vector<double> above(channels.count());
    channels.ForEach([&](int64_t i, int64_t channel) {
      const Grid& grid = grids[channel];
      out[i] = grid.is_unset != 0 || (x[i] >= grid.low && x[i] <= grid.high) ? gradient[i] : gradient[i] * 0;
      if (x[i] < grid.low) below[channel] += gradient[i];
      if (x[i] > grid.high) above[channel] += gradient[i];
    });
    for (int i = 1; i < c.num_outputs(); ++i) {
      c.SetOutput(i, CastTo(DType::kFloat, Tensor::Of(channels.shape(), i == 1 ? below : above)));
    }
  }

 private:
  std::vector<Grid> FedGrids(const KernelContext& c, const Channels& channels) const {
    const auto read = [&](int input, std::string_view name) {
      const Tensor& ends = c.input(input + is_gradient_);
      Require(ends.rank() == is_per_channel_, name, " must be rank ", int{is_per_channel_}, ", but it is ",
              ends);
      return channels.Checked(ends, name).data<float>();
    };
    const float* min = read(1, "min");
    const float* max = read(2, "max");
    std::vector<Grid> grids;
    grids.reserve(channels.count());
    for (int64_t i = 0; i < channels.count(); ++i) grids.emplace_back(min[i], max[i], lowest_, highest_);
    return grids;
  }

  bool is_gradient_;
  bool is_per_channel_;
  float lowest_;
  float highest_;
  std::vector<Grid> fixed_grid_;
};

// The finest scale about zero at which a range fits the codes, and the range that they then cover.
template <class T>
struct Scale {
  Scale(T min, T max, T lowest, T highest) : low(min), high(max) {
    const T for_min = lowest * min > 0 ? lowest / min : std::numeric_limits<T>::max();
    const T for_max = highest * max > 0 ? highest / max : std::numeric_limits<T>::max();
    density = std::min(for_min, for_max);
    step = for_min < for_max ? min / lowest : max / highest;
    if (for_min < for_max) {
      high = highest * step;
    } else {
      low = lowest * step;
    }
  }

  T low, high, density, step;
};

class QuantizeAndDequantize : public Kernel {
 public:
  explicit QuantizeAndDequantize(const KernelSetup& setup)
      : is_signed_(setup.attrs.Bool("signed_input")),
        is_range_given_(setup.attrs.Bool("range_given")),
        is_narrow_(setup.attrs.Has("narrow_range") && setup.attrs.Bool("narrow_range")),
        rounds_up_(setup.attrs.Has("round_mode") &&
                   setup.attrs.Choice("round_mode", {"HALF_TO_EVEN", "HALF_UP"}) == 1),
        bits_(setup.attrs.Has("num_bits") ? setup.attrs.Int("num_bits") : 0),
        axis_(setup.attrs.Has("axis") ? setup.attrs.Int("axis") : -1) {
    if (!setup.attrs.Has("input_min")) return;
    fixed_min_ = Tensor::Scalar(setup.attrs.Float("input_min"));
    fixed_max_ = Tensor::Scalar(setup.attrs.Float("input_max"));
  }

  void Run(KernelContext& c) const override {
    const int64_t bits = c.num_inputs() > 3 ? ReadScalarIndex(c.input(3), "num_bits") : bits_;
    Require(bits > 0 && bits < (is_signed_ ? 62 : 63), "num_bits is out of range: ", bits);
    const Tensor input = WidenFloat16(c.input(0));
    const Channels channels(input.shape(), axis_);
    if (input.elements() == 0) return void(c.SetOutput(0, c.input(0)));
    const auto given = [&](int i, const Tensor& fixed, std::string_view name) {
      if (axis_ < 0 && !fixed.has_value()) WithRank(c.input(i), 0, name);
      return CastTo(input.dtype(), channels.Checked(fixed.has_value() ? fixed : c.input(i), name));
    };
    const Tensor min = is_range_given_ ? given(1, fixed_min_, "input_min") : Tensor();
    const Tensor max = is_range_given_ ? given(2, fixed_max_, "input_max") : Tensor();
    Tensor output(input.dtype(), input.shape());
    Dispatch<NativeFloatTypes>(input.dtype(), [&]<class T>() {
      Round(channels, bits, input.data<T>(), min, max, output.mutable_data<T>());
    });
    c.SetOutput(0, CastTo(c.output_dtype(0), output));
  }

 private:
  template <class T>
  void Round(const Channels& channels, int64_t bits, const T* x, const Tensor& given_min,
             const Tensor& given_max, T* out) const {
    std::vector<T> min(channels.count(), INFINITY);
    std::vector<T> max(channels.count(), -INFINITY);
    if (!is_range_given_) {
      channels.ForEach([&](int64_t i, int64_t channel) {
        min[channel] = std::min(min[channel], x[i]);
        max[channel] = std::max(max[channel], x[i]);
      });
    }
    const int64_t highest = (int64_t{1} << (bits - is_signed_)) - 1;
    std::vector<Scale<T>> scales;
    for (int64_t i = 0; i < channels.count(); ++i) {
      if (is_range_given_) {
        min[i] = given_min.data<T>()[i];
        max[i] = given_max.data<T>()[i];
        Require(axis_ >= 0 || min[i] <= max[i], "Invalid range: input_min ", min[i], " > input_max ", max[i]);
      }
      Scale<T>& scale = scales.emplace_back(min[i], max[i], is_signed_ ? -highest - !is_narrow_ : 0, highest);
      if (is_range_given_) continue;
      scale.low = -INFINITY;
      scale.high = INFINITY;
    }
    channels.Map(x, out, [all = scales.data(), rounds_up = rounds_up_](int64_t channel) {
      return [scale = all[channel], rounds_up](T value) {
        const T code = Clip(value, scale.low, scale.high) * scale.density;
        return (rounds_up ? std::floor(code + T(0.5)) : std::nearbyint(code)) * scale.step;
      };
    });
  }

  bool is_signed_, is_range_given_, is_narrow_, rounds_up_;
  int64_t bits_, axis_;
  Tensor fixed_min_, fixed_max_;
};

class QuantizeAndDequantizeGrad : public Kernel {
 public:
  explicit QuantizeAndDequantizeGrad(const KernelSetup& setup) : axis_(setup.attrs.Int("axis")) {}

  void Run(KernelContext& c) const override {
    const Channels channels(c.input(1).shape(), axis_);
    Require(c.input(0).shape() == c.input(1).shape(), "gradient and input must be the same size, but are ",
            c.input(0), " and ", c.input(1));
    for (const int i : {2, 3})
      WithRank(c.input(i), channels.shape().rank(), i == 2 ? "input_min" : "input_max");
    Tensor gradient = CastTo(DType::kDouble, c.input(0)).Clone();
    const Tensor input = CastTo(DType::kDouble, c.input(1));
    const Tensor min = CastTo(DType::kDouble, channels.Checked(c.input(2), "input_min"));
    const Tensor max = CastTo(DType::kDouble, channels.Checked(c.input(3), "input_max"));
    channels.ForEach([&](int64_t i, int64_t channel) {
      const double x = input.data<double>()[i];
      gradient.mutable_data<double>()[i] *=
          x >= min.data<double>()[channel] && x <= max.data<double>()[channel];
    });
    c.SetOutput(0, CastTo(c.output_dtype(0), gradient));
    for (const int i : {1, 2}) c.SetOutput(i, Tensor::Zeros(c.output_dtype(i), channels.shape()));
  }

 private:
  int64_t axis_;
};

}  // namespace

#define BITS " where num_bits: int = 8, narrow_range: bool = false"
#define FIXED_RANGE BITS ", min: float = -6, max: float = 6"
#define FED_RANGE "(inputs: float, min: float, max: float) -> (outputs: float)" BITS
#define FED_RANGE_GRADIENT                                                                             \
  "Gradient(gradients: float, inputs: float, min: float, max: float) -> (backprops_wrt_input: float, " \
  "backprop_wrt_min: float, backprop_wrt_max: float)" BITS
#define ROUND_TRIP " -> (output: T) where signed_input: bool = true, T: type, "
#define ROUND_TRIP_V2                                 \
  "(input: T, input_min: T, input_max: T)" ROUND_TRIP \
  "num_bits: int = 8, range_given: bool = false, "    \
  "round_mode: string = 'HALF_TO_EVEN', narrow_range: bool = false, axis: int = -1"

void AddFakeQuantOps(OpRegistry& ops) {
  ops.Add<FakeQuant>(
      "fake_quantization FakeQuantWithMinMaxArgs(inputs: float) -> (outputs: float)" FIXED_RANGE " => {a}");
  ops.Add<FakeQuant>(
      "fake_quantization FakeQuantWithMinMaxArgsGradient(gradients: float, inputs: float) -> (backprops: "
      "float)" FIXED_RANGE " => {a}");
  ops.Add<FakeQuant>("fake_quantization FakeQuantWithMinMaxVars" FED_RANGE " => {a}");
  ops.Add<FakeQuant>("fake_quantization FakeQuantWithMinMaxVars" FED_RANGE_GRADIENT " => {a} {c} {d}");
  ops.Add<FakeQuant>("fake_quantization FakeQuantWithMinMaxVarsPerChannel" FED_RANGE " => {a}");
  ops.Add<FakeQuant>("fake_quantization FakeQuantWithMinMaxVarsPerChannel" FED_RANGE_GRADIENT
                     " => {a} {c} {d}");
  ops.Add<QuantizeAndDequantize>(
      "fake_quantization QuantizeAndDequantize(input: T)" ROUND_TRIP
      "num_bits: int = 8, range_given: bool = false, input_min: float = 0, input_max: float = 0 => {a}");
  ops.Add<QuantizeAndDequantize>("fake_quantization QuantizeAndDequantizeV2" ROUND_TRIP_V2 " => {a}");
  ops.Add<QuantizeAndDequantize>(
      "fake_quantization QuantizeAndDequantizeV3(input: T, input_min: T, input_max: T, num_bits: "
      "int32)" ROUND_TRIP "range_given: bool = true, narrow_range: bool = false, axis: int = -1 => {a}");
  ops.Add<QuantizeAndDequantize>("fake_quantization QuantizeAndDequantizeV4" ROUND_TRIP_V2 " => {a}");
  ops.Add<QuantizeAndDequantizeGrad>(
      "fake_quantization QuantizeAndDequantizeV4Grad(gradients: T, input: T, input_min: T, input_max: T) "
      "-> (input_backprop: T, input_min_backprop: T, input_max_backprop: T) where T: type, axis: int = -1 "
      "=> {a} {c} {d}");
}

}  // namespace runnel
