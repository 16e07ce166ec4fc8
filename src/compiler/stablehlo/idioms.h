#pragma once

// JAX spells out functions for which Runnel has one kernel, such as softmax, the sigmoid and erfc. These find
// them again as their last op is emitted, so that fusion sees what a TensorFlow model would have held.

#include <optional>

#include "compiler/emitter.h"

namespace runnel::stablehlo {

// Emits an elementwise op, or a shorter form of the expression that it ends. `rank` is that of its result.
Endpoint EmitElementwise(Emitter& emit, const std::string& op, const Endpoints& inputs, int64_t rank);

// The attribute in which the importer notes the rank of a reduction's operand.
inline constexpr char kReducedRank[] = "_operand_rank";

// For reductions over the last axes, `axes`, and what is computed from them alone: the same with those axes
// kept.
std::optional<Endpoint> KeepingReducedAxes(Emitter& emit, Endpoint x, const std::vector<int64_t>& axes);

}  // namespace runnel::stablehlo
