#pragma once

#include <string_view>

#include "backends/hexagon/rules/rule.h"

namespace runnel {

// Its outputs are the graph's inputs, so it has no rule.
inline constexpr int32_t kInputOp = 0;
// It has no outputs, and does nothing.
inline constexpr int32_t kOutputOp = 1;

// The soc_op_id that Runnel writes for a type name. Throws UNIMPLEMENTED if there is none.
int32_t OpIdOf(std::string_view type);

// Throws INVALID_ARGUMENT unless the node's soc_op_id is one for its type name.
void CheckOpId(const Tables::Node& node);

// Checks the id, and applies the op's rule. UNIMPLEMENTED for an op that the executor lacks.
Resolution Resolve(const Tables::Node& node, std::vector<TableValue> inputs);

}  // namespace runnel
