#include "compiler/composites/composites.h"

#include "base/error.h"
#include "base/hash.h"
#include "graph/attr_key.h"
#include "ops/all_ops.h"

namespace runnel::composites {

void Expand(Node& node, NewFunctions& functions) {
  static const Rules* const rules = [] {
    auto* all = new Rules();
    for (const auto add : {AddGeneralRules, AddRangeQuantizedRules, AddUniformQuantizedRules}) add(*all);
    return all;
  }();
  const auto rule = rules->find(node.op);
  if (rule == rules->end()) return;
  std::vector<DType> inputs;
  for (const PortType type : PortTypes(AllOps().FindSignature(node.op)->inputs, node.attrs))
    inputs.push_back(type.dtype);
  Emitter emit(inputs);
  const Endpoints results = rule->second({emit, node.op, node.attrs, DTypesOf(OutputsOf(&node))});
  const uint64_t key = WireHash(AttrKey(FunctionAttr{node.op, std::make_shared<Attrs>(node.attrs)}));
  functions.Call(node, functions.Add(Cat(node.op, "_", key), emit, results));
}

}  // namespace runnel::composites
