// Calls, branches, loops, tuples and tokens.

#include <algorithm>
#include <list>

#include "compiler/stablehlo/importer.h"

namespace runnel::stablehlo {
namespace {

// The node of a loop or a branch must run if its functions have effects, and may be dropped if not.
Endpoints EmitControlOp(Emitter& emit, const std::string& op, bool has_effects, Endpoints inputs,
                        Attrs attrs) {
  if (has_effects) return OutputsOf(emit.Effect(op, std::move(inputs), std::move(attrs)));
  return emit.Ops("Stateless" + op, std::move(inputs), std::move(attrs));
}

// As in TensorFlow's Case, an index outside the branches takes the last. A constant one, such as the
// platform's, leaves the others unread, whatever they hold.
Values Branch(Site& site, Endpoint index) {
  const std::vector<Region>& regions = site.op.regions;
  Require(!regions.empty(), "it has no branch");
  if (const std::optional<double> known = ScalarOf(index)) {
    const bool is_inside = *known >= 0 && *known < static_cast<double>(regions.size());
    return site.importer.Inline(site.emit, site.frame,
                                is_inside ? regions[static_cast<size_t>(*known)] : regions.back(), {});
  }
  Endpoints captured;
  std::list<std::pair<Emitter, Endpoints>> bodies;
  for (const Region& region : regions) {
    auto& [body, results] = bodies.emplace_back(Emitter({}, &captured), Endpoints());
    results = Wholes(body, site.importer.Inline(body, site.frame, region, {}));
    for (Endpoint& result : results) result = body.Local(result);
  }
  const AttrList dtypes{.types = DTypesOf(bodies.front().second)};
  AttrList branches;
  bool has_effects = false;
  for (auto& [body, results] : bodies) {
    has_effects |= body.has_effects();
    branches.functions.push_back(site.importer.AddFunction(body, results));
  }
  captured.insert(captured.begin(), index);
  return site.Results(
      EmitControlOp(site.emit, "Case", has_effects, captured, {{"branches", branches}, {"Tout", dtypes}}));
}

Values Loop(Site& site) {
  const Region& test = site.op.regions.at(0);
  const Region& turn = site.op.regions.at(1);
  Require(!turn.operations.empty() && !site.operands.empty(), "the loop is empty");
  // What the body returns unchanged is used from outside the loop, and so stays a constant or a deferred
  // broadcast.
  std::vector<size_t> carried;
  for (size_t index = 0; index < site.operands.size(); ++index) {
    if (turn.operations.back().operands.at(index) != turn.arguments.at(index)) carried.push_back(index);
  }
  if (carried.empty()) carried = {0};
  const auto pick = [&](Emitter& emit, const Values& all) {
    Endpoints picked;
    for (const size_t index : carried) picked.push_back(emit.Local(Whole(emit, all.at(index))));
    return picked;
  };
  const auto spread = [&](const Endpoints& picked) {
    Values all = site.operands;
    for (size_t i = 0; i < carried.size(); ++i)
      all[carried[i]] = Value::Of(picked[i], site.types.at(carried[i]).sizes);
    return all;
  };
  Endpoints inputs = pick(site.emit, site.operands);
  Endpoints captured;
  Emitter cond(DTypesOf(inputs), &captured);
  Emitter body(DTypesOf(inputs), &captured);
  cond.HoistInto(site.emit);
  body.HoistInto(site.emit);
  const Endpoint verdict =
      cond.Local(Whole(cond, site.importer.Inline(cond, site.frame, test, spread(cond.arguments())).at(0)));
  const Endpoints next = pick(body, site.importer.Inline(body, site.frame, turn, spread(body.arguments())));
  const bool has_effects = cond.has_effects() || body.has_effects();
  Attrs attrs{{"cond", site.importer.AddFunction(cond, {verdict})},
              {"body", site.importer.AddFunction(body, next, true)}};
  inputs.insert(inputs.end(), captured.begin(), captured.end());
  return spread(EmitControlOp(site.emit, "While", has_effects, std::move(inputs), std::move(attrs)));
}

Values Tuple(Site& site) {
  Value tuple{.items = std::make_shared<const Values>(site.operands)};
  for (const Value& item : site.operands) tuple.nesting = std::max(tuple.nesting, item.nesting + 1);
  if (tuple.nesting > kMostNestedRegions)
    throw ResourceExhausted("tuples are nested more than ", kMostNestedRegions, " deep");
  return {tuple};
}

Values AfterAll(Site& site) {
  Value token = NewToken(site.emit);
  for (const Endpoint other : Wholes(site.emit, site.operands))
    token.data = site.emit.Op("NotEqual", {token.data, other});
  return {token};
}

// A composite is its decomposition, unless an op of that name has a kernel.
Values Composite(Site& site) {
  constexpr std::pair<std::string_view, const char*> kKnown[] = {
      {"chlo.erf", "Erf"},     {"chlo.erfc", "Erfc"},  {"chlo.asin", "Asin"}, {"chlo.acos", "Acos"},
      {"chlo.atan", "Atan"},   {"chlo.sinh", "Sinh"},  {"chlo.cosh", "Cosh"}, {"chlo.asinh", "Asinh"},
      {"chlo.acosh", "Acosh"}, {"chlo.atanh", "Atanh"}};
  for (const auto& [name, op] : kKnown) {
    if (site.op.At("name").String() != name) continue;
    const DType dtype = site.operand(0).dtype;
    if (dtype == DType::kFloat || dtype == DType::kDouble)
      return site.Results({site.emit.Op(op, {site.Whole(0)})});
  }
  return site.importer.Call(site.emit, site.op.At("decomposition").String(), site.operands);
}

}  // namespace

void AddControlRules(Rules& rules) {
  const auto add = [&](const char* op, Values (*import)(Site&)) { rules[op] = {import, true}; };
  add("call",
      [](Site& site) { return site.importer.Call(site.emit, site.op.At("callee").String(), site.operands); });
  add("composite", Composite);
  add("case", [](Site& site) { return Branch(site, site.Whole(0)); });
  add("if", [](Site& site) {
    return Branch(site, site.emit.Cast(site.emit.Op("LogicalNot", {site.Whole(0)}), DType::kInt32));
  });
  add("while", Loop);
  add("optimization_barrier", [](Site& site) { return site.operands; });
  add("tuple", Tuple);
  add("get_tuple_element", [](Site& site) -> Values {
    Require(site.operand(0).items != nullptr, "its operand is no tuple");
    return {site.operand(0).items->at(site.Int("index"))};
  });
  add("create_token", AfterAll);
  add("after_all", AfterAll);
  for (const char* op : {"replica_id", "partition_id"})
    add(op, [](Site& site) { return site.Results({site.emit.Number(0, DType::kUInt32)}); });
}

}  // namespace runnel::stablehlo
