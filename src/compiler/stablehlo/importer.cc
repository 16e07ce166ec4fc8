#include "compiler/stablehlo/importer.h"

#include "base/error.h"
#include "formats/stablehlo/cursor.h"

namespace runnel::stablehlo {
namespace {

// Calls are inlined, so a few functions that each call the next twice could fill any memory.
constexpr int kMostNestedCalls = 200;
constexpr size_t kMostInlinedOperations = 4'000'000;

const Rules& AllRules() {
  static const Rules* const all = [] {
    auto* rules = new Rules();
    for (const auto add : {AddControlRules, AddCustomCallRules, AddElementwiseRules, AddMatrixRules,
                           AddMovementRules, AddProductRules, AddReductionRules})
      add(*rules);
    return rules;
  }();
  return *all;
}

}  // namespace

Values Site::Results(const Endpoints& tensors) const {
  Values results;
  for (const Endpoint tensor : tensors) results.push_back(Value::Of(tensor, types.at(results.size()).sizes));
  return results;
}

Value NewToken(Emitter& emit) { return Value::Of(emit.Number(0, DType::kBool), {}); }

Value Importer::Declared(Value value, const Type& type) {
  if (type.kind != Type::kTensor) return value;
  Require(value.dtype == type.dtype && value.rank() == std::ssize(type.sizes), "a value of the type ",
          value.dtype, value.sizes, " is declared as ", type.dtype, type.sizes);
  for (int64_t axis = 0; axis < value.rank(); ++axis)
    value.sizes[axis] = std::max(value.sizes[axis], type.sizes[axis]);
  value.quantization = type.quantization ? &*type.quantization : nullptr;
  return value;
}

const Tensor& Importer::Constant(Attribute attribute) {
  Tensor& value = constants_[attribute.index()];
  if (!value.has_value()) value = attribute.Elements();
  return value;
}

Values Importer::Call(Emitter& emit, std::string_view function, Values arguments) {
  Frame frame;
  return Inline(emit, frame, module_.Function(function), std::move(arguments));
}

Values Importer::Inline(Emitter& emit, Frame& frame, const Region& region, Values arguments) {
  if (++depth_ > kMostNestedCalls)
    throw ResourceExhausted("the module's calls are nested more than ", kMostNestedCalls,
                            " deep, or are recursive");
  const auto define = [&](const std::vector<ValueId>& ids, Values values, bool is_typed) {
    Require(ids.size() == values.size(), values.size(), " values are given where ", ids.size(),
            " are declared");
    for (size_t index = 0; index < ids.size(); ++index)
      frame[ids[index]] = is_typed ? Declared(std::move(values[index]), module_.TypeOf(ids[index]))
                                   : std::move(values[index]);
  };
  define(region.arguments, std::move(arguments), true);
  for (const Operation& op : region.operations) {
    if (++imported_ > kMostInlinedOperations)
      throw ResourceExhausted("with its calls inlined, the module has more than ", kMostInlinedOperations,
                              " operations");
    Values operands;
    for (const ValueId operand : op.operands) operands.push_back(frame.at(operand));
    if (op.name == "return") {
      --depth_;
      return operands;
    }
    // Shardings are in a dialect of their own, between casts. On one device they change nothing.
    if (op.name == "unrealized_conversion_cast" || (op.dialect == "sdy" && op.regions.empty())) {
      if (!op.results.empty()) define(op.results, std::move(operands), false);
      continue;
    }
    const auto import = [&] {
      // The rules take operands, axes and enumerators with `at`, and leave the check of a module's form to
      // it.
      try {
        define(op.results, Import(emit, frame, op, std::move(operands)), true);
      } catch (const std::out_of_range&) {
        RequireSound(false, "the op lacks an operand or an axis that it needs");
      }
    };
    op.name == "call" ? import() : InContext(import, "stablehlo.", op.name);
  }
  throw InvalidArgument("a region does not end in a return");
}

Values Importer::Import(Emitter& emit, Frame& frame, const Operation& op, Values operands) {
  if (op.dialect != "vhlo") return StandIn(emit, op, Cat(op.dialect, ".", op.name));
  const bool is_custom = op.name == "custom_call";
  const std::string key = is_custom ? Cat("@", op.At("call_target_name").String()) : std::string(op.name);
  const auto rule = AllRules().find(key);
  if (rule == AllRules().end())
    return StandIn(emit, op, Cat(is_custom ? "stablehlo.custom_call" : "stablehlo.", key));

  const bool widens = !rule->second.keeps_storage;
  Site site{*this, emit, frame, op, std::move(operands)};
  for (Value& operand : site.operands) {
    if (!widens) break;
    Require(operand.data.node != nullptr, "an operand is a tuple");
    operand = Widened(emit, std::move(operand));
  }
  for (const ValueId result : op.results)
    site.types.push_back(widens ? WideType(module_.TypeOf(result)) : module_.TypeOf(result));
  Values results = rule->second.import(site);
  for (size_t index = 0; widens && index < std::min(results.size(), op.results.size()); ++index)
    results[index] = Narrowed(emit, std::move(results[index]), module_.TypeOf(op.results[index]));
  return results;
}

Values Importer::StandIn(Emitter& emit, const Operation& op, std::string name) {
  missing_.insert(std::move(name));
  Values results;
  for (const ValueId result : op.results) {
    const Type& type = module_.TypeOf(result);
    if (type.kind == Type::kTuple) throw Unimplemented("Runnel does not implement ", *missing_.begin());
    results.push_back(type.kind == Type::kToken
                          ? NewToken(emit)
                          : Value::Of(emit.Op("Placeholder", {}, {{"dtype", type.dtype}}), type.sizes));
  }
  return results;
}

FunctionAttr Importer::ElementFunction(Frame& frame, const Region& region) {
  std::vector<DType> dtypes;
  for (const ValueId argument : region.arguments) dtypes.push_back(WideType(module_.TypeOf(argument)).dtype);
  Emitter body(dtypes);
  Values arguments;
  for (const Endpoint argument : body.arguments())
    arguments.push_back(
        Narrowed(body, Value::Of(argument, {}), module_.TypeOf(region.arguments[arguments.size()])));
  Values results = Inline(body, frame, region, std::move(arguments));
  for (Value& result : results) result = Widened(body, std::move(result));
  return AddFunction(body, Wholes(body, results));
}

}  // namespace runnel::stablehlo
