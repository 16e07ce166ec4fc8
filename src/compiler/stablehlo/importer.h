#pragma once

// Turns a module's functions into TensorFlow's ops. Calls are inlined, and the regions of loops, branches and
// reductions become functions of the graph's library. Each StableHLO op has a rule, in its family's file.

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <set>

#include "compiler/expand.h"
#include "compiler/stablehlo/value.h"

namespace runnel::stablehlo {

class Importer;

// The values of one call of a function, its regions' included.
using Frame = absl::flat_hash_map<ValueId, Value>;

// One operation, as its rule sees it.
struct Site {
  const Value& operand(size_t index) const { return operands.at(index); }
  Endpoint Whole(size_t index) const { return stablehlo::Whole(emit, operand(index)); }
  Axes Ints(std::string_view attribute) const { return op.At(attribute).Ints(); }
  int64_t Int(std::string_view attribute) const { return op.At(attribute).Int(); }
  const Type& type() const { return types.at(0); }
  // Tensors of the results' declared sizes.
  Values Results(const Endpoints& tensors) const;

  Importer& importer;
  Emitter& emit;
  Frame& frame;
  const Operation& op;
  Values operands;
  std::vector<Type> types;
};

struct Rule {
  std::function<Values(Site& site)> import;
  // It takes and gives narrow and quantised values as they are stored, and not widened.
  bool keeps_storage = false;
};
// By the op's name, or for a custom call by "@" and its target.
using Rules = absl::flat_hash_map<std::string, Rule>;

void AddControlRules(Rules& rules);
void AddCustomCallRules(Rules& rules);
void AddElementwiseRules(Rules& rules);
void AddMatrixRules(Rules& rules);
void AddMovementRules(Rules& rules);
void AddProductRules(Rules& rules);
void AddReductionRules(Rules& rules);

class Importer {
 public:
  // `callbacks` are the TensorFlow functions that the module may call.
  Importer(const Module& module, NewFunctions& functions, std::string stem,
           std::vector<FunctionAttr> callbacks)
      : module_(module), functions_(functions), stem_(std::move(stem)), callbacks_(std::move(callbacks)) {}

  const Module& module() const { return module_; }
  const std::vector<FunctionAttr>& callbacks() const { return callbacks_; }
  // The ops and custom calls that have no rule. What they give is stood in for, so that all are found.
  const std::set<std::string>& missing() const { return missing_; }

  Values Call(Emitter& emit, std::string_view function, Values arguments);
  Values Inline(Emitter& emit, Frame& frame, const Region& region, Values arguments);
  // A region of scalars, as a function for an Xla op.
  FunctionAttr ElementFunction(Frame& frame, const Region& region);
  FunctionAttr AddFunction(Emitter& body, Endpoints results, bool returns_captured = false) {
    return functions_.Add(stem_, body, std::move(results), returns_captured);
  }
  const Tensor& Constant(Attribute attribute);

  // `value` with all that its declared type says.
  static Value Declared(Value value, const Type& type);

 private:
  Values Import(Emitter& emit, Frame& frame, const Operation& op, Values operands);
  Values StandIn(Emitter& emit, const Operation& op, std::string name);

  const Module& module_;
  NewFunctions& functions_;
  const std::string stem_;
  const std::vector<FunctionAttr> callbacks_;
  std::set<std::string> missing_;
  std::map<uint64_t, Tensor> constants_;
  int depth_ = 0;
  size_t imported_ = 0;
};

// Integers that are ordered as IEEE 754's totalOrder orders the floats.
Endpoint TotalOrderKey(Emitter& emit, Endpoint x);

// A token only orders effects, which a bool does as well.
Value NewToken(Emitter& emit);

}  // namespace runnel::stablehlo
