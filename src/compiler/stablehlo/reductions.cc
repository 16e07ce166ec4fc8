// Reductions over axes and windows, sorts, and batch normalisation.

#include <algorithm>
#include <cmath>

#include "compiler/passes/values.h"
#include "compiler/stablehlo/idioms.h"
#include "compiler/stablehlo/importer.h"

namespace runnel::stablehlo {
namespace {

// A reducer that TensorFlow has an op for.
struct PlainReducer {
  std::string_view region_op;
  bool is_for_bools;
  const char* reduction;
  const char* combination;
  double identity;
};

constexpr PlainReducer kPlainReducers[] = {{"add", false, "Sum", "AddV2", 0},
                                           {"multiply", false, "Prod", "Mul", 1},
                                           {"maximum", false, "Max", "Maximum", -INFINITY},
                                           {"minimum", false, "Min", "Minimum", INFINITY},
                                           {"and", true, "All", "LogicalAnd", 1},
                                           {"or", true, "Any", "LogicalOr", 0}};

const PlainReducer* FindPlainReducer(const Site& site, const Region& region) {
  const DType dtype = site.type().dtype;
  if (site.types.size() != 1 || region.operations.size() != 2 || IsComplex(dtype)) return nullptr;
  const Operation& only = region.operations[0];
  if (!std::ranges::is_permutation(only.operands, region.arguments) ||
      region.operations[1].operands != only.results)
    return nullptr;
  for (const PlainReducer& reducer : kPlainReducers) {
    if (only.name == reducer.region_op && reducer.is_for_bools == (dtype == DType::kBool)) return &reducer;
  }
  return nullptr;
}

// The operands and then the initial values, in the dtypes of the results, which may be wider.
Endpoints Promoted(const Site& site) {
  Endpoints inputs;
  for (size_t index = 0; index < 2 * site.types.size(); ++index)
    inputs.push_back(site.emit.Cast(site.Whole(index), site.types[index % site.types.size()].dtype));
  return inputs;
}

Values Reduce(Site& site) {
  Emitter& emit = site.emit;
  const Endpoints inputs = Promoted(site);
  Axes axes = site.Ints("dimensions");
  std::ranges::sort(axes);
  const Region& region = site.op.regions.at(0);
  const PlainReducer* plain = FindPlainReducer(site, region);
  if (plain == nullptr) {
    return site.Results(emit.Ops("XlaVariadicReduceV2", inputs,
                                 {{"dimensions_to_reduce", AttrList{.ints = axes}},
                                  {"reducer", site.importer.ElementFunction(site.frame, region)}}));
  }
  const Endpoint reduced =
      emit.Op(plain->reduction, {inputs[0], emit.Ints(axes)}, {{kReducedRank, site.operand(0).rank()}});
  return site.Results(
      {ScalarOf(inputs[1]) == plain->identity ? reduced : emit.Op(plain->combination, {inputs[1], reduced})});
}

// A window with no dilation, which may be a pooling or a running total.
struct PlainWindow {
  std::optional<Endpoint> AsScan(Emitter& emit, const Value& x, const PlainReducer& reducer) const {
    const auto axis = std::ranges::max_element(sizes) - sizes.begin();
    const int64_t length = sizes[axis];
    Axes alone(sizes.size(), 1);
    alone[axis] = length;
    const bool is_reversed = padding[2 * axis] == 0;
    Axes margins(padding.size());
    margins[2 * axis + (is_reversed ? 1 : 0)] = length - 1;
    if (sizes != alone || padding != margins || strides != Axes(sizes.size(), 1) || x.sizes[axis] != length ||
        std::isinf(reducer.identity))
      return std::nullopt;
    return emit.Op(reducer.identity == 0 ? "Cumsum" : "Cumprod",
                   {x.data, emit.Number(static_cast<double>(axis), DType::kInt32)},
                   {{"reverse", is_reversed}});
  }

  std::optional<Endpoint> AsPool(Emitter& emit, Value x, const PlainReducer& reducer) {
    const bool is_sum = reducer.region_op == "add";
    if ((!is_sum && reducer.region_op != "maximum") || x.rank() < 3 || x.rank() > 5) return std::nullopt;
    const auto is_still = [&](int64_t axis) {
      return sizes[axis] == 1 && strides[axis] == 1 && padding[2 * axis] == 0 && padding[2 * axis + 1] == 0;
    };
    const bool has_channels_last = is_still(x.rank() - 1);
    if (!is_still(0) || (!has_channels_last && !is_still(1)) || !Fits(x.sizes)) return std::nullopt;
    const Axes height = x.rank() == 3 ? Axes{has_channels_last ? 1 : 2} : Axes();
    for (const int64_t axis : height) {
      for (Axes* list : {&sizes, &strides}) list->insert(list->begin() + axis, 1);
      padding.insert(padding.begin() + 2 * axis, 2, 0);
    }
    x.data = Expanded(emit, x.data, height);
    const bool is_solid = x.rank() == 5;
    const std::string space = is_solid ? "DHW" : "HW";
    Attrs attrs{{"ksize", AttrList{.ints = sizes}},
                {"strides", AttrList{.ints = strides}},
                {"padding", std::string("VALID")},
                {"data_format", has_channels_last ? Cat("N", space, "C") : Cat("NC", space)}};
    if (padding != Axes(padding.size()) && !is_sum && !is_solid) {
      attrs.Set("padding", std::string("EXPLICIT"));
      attrs.Set("explicit_paddings", AttrList{.ints = padding});
    } else {
      x.data = Padded(emit, x.data, padding, emit.Number(reducer.identity, x.dtype));
    }
    const Endpoint pooled =
        emit.Op(Cat(is_sum ? "AvgPool" : "MaxPool", is_solid ? "3D" : ""), {x.data}, attrs);
    return Squeezed(emit,
                    is_sum ? emit.With("Mul", pooled, static_cast<double>(Shape(sizes).elements())) : pooled,
                    height);
  }

  // TensorFlow's poolings need an element of the input in each window.
  bool Fits(const Axes& input) const {
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const auto [least, most] = std::minmax(padding[2 * axis], padding[2 * axis + 1]);
      if (least < 0 || most >= sizes[axis] || (input[axis] >= 0 && input[axis] < sizes[axis] - least - most))
        return false;
    }
    return true;
  }

  Axes sizes, strides, padding;
};

Values GeneralWindows(Site& site, Endpoints inputs, const Endpoints& window, const Region& region) {
  inputs.insert(inputs.end(), window.begin(), window.end());
  return site.Results(
      site.emit.Ops(site.types.size() == 1 ? "XlaReduceWindow" : "_RunnelVariadicReduceWindow", inputs,
                    {{"computation", site.importer.ElementFunction(site.frame, region)}}));
}

Values ReduceWindow(Site& site) {
  Emitter& emit = site.emit;
  const Endpoints inputs = Promoted(site);
  const Value x = Value::Of(inputs.at(0), site.operand(0).sizes);
  const Region& region = site.op.regions.at(0);
  PlainWindow window{site.Ints("window_dimensions"), site.Ints("window_strides"), site.Ints("padding")};
  const Axes base = site.Ints("base_dilations");
  const Axes gaps = site.Ints("window_dilations");
  Require(std::ssize(window.sizes) == x.rank() && std::ssize(window.strides) == x.rank() &&
              std::ssize(window.padding) == 2 * x.rank(),
          "its window must have an entry for each axis");
  const PlainReducer* plain = FindPlainReducer(site, region);
  if (plain != nullptr && ScalarOf(inputs[1]) == plain->identity && IsRealFloat(x.dtype) && x.rank() > 0 &&
      xla::Joined(base, gaps) == Axes(2 * x.rank(), 1)) {
    std::optional<Endpoint> result = window.AsScan(emit, x, *plain);
    if (!result) result = window.AsPool(emit, x, *plain);
    if (result) return site.Results({*result});
  }
  return GeneralWindows(site, inputs,
                        {emit.Ints(window.sizes), emit.Ints(window.strides), emit.Ints(base), emit.Ints(gaps),
                         Pairs(emit, window.padding)},
                        region);
}

Values DynamicReduceWindow(Site& site) {
  Endpoints window;
  for (size_t index = 0; index < 5; ++index)
    window.push_back(site.emit.Cast(site.Whole(2 * site.types.size() + index), DType::kInt32));
  const Region& reducer =
      site.importer.module().Function(site.op.At("called_computations").List().at(0).String());
  return GeneralWindows(site, Promoted(site), window, reducer);
}

Values SelectAndScatter(Site& site) {
  Emitter& emit = site.emit;
  const auto promoted = [&](size_t index) { return emit.Cast(site.Whole(index), site.type().dtype); };
  const auto function = [&](size_t index) {
    return site.importer.ElementFunction(site.frame, site.op.regions.at(index));
  };
  return site.Results({emit.Op(
      "XlaSelectAndScatter",
      {promoted(0), emit.Ints(site.Ints("window_dimensions")), emit.Ints(site.Ints("window_strides")),
       Pairs(emit, site.Ints("padding")), promoted(1), promoted(2)},
      {{"select", function(0)}, {"scatter", function(1)}})});
}

Values Sort(Site& site) {
  Endpoints inputs = Wholes(site.emit, site.operands);
  inputs.push_back(site.emit.Element(site.emit.Ints({site.Int("dimension")}), 0));
  return site.Results(
      site.emit.Ops("XlaVariadicSort", inputs,
                    {{"comparator", site.importer.ElementFunction(site.frame, site.op.regions.at(0))},
                     {"is_stable", true}}));
}

class BatchNorm {
 public:
  explicit BatchNorm(Site& site)
      : site_(site),
        emit_(site.emit),
        x_(site.Whole(0)),
        others_(xla::OtherAxes(site.operand(0).rank(), {site.Int("feature_index")})) {}

  Values Infer() { return site_.Results({Normalized(Feature(3), Feature(4))}); }

  Values Train() {
    const Endpoint mean = Over("Mean", x_);
    const Endpoint variance = Over("Mean", emit_.Op("SquaredDifference", {x_, mean}));
    return site_.Results(
        {Normalized(mean, variance), Squeezed(emit_, mean, others_), Squeezed(emit_, variance, others_)});
  }

  Values Gradient() {
    const Endpoint scale = InverseDeviation(Feature(3));
    const Endpoint unit = Times(emit_.Op("Sub", {x_, Feature(2)}), scale);
    const Endpoint above = site_.Whole(4);
    const Endpoint along = Times(above, unit);
    const Endpoint rest =
        emit_.Op("Sub", {emit_.Op("Sub", {above, Over("Mean", above)}), Times(unit, Over("Mean", along))});
    return site_.Results({Times(rest, Times(Feature(1), scale)), Squeezed(emit_, Over("Sum", along), others_),
                          Squeezed(emit_, Over("Sum", above), others_)});
  }

 private:
  Endpoint Feature(size_t operand) { return Expanded(emit_, site_.Whole(operand), others_); }
  Endpoint Times(Endpoint a, Endpoint b) { return emit_.Op("Mul", {a, b}); }
  Endpoint Over(const char* op, Endpoint x) {
    return emit_.Op(op, {x, emit_.Ints(others_)}, {{"keep_dims", true}});
  }
  Endpoint InverseDeviation(Endpoint variance) {
    return emit_.Op("Rsqrt", {emit_.With("AddV2", variance, site_.op.At("epsilon").Float())});
  }
  Endpoint Normalized(Endpoint mean, Endpoint variance) {
    return emit_.Op(
        "AddV2",
        {Times(emit_.Op("Sub", {x_, mean}), Times(Feature(1), InverseDeviation(variance))), Feature(2)});
  }

  Site& site_;
  Emitter& emit_;
  const Endpoint x_;
  const Axes others_;
};

}  // namespace

void AddReductionRules(Rules& rules) {
  rules["reduce"] = {Reduce};
  rules["reduce_window"] = {ReduceWindow};
  rules["@stablehlo.dynamic_reduce_window"] = {DynamicReduceWindow};
  rules["select_and_scatter"] = {SelectAndScatter};
  rules["sort"] = {Sort};
  rules["batch_norm_inference"] = {[](Site& site) { return BatchNorm(site).Infer(); }};
  rules["batch_norm_training"] = {[](Site& site) { return BatchNorm(site).Train(); }};
  rules["batch_norm_grad"] = {[](Site& site) { return BatchNorm(site).Gradient(); }};
}

}  // namespace runnel::stablehlo
