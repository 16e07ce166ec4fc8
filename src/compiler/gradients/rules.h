#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>

#include "compiler/emitter.h"

namespace runnel::gradients {

// One node on the way back.
struct Step {
  Endpoint x(size_t input) const { return node.inputs.at(input); }
  Endpoint y(int port = 0) const { return {&node, port}; }
  // Zeros, for an output that nothing used.
  Endpoint dy(int port = 0) const {
    return above.at(port).node != nullptr ? above[port] : Op("ZerosLike", y(port));
  }

  template <class... Inputs>
  Endpoint Op(const std::string& op, Inputs... inputs) const {
    return emit.Op(op, {inputs...});
  }
  Endpoint Mul(Endpoint a, Endpoint b) const { return Op("Mul", a, b); }
  Endpoint Shape(Endpoint value) const { return Op("Shape", value); }
  Endpoint Int(int value) const { return emit.Number(value, DType::kInt32); }
  Endpoint Int32(Endpoint value) const { return emit.Cast(value, DType::kInt32); }
  // `gradient`, summed over the axes along which `like` was broadcast.
  Endpoint SumTo(Endpoint gradient, Endpoint like) const;
  // Those of the node's attributes that `op` has too.
  Attrs SharedAttrs(const std::string& op) const;

  Emitter& emit;
  Node& node;
  // By output. One that nothing used has no node.
  Endpoints above;
};

// Gives the gradients of the first inputs. One that has none has no node.
using Rule = std::function<Endpoints(const Step& s)>;
using Rules = absl::flat_hash_map<std::string, Rule>;

void AddArrayRules(Rules& rules);
void AddMathRules(Rules& rules);
void AddNetworkRules(Rules& rules);

}  // namespace runnel::gradients
