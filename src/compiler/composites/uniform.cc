// The ops of TensorFlow's quantiser, in which real = (code - zero point) * scale. Doubles hold every code and
// every sum of products exactly.

#include <algorithm>

#include "base/error.h"
#include "compiler/composites/composites.h"
#include "compiler/passes/values.h"
#include "formats/xla_dimensions.h"

namespace runnel::composites {
namespace {

// The scales and zero points of one tensor, whose attributes' names begin with `prefix`.
class Grid {
 public:
  Grid(const Site& s, std::string prefix, size_t scales)
      : s_(s), prefix_(std::move(prefix)), scales_(scales) {}

  // One value, or one for each channel, shaped to broadcast over `like`. The channels lie along `axis` if
  // that is given, and else where the attribute says.
  Endpoint Along(Endpoint values, Endpoint like, std::optional<int64_t> axis = {}) const {
    const int64_t own = s_.attrs.Int(prefix_ + "quantization_axis");
    if (own < 0) return s_.emit.Op("EnsureShape", {values}, {{"shape", PartialShape(Shape())}});
    const Endpoint is_axis =
        s_.Op("Equal", s_.Op("Range", s_.Int(0), s_.Op("Rank", like), s_.Int(1)), s_.Int(axis.value_or(own)));
    return s_.Op("Reshape", values, s_.emit.Select(is_axis, s_.Op("Shape", like), s_.Int(1)));
  }
  Endpoint Scale(Endpoint like, std::optional<int64_t> axis = {}) const {
    return s_.Double(Along(s_.input(scales_), like, axis));
  }
  Endpoint Zero(Endpoint like) const { return s_.Double(Along(s_.input(scales_ + 1), like)); }
  Endpoint Centred(Endpoint codes) const { return s_.Op("Sub", s_.Double(codes), Zero(codes)); }

  // From a number of this grid's steps.
  Endpoint Codes(Endpoint steps) const {
    const auto limit = [&](const char* name) { return static_cast<double>(s_.attrs.Int(prefix_ + name)); };
    return s_.Codes(s_.Clamped(s_.Op("AddV2", Nearest(steps), Zero(steps)), limit("quantization_min_val"),
                               limit("quantization_max_val")),
                    s_.output_types[0]);
  }
  // From a number of steps of `scale`.
  Endpoint Steps(Endpoint count, Endpoint scale) const {
    return Nearest(s_.Op("Mul", count, s_.Op("RealDiv", scale, Scale(count))));
  }
  // Ties go up.
  Endpoint Nearest(Endpoint x) const { return s_.Double(s_.Op("Floor", s_.emit.With("AddV2", x, 0.5))); }

 private:
  const Site& s_;
  std::string prefix_;
  size_t scales_;
};

// A hybrid op quantises each example of its float operand to 8 bits, by that example's own range.
struct Examples {
  Examples(const Site& s, int64_t batch_axis) {
    const Endpoint x = s.input(0);
    const Endpoint others =
        s.Op("ListDiff", s.Op("Range", s.Int(0), s.Op("Rank", x), s.Int(1)), s.emit.Ints({batch_axis}));
    const Endpoint low = s.Double(s.emit.With("Minimum", s.Over("Min", x, others), 0));
    const Endpoint span = s.Op("Sub", s.Double(s.emit.With("Maximum", s.Over("Max", x, others), 0)), low);
    scale = s.emit.Select(s.emit.With("Equal", span, 0), s.emit.Number(1, DType::kDouble),
                          s.emit.With("RealDiv", span, 255));
    const Endpoint zero = s.Op("Rint", s.Op("Neg", s.Op("RealDiv", low, scale)));
    const Endpoint steps =
        s.Op("Floor", s.emit.With("AddV2", s.Op("Mul", x, s.Float(s.Op("Reciprocal", scale))), 0.5));
    centred = s.Op("Sub", s.Clamped(s.Op("AddV2", s.Double(steps), zero), 0, 255), zero);
  }

  Endpoint scale;
  Endpoint centred;
};

// Where a product has its examples and its channels.
struct ProductAxes {
  int64_t input_batch = 0;
  int64_t output_batch = 0;
  int64_t output_features = 1;
};

Endpoints Product(const Site& s, const ProductAxes& axes,
                  const std::function<Endpoint(Endpoint, Endpoint)>& multiply) {
  const bool is_hybrid = s.op.ends_with("Hybrid");
  const Grid right(s, "rhs_", is_hybrid ? 2 : 4);
  if (is_hybrid) {
    const Examples examples(s, axes.input_batch);
    const Endpoint sums = multiply(examples.centred, right.Centred(s.input(1)));
    const Endpoint is_batch =
        s.Op("Equal", s.Op("Range", s.Int(0), s.Op("Rank", sums), s.Int(1)), s.Int(axes.output_batch));
    const Endpoint scales =
        s.Op("Reshape", examples.scale, s.emit.Select(is_batch, s.Op("Shape", sums), s.Int(1)));
    return {s.Float(s.Op("Mul", sums, s.Op("Mul", scales, right.Scale(sums, axes.output_features))))};
  }
  Require(s.attrs.Int("lhs_quantization_axis") < 0, "lhs_quantization_axis must be -1");
  const Grid left(s, "lhs_", 2);
  const Grid output(s, "output_", 6);
  const Endpoint sums = multiply(left.Centred(s.input(0)), right.Centred(s.input(1)));
  return {output.Codes(
      output.Steps(sums, s.Op("Mul", left.Scale(sums), right.Scale(sums, axes.output_features))))};
}

class UniformConvolution {
 public:
  // With no dimension numbers, the channels come before the spatial axes, of which there are two unless a
  // list says otherwise.
  explicit UniformConvolution(const Site& s) : s_(s) {
    using enum XlaDimensions::Convolution;
    const XlaDimensions given(s.attrs.String("dimension_numbers"));
    for (const char* name : {"window_strides", "lhs_dilation", "rhs_dilation"}) {
      if (!s.attrs.Ints(name).empty()) count_ = s.attrs.Ints(name).size();
    }
    if (!s.attrs.Ints("explicit_padding").empty()) count_ = s.attrs.Ints("explicit_padding").size() / 2;
    std::vector<int64_t> space = AxesInOrder(count_ + 2);
    space.erase(space.begin(), space.begin() + 2);
    // In the order of the attribute's own fields.
    const std::pair<XlaDimensions::Convolution, std::vector<int64_t>> fields[] = {
        {kInputBatch, {0}},   {kInputFeatures, {1}},  {kInputSpace, space},
        {kFilterInputs, {1}}, {kFilterOutputs, {0}},  {kFilterSpace, space},
        {kOutputBatch, {0}},  {kOutputFeatures, {1}}, {kOutputSpace, space}};
    for (int number = 1; const auto& [field, usual] : fields)
      numbers_.Set(field, s.attrs.String("dimension_numbers").empty() ? usual : given.Axes(number++));
    count_ = numbers_.Axes(kInputSpace).size();
  }

  Endpoints Emit() const {
    using enum XlaDimensions::Convolution;
    return Product(s_,
                   {numbers_.Axis(kInputBatch), numbers_.Axis(kOutputBatch), numbers_.Axis(kOutputFeatures)},
                   [&](Endpoint a, Endpoint b) {
                     return s_.emit.Op("XlaConvV2",
                                       {a, b, Steps("window_strides"), Padding(), Steps("lhs_dilation"),
                                        Steps("rhs_dilation"), s_.Int(s_.attrs.Int("feature_group_count"))},
                                       {{"dimension_numbers", numbers_.Serialize()},
                                        {"precision_config", std::string()},
                                        {"preferred_element_type", DType::kDouble},
                                        {"batch_group_count", s_.attrs.Int("batch_group_count")}});
                   });
  }

 private:
  Endpoint Steps(const char* name) const {
    return s_.emit.Ints(s_.attrs.Ints(name).empty() ? std::vector<int64_t>(count_, 1) : s_.attrs.Ints(name));
  }

  Endpoint Extents(size_t input, XlaDimensions::Convolution axes, const char* dilation) const {
    const Endpoint sizes =
        s_.Op("GatherV2", s_.Op("Shape", s_.input(input)), s_.emit.Ints(numbers_.Axes(axes)), s_.Int(0));
    return s_.emit.With("AddV2", s_.Op("Mul", s_.emit.With("Sub", sizes, 1), Steps(dilation)), 1);
  }

  Endpoint Padding() const {
    const int kind = s_.attrs.Choice("padding", {"VALID", "EXPLICIT", "SAME"});
    if (kind < 2)
      return s_.Op(
          "Reshape",
          s_.emit.Ints(kind == 1 ? s_.attrs.Ints("explicit_padding") : std::vector<int64_t>(2 * count_)),
          s_.emit.Ints({-1, 2}));
    const Endpoint last = s_.emit.With("Sub", Extents(0, XlaDimensions::kInputSpace, "lhs_dilation"), 1);
    const Endpoint left = s_.emit.With("AddV2", s_.Op("FloorMod", last, Steps("window_strides")), 1);
    const Endpoint total = s_.emit.With(
        "Maximum", s_.Op("Sub", Extents(1, XlaDimensions::kFilterSpace, "rhs_dilation"), left), 0);
    const Endpoint before = s_.emit.With("FloorDiv", total, 2);
    return s_.emit.Op("Pack", {before, s_.Op("Sub", total, before)}, {{"axis", int64_t{1}}});
  }

  const Site& s_;
  XlaDimensions numbers_;
  size_t count_ = 2;
};

}  // namespace

void AddUniformQuantizedRules(Rules& rules) {
  rules["UniformQuantize"] = [](const Site& s) {
    const Grid grid(s, "", 1);
    return Endpoints{
        grid.Codes(s.Op("Mul", s.input(0), s.Op("Reciprocal", s.Float(grid.Scale(s.input(0))))))};
  };
  rules["UniformDequantize"] = [](const Site& s) {
    const Grid grid(s, "", 1);
    return Endpoints{s.Op("Mul", s.Float(grid.Centred(s.input(0))), s.Float(grid.Scale(s.input(0))))};
  };
  rules["UniformRequantize"] = [](const Site& s) {
    const Grid from(s, "input_", 1), to(s, "output_", 3);
    return Endpoints{to.Codes(to.Steps(from.Centred(s.input(0)), from.Scale(s.input(0))))};
  };
  rules["UniformQuantizedAdd"] = [](const Site& s) {
    const Grid left(s, "lhs_", 2), right(s, "rhs_", 4), sum(s, "output_", 6);
    const Endpoint shape = s.Op("BroadcastArgs", s.Op("Shape", s.input(0)), s.Op("Shape", s.input(1)));
    const auto term = [&](const Grid& grid, Endpoint x) {
      return sum.Steps(s.Op("BroadcastTo", grid.Centred(x), shape), grid.Scale(x));
    };
    return Endpoints{sum.Codes(s.Op("AddV2", term(left, s.input(0)), term(right, s.input(1))))};
  };
  rules["UniformQuantizedClipByValue"] = [](const Site& s) {
    const auto bound = [&](size_t input) {
      return Grid(s, "", 3).Along(s.Double(s.input(input)), s.input(0));
    };
    return Endpoints{s.Codes(s.Op("Minimum", s.Op("Maximum", s.Double(s.input(0)), bound(1)), bound(2)),
                             s.output_types[0])};
  };
  rules["UniformQuantizedDot"] = rules["UniformQuantizedDotHybrid"] = [](const Site& s) {
    return Product(s, {}, [&](Endpoint a, Endpoint b) { return s.Op("MatMul", a, b); });
  };
  rules["UniformQuantizedConvolution"] =
      rules["UniformQuantizedConvolutionHybrid"] = [](const Site& s) { return UniformConvolution(s).Emit(); };
}

}  // namespace runnel::composites
