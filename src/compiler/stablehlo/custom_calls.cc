// Random numbers, and the custom calls that JAX emits for what StableHLO has no op for.

#include <absl/strings/numbers.h>

#include "compiler/passes/values.h"
#include "compiler/stablehlo/importer.h"

namespace runnel::stablehlo {
namespace {

// The message has a place such as {0} for each further operand.
Values AssertShapes(Site& site) {
  Endpoints inputs = {site.Whole(0)};
  if (ScalarOf(inputs[0]) == 1) return {};
  std::string_view rest = site.op.At("error_message").String();
  const auto add_text = [&](size_t length) {
    inputs.push_back(site.emit.Constant(Tensor::Scalar(std::string(rest.substr(0, length)))));
  };
  for (size_t open = rest.find('{'); open != std::string_view::npos; open = rest.find('{')) {
    const size_t close = rest.find('}', open);
    size_t operand = 0;
    if (close == std::string_view::npos ||
        !absl::SimpleAtoi(ToAbsl(rest.substr(open + 1, close - open - 1)), &operand))
      break;
    add_text(open);
    inputs.push_back(site.Whole(operand + 1));
    rest.remove_prefix(close + 1);
  }
  add_text(rest.size());
  site.emit.Effect("Assert", inputs);
  return {};
}

// Of the greatest or least along an axis, with their positions.
Values TopK(Site& site, Endpoint k, int64_t axis, bool is_greatest) {
  Emitter& emit = site.emit;
  const Value& x = site.operand(0);
  const Axes order = xla::Joined(xla::OtherAxes(x.rank(), {axis}), {axis});
  const Endpoint values = Whole(emit, Permuted(emit, x, order));
  Endpoint keys = IsRealFloat(x.dtype) ? TotalOrderKey(emit, values)
                                       : emit.Cast(values, x.dtype == DType::kBool ? DType::kUInt8 : x.dtype);
  if (!is_greatest) keys = emit.Op("Invert", {keys});
  Endpoints found = emit.Ops("TopKV2", {keys, emit.Cast(k, DType::kInt32)});
  found[0] =
      emit.Op("GatherV2", {values, found[1], emit.Number(-1, DType::kInt32)}, {{"batch_dims", x.rank() - 1}});
  for (Endpoint& result : found)
    result = Permuted(emit, Value::Of(result, Axes(x.rank(), -1)), xla::Inverse(order)).data;
  return site.Results(found);
}

Attribute Setting(const Site& site, std::string_view dictionary, std::string_view name) {
  const std::optional<Attribute> found = site.op.At(dictionary).Find(name);
  if (!found) throw InvalidArgument(dictionary, " has no ", name);
  return *found;
}

// The exact answer is also a right approximate one. The second operand counts along the axis.
Values ApproximateTopK(Site& site) {
  const int64_t axis = Setting(site, "mhlo.backend_config", "reduction_dim").Int();
  const int64_t size = site.type().sizes.at(axis);
  const Region& comparator =
      site.importer.module().Function(site.op.At("called_computations").List().at(0).String());
  constexpr int64_t kGreater = 3;
  const bool is_greatest = comparator.operations.at(0).At("comparison_direction").Int() == kGreater;
  return TopK(site, size >= 0 ? site.emit.Element(site.emit.Ints({size}), 0) : site.Whole(4), axis,
              is_greatest);
}

Values RandomBits(Site& site) {
  constexpr int64_t kThreeFry = 1;
  Emitter& emit = site.emit;
  const Endpoint algorithm = emit.Number(site.Int("rng_algorithm") == kThreeFry ? 2 : 1, DType::kInt32);
  const Endpoint shape =
      site.operands.size() > 1 ? AsIndices(emit, site.Whole(1)) : emit.Ints(site.types.at(1).sizes);
  return site.Results(
      emit.Ops("XlaRngBitGenerator", {algorithm, site.Whole(0), shape}, {{"dtype", site.types.at(1).dtype}}));
}

// Uniform between two bounds, or normal with a mean and a deviation.
Values Random(Site& site) {
  constexpr int64_t kUniform = 1;
  Emitter& emit = site.emit;
  const DType dtype = site.type().dtype;
  const Endpoint shape = AsIndices(emit, site.Whole(2));
  const Endpoint a = site.Whole(0);
  const Endpoint b = site.Whole(1);
  const bool is_uniform = site.Int("rng_distribution") == kUniform;
  if (is_uniform && !IsRealFloat(dtype))
    return site.Results({emit.Cast(
        emit.Op("RandomUniformInt", {shape, emit.Cast(a, DType::kInt64), emit.Cast(b, DType::kInt64)}),
        dtype)});
  const Endpoint unit =
      emit.Op(is_uniform ? "RandomUniform" : "RandomStandardNormal", {shape}, {{"dtype", dtype}});
  return site.Results(
      {emit.Op("AddV2", {a, emit.Op("Mul", {unit, is_uniform ? emit.Op("Sub", {b, a}) : b})})});
}

// A function of the TensorFlow graph around the module. A token first among its values orders it.
Values CallTensorFlow(Site& site) {
  Emitter& emit = site.emit;
  const bool has_token = !site.types.empty() && site.type().kind == Type::kToken;
  Endpoints inputs = Wholes(emit, site.operands);
  AttrList dtypes;
  for (const Type& type : std::span(site.types).subspan(has_token ? 1 : 0))
    dtypes.types.push_back(type.dtype);
  const Attrs attrs{
      {"f", site.importer.callbacks().at(Setting(site, "tf.backend_config", "called_index").Int())},
      {"Tout", dtypes}};
  if (!has_token && site.Int("has_side_effect") == 0)
    return site.Results(emit.Ops("StatefulPartitionedCall", inputs, attrs));
  if (!has_token) return site.Results(OutputsOf(emit.Effect("StatefulPartitionedCall", inputs, attrs)));
  Node* const before = emit.Effect("Identity", {inputs.at(0)});
  Node* const call = emit.Effect("StatefulPartitionedCall", {inputs.begin() + 1, inputs.end()}, attrs);
  Node* const after = emit.Effect("Identity", {{before}});
  call->controls = {before};
  after->controls = {call};
  Endpoints results = OutputsOf(call);
  results.insert(results.begin(), {after});
  return site.Results(results);
}

}  // namespace

void AddCustomCallRules(Rules& rules) {
  // Hints about where a value lies, of which one device needs none.
  for (const char* target : {"@Sharding", "@SPMDFullToShardShape", "@SPMDShardToFullShape",
                             "@LayoutConstraint", "@annotate_device_placement", "@xla.sdy.FuncResultSharding",
                             "@xla.sdy.GlobalToLocalShape", "@xla.sdy.LocalToGlobalShape"})
    rules[target] = {[](Site& site) { return site.operands; }, true};
  rules["@shape_assertion"] = {AssertShapes};
  rules["@mhlo.topk"] = {[](Site& site) {
    return TopK(site, site.emit.Element(site.emit.Ints({Setting(site, "mhlo.attributes", "k").Int()}), 0),
                site.operand(0).rank() - 1, true);
  }};
  rules["@stablehlo.dynamic_top_k"] = {
      [](Site& site) { return TopK(site, site.Whole(1), site.operand(0).rank() - 1, true); }};
  rules["@ApproxTopK"] = rules["@stablehlo.dynamic_approx_top_k"] = {ApproximateTopK};
  rules["rng_bit_generator"] = rules["@stablehlo.dynamic_rng_bit_generator"] = {RandomBits};
  rules["rng"] = {Random};
  rules["@tf.call_tf_function"] = {CallTensorFlow, true};
}

}  // namespace runnel::stablehlo
