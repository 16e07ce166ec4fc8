// Matrix products and convolutions.

#include "compiler/stablehlo/products.h"

#include <algorithm>

#include "compiler/passes/values.h"
#include "compiler/stablehlo/importer.h"

namespace runnel::stablehlo {
namespace {

// The product of bools is true where any pair is.
DType ProductType(const Site& site) {
  return site.type().dtype == DType::kBool ? DType::kInt32 : site.type().dtype;
}
Value Factor(const Site& site, size_t index) {
  return Value::Of(site.emit.Cast(site.Whole(index), ProductType(site)), site.operand(index).sizes);
}
Values ProductResult(const Site& site, Endpoint product) {
  return site.Results({site.emit.Cast(product, site.type().dtype)});
}

struct DotAxes {
  Axes left_batch, right_batch, left_summed, right_summed;
};

std::string EquationOf(const DotAxes& axes, int64_t left_rank, int64_t right_rank) {
  constexpr std::string_view kLabels = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  Require(left_rank + right_rank <= std::ssize(kLabels), "its operands have too many axes");
  const std::string left(kLabels.substr(0, left_rank));
  std::string right(kLabels.substr(left_rank, right_rank));
  const Axes left_shared = xla::Joined(axes.left_batch, axes.left_summed);
  const Axes right_shared = xla::Joined(axes.right_batch, axes.right_summed);
  std::string result;
  for (const int64_t axis : xla::Joined(axes.left_batch, xla::OtherAxes(left_rank, left_shared)))
    result += left.at(axis);
  for (const int64_t axis : xla::OtherAxes(right_rank, right_shared)) result += right[axis];
  for (size_t pair = 0; pair < right_shared.size(); ++pair)
    right[right_shared[pair]] = left[left_shared.at(pair)];
  return Cat(left, ",", right, "->", result);
}

Values Dot(Site& site, const DotAxes& axes) {
  const Value a = Factor(site, 0);
  const Value b = Factor(site, 1);
  const bool is_dense_layer =
      axes.left_batch.empty() && a.rank() >= 2 && b.rank() == 2 && axes.left_summed == Axes{a.rank() - 1};
  if (is_dense_layer && axes.right_summed == Axes{0})
    return ProductResult(site, site.emit.Op(a.rank() == 2 ? "MatMul" : "BatchMatMulV2", {a.data, b.data}));
  if (is_dense_layer && a.rank() == 2)
    return ProductResult(site, site.emit.Op("MatMul", {a.data, b.data}, {{"transpose_b", true}}));
  return ProductResult(
      site, site.emit.Op("Einsum", {a.data, b.data}, {{"equation", EquationOf(axes, a.rank(), b.rank())}}));
}

Values Einsum(Site& site) {
  Endpoints factors;
  for (size_t index = 0; index < site.operands.size(); ++index) factors.push_back(Factor(site, index).data);
  return ProductResult(site, site.emit.Op("Einsum", factors,
                                          {{"equation", std::string(site.op.At("einsum_config").String())}}));
}

// Convolves images and filters that have their channels last, and two or three spatial axes.
class Images {
 public:
  Images(Emitter& emit, Value input, Value filter, ConvolutionWindow window)
      : emit_(emit), input_(std::move(input)), filter_(std::move(filter)), window_(std::move(window)) {}

  Endpoint Convolve() {
    const bool is_flat = window_.strides.size() == 2;
    const bool spreads = std::ranges::max(window_.input_dilations) > 1;
    if (is_flat && spreads) {
      if (const std::optional<Axes> margins = ForwardMargins()) return Transposed(*margins);
    }
    if (spreads || !is_flat || std::ranges::min(window_.padding) < 0) PadFirst();
    const Attrs attrs = WindowAttrs(window_.strides, window_.padding);
    if (!is_flat) return emit_.Op("Conv3D", {input_.data, filter_.data}, attrs);
    const Axes& sizes = filter_.sizes;
    const int64_t groups = window_.feature_groups;
    if (groups == 1 || sizes[2] != 1 || filter_.has_open_sizes())
      return emit_.Op("Conv2D", {input_.data, filter_.data}, attrs);
    const Endpoint by_channel =
        emit_.Op("Reshape", {filter_.data, emit_.Ints({sizes[0], sizes[1], groups, sizes[3] / groups})});
    return emit_.Op("DepthwiseConv2dNative", {input_.data, by_channel}, attrs);
  }

 private:
  static Axes Framed(const Axes& edge, const Axes& spatial) {
    return xla::Joined(xla::Joined(edge, spatial), edge);
  }

  Attrs WindowAttrs(const Axes& strides, const Axes& padding) const {
    const bool pads = padding != Axes(padding.size());
    Attrs attrs{{"strides", AttrList{.ints = Framed({1}, strides)}},
                {"dilations", AttrList{.ints = Framed({1}, window_.filter_dilations)}},
                {"padding", std::string(pads ? "EXPLICIT" : "VALID")}};
    if (pads) attrs.Set("explicit_paddings", AttrList{.ints = Framed({0, 0}, padding)});
    return attrs;
  }

  void PadFirst() {
    Axes low, high, interior;
    for (size_t axis = 0; axis < window_.strides.size(); ++axis) {
      low.push_back(std::exchange(window_.padding[2 * axis], 0));
      high.push_back(std::exchange(window_.padding[2 * axis + 1], 0));
      interior.push_back(window_.input_dilations[axis] - 1);
    }
    const auto list = [&](const Axes& spatial) { return emit_.Ints(Framed({0}, spatial)); };
    input_.data = emit_.Op(
        "XlaPad", {input_.data, emit_.Number(0, input_.dtype), list(low), list(high), list(interior)});
  }

  int64_t Reach(int axis) const { return (filter_.sizes[axis] - 1) * window_.filter_dilations[axis]; }

  // A convolution of a dilated input is the gradient of a strided one, whose padding this is, if it has any.
  std::optional<Axes> ForwardMargins() const {
    if (window_.strides != Axes{1, 1} || window_.feature_groups != 1 || filter_.has_open_sizes() ||
        std::ranges::count(input_.sizes, 0) > 0)
      return std::nullopt;
    Axes margins;
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t before = Reach(axis) - window_.padding[2 * axis];
      const int64_t after = Reach(axis) - window_.padding[2 * axis + 1];
      if (before < 0 || after <= -window_.input_dilations[axis]) return std::nullopt;
      margins.insert(margins.end(), {before, std::max<int64_t>(after, 0)});
    }
    return margins;
  }

  Endpoint Transposed(const Axes& margins) {
    Endpoints sizes = {SizeOf(emit_, input_, 0)};
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t step = window_.input_dilations[axis];
      const int64_t rest = window_.padding[2 * axis] + window_.padding[2 * axis + 1] - Reach(axis) + 1 - step;
      sizes.push_back(
          emit_.With("AddV2", emit_.With("Mul", SizeOf(emit_, input_, axis + 1), static_cast<double>(step)),
                     static_cast<double>(rest)));
    }
    sizes.push_back(SizeOf(emit_, filter_, 3));
    const Endpoint mirrored =
        emit_.Op("ReverseV2", {Permuted(emit_, filter_, {0, 1, 3, 2}).data, emit_.Ints({0, 1})});
    return emit_.Op("Conv2DBackpropInput", {emit_.Op("Pack", sizes), mirrored, input_.data},
                    WindowAttrs(window_.input_dilations, margins));
  }

  Emitter& emit_;
  Value input_;
  Value filter_;
  ConvolutionWindow window_;
};

XlaDimensions ConvolutionNumbers(const Site& site) {
  using enum XlaDimensions::Convolution;
  XlaDimensions numbers;
  for (const auto& [field, name] : {std::pair(kInputBatch, "input_batch"),
                                    {kInputFeatures, "input_feature"},
                                    {kFilterInputs, "kernel_input_feature"},
                                    {kFilterOutputs, "kernel_output_feature"},
                                    {kOutputBatch, "output_batch"},
                                    {kOutputFeatures, "output_feature"}})
    numbers.Set(field, {site.Int(Cat(name, "_dimension"))});
  for (const auto& [field, name] :
       {std::pair(kInputSpace, "input"), {kFilterSpace, "kernel"}, {kOutputSpace, "output"}})
    numbers.Set(field, site.Ints(Cat(name, "_spatial_dimensions")));
  return numbers;
}

Values Convolution(Site& site) {
  Emitter& emit = site.emit;
  ConvolutionWindow window{
      ConvolutionNumbers(site),     site.Ints("window_strides"), {},
      site.Ints("lhs_dilation"),    site.Ints("rhs_dilation"),   site.Int("feature_group_count"),
      site.Int("batch_group_count")};
  const Endpoint padding =
      site.operands.size() > 2 ? emit.Cast(site.Whole(2), DType::kInt32) : Pairs(emit, site.Ints("padding"));
  if (const Tensor* known = ConstantValue(padding)) window.padding = known->ToInts();
  const Value input = Factor(site, 0);
  Value filter = Factor(site, 1);
  const Axes is_reversed = site.Ints("window_reversal");
  for (size_t axis = 0; axis < is_reversed.size(); ++axis) {
    if (is_reversed[axis] != 0)
      filter.data = emit.Op(
          "ReverseV2", {filter.data, emit.Ints({window.numbers.Axes(XlaDimensions::kFilterSpace).at(axis)})});
  }
  if (window.IsOrdinary(input.dtype))
    return ProductResult(site, EmitConvolution(emit, input, filter, window));
  return ProductResult(site, emit.Op("XlaConvV2",
                                     {input.data, filter.data, emit.Ints(window.strides), padding,
                                      emit.Ints(window.input_dilations), emit.Ints(window.filter_dilations),
                                      emit.Element(emit.Ints({window.feature_groups}), 0)},
                                     {{"dimension_numbers", window.numbers.Serialize()},
                                      {"precision_config", std::string()},
                                      {"preferred_element_type", input.dtype},
                                      {"batch_group_count", window.batch_groups}}));
}

Values Fourier(Site& site) {
  constexpr std::array kKinds = {"FFT", "IFFT", "RFFT", "IRFFT"};
  const Axes lengths = site.Ints("fft_length");
  const int64_t kind = site.Int("fft_type");
  const std::string op = Cat(kKinds.at(kind), lengths.size() == 1 ? "" : Cat(lengths.size(), "D"));
  if (kind < 2) return site.Results({site.emit.Op(op, {site.Whole(0)})});
  return site.Results({site.emit.Op(op, {site.Whole(0), site.emit.Ints(lengths)},
                                    {{kind == 2 ? "Tcomplex" : "Treal", site.type().dtype}})});
}

}  // namespace

bool ConvolutionWindow::IsOrdinary(DType dtype) const {
  const size_t axes = strides.size();
  const auto is_step = [](int64_t step) { return step > 0 && step <= INT32_MAX; };
  return IsRealFloat(dtype) && batch_groups == 1 && feature_groups > 0 && axes >= 1 && axes <= 3 &&
         padding.size() == 2 * axes && input_dilations.size() == axes && filter_dilations.size() == axes &&
         numbers.InputOrder().size() == axes + 2 && numbers.FilterOrder().size() == axes + 2 &&
         std::ranges::all_of(padding, std::in_range<int32_t, int64_t>) &&
         std::ranges::all_of(xla::Joined(input_dilations, filter_dilations), is_step);
}

Endpoint EmitConvolution(Emitter& emit, const Value& input, const Value& filter, ConvolutionWindow window) {
  Value images = Permuted(emit, input, window.numbers.InputOrder());
  Value weights = Permuted(emit, filter, window.numbers.FilterOrder());
  const Axes order = xla::Inverse(window.numbers.OutputOrder());
  // A line is an image of height 1.
  const bool is_line = window.strides.size() == 1;
  if (is_line) {
    for (const auto& [value, axis] : {std::pair(&images, 1), {&weights, 0}}) {
      value->data = Expanded(emit, value->data, {axis});
      value->sizes.insert(value->sizes.begin() + axis, 1);
    }
    for (Axes* list : {&window.strides, &window.input_dilations, &window.filter_dilations})
      list->insert(list->begin(), 1);
    window.padding.insert(window.padding.begin(), 2, 0);
  }
  const Endpoint result =
      Squeezed(emit, Images(emit, images, weights, std::move(window)).Convolve(), is_line ? Axes{1} : Axes());
  return Permuted(emit, Value::Of(result, Axes(order.size(), -1)), order).data;
}

void AddProductRules(Rules& rules) {
  rules["dot_general"] = {[](Site& site) {
    return Dot(site, {site.Ints("lhs_batching_dimensions"), site.Ints("rhs_batching_dimensions"),
                      site.Ints("lhs_contracting_dimensions"), site.Ints("rhs_contracting_dimensions")});
  }};
  rules["dot"] = {[](Site& site) { return Dot(site, {{}, {}, {site.operand(0).rank() - 1}, {0}}); }};
  rules["einsum"] = rules["unary_einsum"] = {Einsum};
  rules["convolution"] = rules["dynamic_conv"] = {Convolution};
  rules["fft"] = {Fourier};
}

}  // namespace runnel::stablehlo
