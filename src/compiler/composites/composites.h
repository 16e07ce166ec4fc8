#pragma once

// Ops that are defined by others and have no kernel. ops/control/composites.cc declares them, and lowering
// turns each into a call of the ops that its rule emits.

#include <absl/container/flat_hash_map.h>

#include <functional>

#include "compiler/expand.h"

namespace runnel::composites {

struct Site {
  Endpoint input(size_t index) const { return emit.arguments().at(index); }
  template <class... Inputs>
  Endpoint Op(const std::string& op, Inputs... inputs) const {
    return emit.Op(op, {inputs...});
  }
  Endpoint Int(int64_t value) const { return emit.Element(emit.Ints({value}), 0); }
  Endpoint Float(Endpoint value) const { return emit.Cast(value, DType::kFloat); }
  Endpoint Double(Endpoint value) const { return emit.Cast(value, DType::kDouble); }
  Endpoint Over(const std::string& op, Endpoint x, Endpoint axes) const {
    return emit.Op(op, {x, axes}, {{"keep_dims", true}});
  }
  Endpoint Clamped(Endpoint x, double lowest, double highest) const {
    return emit.With("Minimum", emit.With("Maximum", x, lowest), highest);
  }
  // Rounded to the nearest code that the dtype has.
  Endpoint Codes(Endpoint x, DType dtype) const;

  Emitter& emit;
  const std::string& op;
  const Attrs& attrs;
  std::vector<DType> output_types;
};

using Rule = std::function<Endpoints(const Site& s)>;
using Rules = absl::flat_hash_map<std::string, Rule>;

// Turns the node into a call, if its op is one of these.
void Expand(Node& node, NewFunctions& functions);

void AddGeneralRules(Rules& rules);
void AddRangeQuantizedRules(Rules& rules);
void AddUniformQuantizedRules(Rules& rules);

}  // namespace runnel::composites
