#include "compiler/stablehlo/xla_ops.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/hash.h"
#include "compiler/stablehlo/importer.h"
#include "compiler/stablehlo/products.h"
#include "ops/all_ops.h"

namespace runnel::stablehlo {
namespace {

constexpr int64_t kNewestCallingConvention = 10;

// A module for several platforms takes the number of one. Without a CPU's, the first is as good as any: plain
// StableHLO means the same everywhere, and another platform's custom calls are refused by name.
int64_t PlatformIndex(const std::vector<std::string>& platforms) {
  const auto cpu = std::ranges::find_if(
      platforms, [](const std::string& name) { return absl::EqualsIgnoreCase(name, "CPU"); });
  return cpu != platforms.end() ? cpu - platforms.begin() : 0;
}

// Before the node's inputs, `main` takes the platform, in early versions some of the inputs' sizes, and
// tokens.
Values MainArguments(Emitter& emit, const Module& module, const Attrs& attrs) {
  std::vector<const Type*> types;
  for (const ValueId argument : module.Function("main").arguments) types.push_back(&module.TypeOf(argument));
  const Endpoints& inputs = emit.arguments();
  Require(types.size() >= inputs.size(), "the module takes ", types.size(), " arguments but is given ",
          inputs.size());
  const size_t leading = types.size() - inputs.size();
  Values tensors;
  for (const Endpoint input : inputs) {
    const Type& type = *types[leading + tensors.size()];
    Require(CodeDType(DTypeOf(input)) == type.dtype, "the module takes ", type.dtype, " as argument ",
            tensors.size(), " but is given ", DTypeOf(input));
    tensors.push_back(Value::Of(
        emit.Cast(emit.Op("EnsureShape", {input}, {{"shape", PartialShape(type.sizes)}}), type.dtype),
        type.sizes));
  }
  Values arguments;
  const auto add_number = [&](Endpoint number) {
    arguments.push_back(Value::Of(emit.Cast(number, types.at(arguments.size())->dtype), {}));
  };
  const std::vector<std::string>& platforms = attrs.Strings("platforms");
  if (platforms.size() > 1)
    add_number(emit.Number(static_cast<double>(PlatformIndex(platforms)), DType::kInt32));
  for (const std::string& place : attrs.Strings("dim_args_spec")) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(place, '.');
    size_t input = 0;
    int64_t axis = 0;
    Require(absl::SimpleAtoi(parts.first, &input) && absl::SimpleAtoi(parts.second, &axis),
            "dim_args_spec holds '", place, "', which is not INPUT.AXIS");
    add_number(SizeOf(emit, tensors.at(input), axis));
  }
  while (arguments.size() < leading && types[arguments.size()]->kind == Type::kToken)
    arguments.push_back(NewToken(emit));
  arguments.insert(arguments.end(), tensors.begin(), tensors.end());
  return arguments;
}

void ExpandModule(Graph& graph, Node& node, NewFunctions& functions) {
  const Attrs& attrs = node.attrs;
  if (attrs.Int("version") > kNewestCallingConvention) {
    throw Unimplemented(
        "its calling convention is version ", attrs.Int("version"), ", and Runnel knows those up to ",
        kNewestCallingConvention,
        "; upgrade Runnel, or export with JAX_EXPORT_CALLING_CONVENTION_VERSION=", kNewestCallingConvention);
  }
  const Module module(attrs.String("module"));
  Importer importer(module, functions, Cat("stablehlo_", WireHash(attrs.String("module"))),
                    attrs.List("function_list").functions);
  Emitter emit(attrs.TypeList("Tin"));
  Endpoints results = Wholes(emit, importer.Call(emit, "main", MainArguments(emit, module, attrs)));
  if (!importer.missing().empty()) {
    for (const std::string& op : importer.missing()) node.controls.push_back(graph.Add(node.name, op));
    node.op = *importer.missing().begin();
    return;
  }
  const std::vector<DType>& dtypes = attrs.TypeList("Tout");
  Require(results.size() >= dtypes.size(), "the module gives ", results.size(),
          " results but the node declares ", dtypes.size());
  results.erase(results.begin(), results.end() - std::ssize(dtypes));  // Tokens.
  for (size_t index = 0; index < dtypes.size(); ++index) {
    Require(DTypeOf(results[index]) == CodeDType(dtypes[index]), "the module gives ", DTypeOf(results[index]),
            " as result ", index, " but the node declares ", dtypes[index]);
    results[index] = emit.Cast(results[index], dtypes[index]);
  }
  functions.Call(node, importer.AddFunction(emit, results));
}

// With a window that is constant, it is an ordinary convolution.
void ExpandConvolution(Node& node, NewFunctions& functions) {
  const std::vector<PortType> inputs = PortTypes(AllOps().FindSignature(node.op)->inputs, node.attrs);
  if (node.inputs.size() != inputs.size() ||
      !std::ranges::all_of(std::span(node.inputs).subspan(2), ConstantValue))
    return;
  const auto list = [&](int input) { return ConstantValue(node.inputs[input])->ToInts(); };
  const ConvolutionWindow window{
      XlaDimensions(node.attrs.String("dimension_numbers")),
      list(2),
      list(3),
      list(4),
      list(5),
      list(6).at(0),
      node.attrs.Has("batch_group_count") ? node.attrs.Int("batch_group_count") : 1};
  const DType dtype = DTypeOf({&node, 0});
  if (!window.IsOrdinary(dtype)) return;
  Emitter emit({inputs[0].dtype, inputs[1].dtype});
  const auto operand = [&](int index) {
    return Value::Of(emit.Cast(emit.arguments()[index], dtype), Axes(window.strides.size() + 2, -1));
  };
  const Endpoint result = EmitConvolution(emit, operand(0), operand(1), window);
  for (const Endpoint constant : std::span(node.inputs).subspan(2)) node.controls.push_back(constant.node);
  node.inputs.resize(2);
  functions.Call(node, functions.Add(Cat("convolution_", WireHash(node.name)), emit, {result}));
}

void Become(Node& node, std::string op, Attrs attrs) {
  node.op = std::move(op);
  node.attrs = std::move(attrs);
  FillDefaults(*AllOps().FindSignature(node.op), node.attrs);
}

}  // namespace

void ExpandXlaOp(Graph& graph, Node& node, NewFunctions& functions) {
  const std::string op = node.op;
  const Attrs& attrs = node.attrs;
  if (op == "XlaCallModule") return ExpandModule(graph, node, functions);
  if (op == "XlaConv" || op == "XlaConvV2") return ExpandConvolution(node, functions);
  if (op == "XlaIf" || op == "XlaWhile") return Become(node, op.substr(3), attrs);
  if (op == "XlaLaunch" || op == "XlaLaunchV2")
    return functions.Call(node, FunctionAttr(attrs.Function("function")));
  if (op == "XlaEinsum")
    return Become(node, "Einsum",
                  {{"T", attrs.Type("T")}, {"N", int64_t{2}}, {"equation", attrs.String("equation")}});
  if (op == "XlaSvd") return Become(node, "Svd", {{"T", attrs.Type("T")}, {"full_matrices", true}});
  if (op == "XlaOptimizationBarrier") return Become(node, "IdentityN", attrs);
  if (op == "XlaReplicaId") return MakeConstant(node, Tensor::Scalar(int32_t{0}));
  if (!IsOneOf(op, {"XlaSharding", "XlaSpmdFullToShardShape", "XlaSpmdShardToFullShape", "XlaSetBound",
                    "XlaRemoveDynamicDimensionSize"}))
    return;
  Require(!node.inputs.empty(), "it has no input");
  node.inputs.resize(1);
  Become(node, "Identity", {{"T", DTypeOf({&node, 0})}});
}

}  // namespace runnel::stablehlo
